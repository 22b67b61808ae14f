//! The `replay` source, which sends the rows of a file as they are and in their order.
//!
//! Only BurstGPT's failed requests are dropped. Any other row that cannot be sent is an error.

use super::declared_sharing;
use crate::{
    assets::DataFile,
    error::Result,
    request::Prompt,
    spec::{DatasetFormat, PromptKind, Replay, ReplyKind},
    workload::{
        context::SourceContext,
        population::SourceOutput,
        read::{ReadOptions, Row, RowBody, RowError, RowVisitor, SessionIndex},
        rows::{self, DropReason, RowDecision, RowSelection, RowSource, SelectedRow},
    },
};

const FIX_USE_DATASET: &str =
    "correct the row, or use `kind: dataset`, which takes `output_tokens` and passes over such rows";
const FIX_REMOVE_PROMPT_KIND: &str = "remove `prompt` from the spec: a replay sends its prompts as they are";

pub(super) fn build(context: SourceContext, settings: &Replay) -> Result<SourceOutput> {
    let expected_sha256 = settings.expected_sha256.as_ref().map(|digest| &*digest.0);
    let file = DataFile::local(&settings.path, expected_sha256)?;
    let options = ReadOptions {
        timestamp_unit: settings.timestamp_unit,
        uses_timestamps: context.uses_timestamps(),
        plays_sessions: true,
        reads_all_turns: true,
        ..ReadOptions::default()
    };
    let sessions = SessionIndex::scan(&file, &options)?;
    let replies = context.spec.target.reply_kind();
    let source = ReplayRows { file: &file, options, sessions, prompt_kind: context.spec.prompt, replies };

    let selection = match context.layout.total_demand() {
        Some(count) => source.select_first(count)?,
        None => rows::select_in_order(context.layout, &source)?,
    };
    let mut output = rows::build_output(context, &file.path.display().to_string(), file.sha256()?, selection)?;

    if let Some(prefix_sharing) = settings.prefix_sharing {
        declared_sharing::apply(context, &mut output.entries, prefix_sharing.into())?;
    }
    Ok(output)
}

/// The rows of a replayed file.
struct ReplayRows<'a> {
    file: &'a DataFile,
    options: ReadOptions,
    sessions: SessionIndex,
    /// The spec's `prompt`, if it has one.
    prompt_kind: Option<PromptKind>,
    replies: ReplyKind,
}

impl ReplayRows<'_> {
    /// Selects the first `count` rows. The later ones are still read, so that a broken file is never half accepted.
    fn select_first(&self, count: usize) -> Result<RowSelection> {
        let mut selection = RowSelection::default();
        self.for_each_row(&mut |row| {
            if selection.selected.len() < count {
                selection.add(row.timestamp, decide(row, self.replies));
            }
            Ok(())
        })?;
        Ok(selection)
    }
}

impl RowSource for ReplayRows<'_> {
    fn for_each_row(&self, visit: &mut RowVisitor) -> Result<()> {
        self.sessions.for_each_row(self.file, &self.options, &mut |row| {
            for turn in row.turns().filter(|turn| !is_failed_request(turn)) {
                // A turn that joins a history becomes a message, even if its row is text.
                let prompt_kind = self.prompt_kind.filter(|_| !turn.joins_history());
                check_sendable(turn, prompt_kind, self.replies).map_err(|error| error.at(self.file, turn.line))?;
            }
            visit(row)
        })
    }

    fn decide_rows(&self, rows: Vec<Row>, selection: &mut RowSelection) -> Result<()> {
        for row in rows {
            selection.add(row.timestamp, decide(row, self.replies));
        }
        Ok(())
    }

    fn fits_input_limit(&self, _tokens: u32) -> bool {
        true
    }
}

fn is_failed_request(row: &Row) -> bool {
    row.format == DatasetFormat::Burstgpt && row.output_length == Some(0)
}

fn decide(mut row: Row, replies: ReplyKind) -> RowDecision {
    if is_failed_request(&row) {
        return RowDecision::Drop(DropReason::FailedRequest);
    }
    if replies == ReplyKind::Batch {
        row.remove_output();
    }
    let output_length = row.output_length.unwrap_or(0);
    RowDecision::Select(SelectedRow { row, output_length, input_length: None })
}

/// Checks that a row is a request for generated text.
fn check_asks_for_text(row: &Row) -> Result<(), RowError> {
    if let RowBody::Prompt(Prompt::Batch(_)) = row.body {
        return Err(RowError::new("this row is a batch of texts", "set `target.api` to `embeddings` or `rerank`"));
    }
    if row.output_length.is_none() || matches!(row.body, RowBody::Conversation(_)) {
        return Err(RowError::new("this row has no `output_length`", FIX_USE_DATASET));
    }
    if row.output_length == Some(0) {
        return Err(RowError::new("this row asks for no output tokens", FIX_USE_DATASET));
    }
    Ok(())
}

/// Checks that a row can be sent as it is.
fn check_sendable(row: &Row, prompt_kind: Option<PromptKind>, replies: ReplyKind) -> Result<(), RowError> {
    if replies == ReplyKind::Text {
        check_asks_for_text(row)?;
    }
    match (&row.body, prompt_kind) {
        (RowBody::Conversation(_) | RowBody::Prompt(Prompt::Chat(_)), _) if replies == ReplyKind::Batch => {
            Err(RowError::new(
                "this row is messages, and the API takes text",
                "use `kind: dataset`, which sends their text",
            ))
        }
        (RowBody::Length { tokens: 0, .. }, _) => Err(RowError::new("this row has no input tokens", FIX_USE_DATASET)),
        (RowBody::Prompt(prompt), _) if prompt.is_empty() => {
            Err(RowError::new("this row's prompt is empty", FIX_USE_DATASET))
        }
        (RowBody::Prompt(Prompt::Text(_)), Some(PromptKind::ServerChat)) => {
            Err(RowError::new("this row is text, and the spec needs messages", FIX_REMOVE_PROMPT_KIND))
        }
        (RowBody::Prompt(Prompt::Chat(_)), Some(PromptKind::Flat | PromptKind::RenderedChat)) => {
            Err(RowError::new("this row is messages, and the spec needs text", FIX_REMOVE_PROMPT_KIND))
        }
        (body, _) if body.is_placeholder() => {
            Err(RowError::new("this row holds a dataset's notice in place of its prompt", FIX_USE_DATASET))
        }
        _ => Ok(()),
    }
}
