//! The `replay` source, which sends the rows of a file as they are and in their order.
//!
//! The failed requests of a trace or a log are dropped, and so is what the spec's keys leave out. Any other row that
//! cannot be sent is an error.

use std::mem;

use rayon::prelude::*;

use super::{
    file::{ReplayFile, reason_to_pass_over},
    input_limit::InputLimit,
};
use crate::{
    assets::DataFile,
    error::{Error, Result},
    request::Prompt,
    spec::{DatasetFormat, PromptKind, Replay, ReplyKind},
    workload::{
        context::SourceContext,
        population::SourceOutput,
        read::{Row, RowBody, RowError, RowVisitor, with_columns_advice},
        rows::{self, RowDecision, RowSelection, RowSource, SelectedRow},
        sources::declared_sharing,
        timeline::{TimedRows, Timeline, cap_think_times},
    },
};

/// How many rows are tokenized together.
const BATCH_ROWS: usize = 256;
const FIX_USE_DATASET: &str =
    "correct the row, or use `kind: dataset`, which takes `output_tokens` and passes over such rows";
const FIX_REMOVE_PROMPT_KIND: &str = "remove `prompt` from the spec: a replay sends its prompts as they are";

pub(in crate::workload::sources) fn build(context: SourceContext, settings: &Replay) -> Result<SourceOutput> {
    let expected_sha256 = settings.expected_sha256.as_ref().map(|digest| &*digest.0);
    let file = DataFile::local(&settings.path, expected_sha256)?;
    let name = file.path.display().to_string();
    let mut source = ReplayRows {
        file: ReplayFile::open(context, &file, settings)?,
        timeline: Timeline::default(),
        input_limit: InputLimit::new(settings, context.tokenizer),
        prompt_kind: context.spec.prompt,
        replies: context.spec.target.reply_kind(),
    };
    source.timeline = Timeline::survey(&source, &name, source.file.remaining_changes())?;

    let mut selection = match context.layout.total_demand() {
        Some(count) => source.select_first(count)?,
        None => rows::select_in_order(context.layout, &source)?,
    };
    selection.filtered_rows = source.file.filtered_rows();
    let mut output = rows::build_output(context, &name, file.sha256()?, selection)?;

    if let Some(max_think_time) = settings.max_think_time {
        if output.entries.iter().all(|entry| entry.details.session.is_none()) {
            return Err(Error::input(format!("{name} has no sessions, so `max_think_time` has no pause to shorten"))
                .fix("remove it; `load.trace.max_gap` shortens the pauses between requests"));
        }
        cap_think_times(&mut output.entries, max_think_time.0);
    }
    if let Some(prefix_sharing) = settings.prefix_sharing {
        declared_sharing::apply(context, &mut output.entries, prefix_sharing.into())?;
    }
    Ok(output)
}

/// The rows of a replayed file.
struct ReplayRows<'a> {
    file: ReplayFile<'a>,
    timeline: Timeline,
    input_limit: Option<InputLimit<'a>>,
    /// The spec's `prompt`, if it has one.
    prompt_kind: Option<PromptKind>,
    replies: ReplyKind,
}

impl ReplayRows<'_> {
    /// Selects the first `count` rows. The later ones are still read, so that a broken file is never half accepted.
    fn select_first(&self, count: usize) -> Result<RowSelection> {
        let mut selection = RowSelection::default();
        let mut batch = Vec::new();
        self.for_each_row(&mut |row| {
            let missing = count - selection.selected.len();
            if missing > 0 {
                batch.push(row);
                if batch.len() >= missing.min(BATCH_ROWS) {
                    self.decide_rows(mem::take(&mut batch), &mut selection)?;
                }
            }
            Ok(())
        })?;
        self.decide_rows(batch, &mut selection)?;
        Ok(selection)
    }

    fn locate(&self, error: RowError, line: u32) -> Error {
        let may_be_log = error.may_be_log;
        let located = error.at(self.file.data, line);
        if may_be_log { with_columns_advice(located, self.file.data) } else { located }
    }

    /// Selects or drops a row. It returns a further decision for each later turn that is cut from the row's session.
    fn decide(&self, mut row: Row) -> Result<Vec<RowDecision>> {
        if let Some(reason) = reason_to_pass_over(&row) {
            return Ok(vec![RowDecision::Drop(reason)]);
        }
        if self.replies == ReplyKind::Batch {
            row.remove_output();
        }
        let selected = SelectedRow { output_length: row.output_length.unwrap_or(0), input_length: None, row };
        match &self.input_limit {
            Some(limit) => limit.apply(selected),
            None => Ok(vec![RowDecision::Select(selected)]),
        }
    }
}

impl TimedRows for ReplayRows<'_> {
    fn for_each_recorded_row(&self, visit: &mut RowVisitor) -> Result<()> {
        self.file.for_each_row(&mut |row| {
            for turn in row.turns().filter(|turn| reason_to_pass_over(turn).is_none()) {
                // A turn that joins a history becomes a message, even if its row is text.
                let prompt_kind = self.prompt_kind.filter(|_| !turn.joins_history());
                check_sendable(turn, prompt_kind, self.replies).map_err(|error| self.locate(error, turn.line))?;
            }
            visit(row)
        })
    }

    fn may_send(&self, row: &Row) -> bool {
        let is_too_long = matches!(row.body, RowBody::Length { tokens, .. } if self.generated_tokens(tokens) == 0);
        reason_to_pass_over(row).is_none() && !is_too_long
    }
}

impl RowSource for ReplayRows<'_> {
    fn for_each_row(&self, visit: &mut RowVisitor) -> Result<()> {
        self.timeline.for_each_row(self, visit)
    }

    fn decide_rows(&self, rows: Vec<Row>, selection: &mut RowSelection) -> Result<()> {
        if let Some(limit) = &self.input_limit {
            limit.prefetch(&rows)?;
        }
        let decided: Vec<_> = rows.into_par_iter().map(|row| (row.timestamp, self.decide(row))).collect();
        for (timestamp, decisions) in decided {
            for decision in decisions? {
                selection.add(timestamp, decision);
            }
        }
        Ok(())
    }

    fn generated_tokens(&self, tokens: u32) -> u32 {
        self.input_limit.as_ref().map_or(tokens, |limit| limit.generated_tokens(tokens))
    }
}

/// Checks that a row is a request for generated text.
fn check_asks_for_text(row: &Row) -> Result<(), RowError> {
    if let RowBody::Prompt(Prompt::Batch(_)) = row.body {
        return Err(RowError::new("this row is a batch of texts", "set `target.api` to `embeddings` or `rerank`"));
    }
    if row.output_length.is_none() && row.format == DatasetFormat::Log {
        return Err(RowError::new("this row's body has no `max_tokens`", "add `source.columns.output_tokens`"));
    }
    if row.output_length.is_none() || matches!(row.body, RowBody::Conversation(_)) {
        return Err(RowError::new("this row has no `output_length`", FIX_USE_DATASET).typical_of_logs());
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
