//! The `dataset` source, which samples the rows of a file by seed and without replacement.
//!
//! A row that cannot be sent is dropped and counted by its reason. Traces keep their order.

mod sessions;

use std::{borrow::Cow, collections::BTreeMap, mem};

use rayon::prelude::*;

use crate::{
    assets::DataFile,
    digest,
    document::Problem,
    error::{Error, Result},
    random::RandomStream,
    request::{Check, Message, Prompt},
    spec::{Dataset, DatasetFormat, PromptKind},
    text::{TemplateDate, TemplateVariables, excerpt, template_variables},
    workload::{
        compose::PromptWrapper,
        context::SourceContext,
        population::SourceOutput,
        read::{self, AnswerReader, ReadOptions, Row, RowBody, RowFilter, RowVisitor},
        rows::{self, DropReason, RowDecision, RowSelection, RowSource, SelectedRow, conversation},
        timeline::{TimeChanges, TimedRows, Timeline},
    },
};

/// How many rows are tokenized together.
const BATCH_ROWS: usize = 256;
/// The shortest held-out answer that may set an output length.
const MIN_ANSWER_TOKENS: u32 = 2;
/// The default limit on a reply that is checked. Many right replies are longer than the dataset's own answer.
const CHECKED_OUTPUT_TOKENS: u32 = 1024;
/// An upper bound, for each message, on the tokens that are saved when messages are joined into one text.
const MAX_TOKENS_SAVED_PER_MESSAGE: u32 = 2;
/// The request fields that only the chat route has.
const CHAT_ONLY_FIELDS: [&str; 6] =
    ["tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "chat_template_kwargs"];
/// Those of the chat-only fields that a chat template renders into the prompt's text.
const RENDERED_FIELDS: [&str; 2] = ["tools", "chat_template_kwargs"];

pub(super) fn build(context: SourceContext, settings: &Dataset) -> Result<SourceOutput> {
    let dataset = settings.select(context.spec.target.reply_kind()).map_err(Problem::into_error)?;
    let name = &dataset.name;
    let spec_sha256 = settings.expected_sha256.as_ref().map(|digest| &*digest.0);
    let catalog_sha256 = dataset.sha256.as_deref();
    // If the spec's digest contradicts the catalog's, that is reported before any download.
    if let Some(catalog_sha256) = catalog_sha256 {
        digest::verify(name, spec_sha256, catalog_sha256)?;
    }
    let file = dataset.origin.fetch(catalog_sha256.or(spec_sha256), context.progress)?;

    let options = ReadOptions {
        format: dataset.format,
        filter: RowFilter::from_texts(dataset.filter),
        answers: AnswerReader::new(
            context.spec,
            settings.expected_answer.as_ref().or(dataset.expected_answer.as_ref()),
        ),
        timestamp_unit: settings.timestamp_unit,
        uses_timestamps: context.uses_timestamps(),
        plays_sessions: false,
        reads_all_turns: settings.turns.is_some(),
    };
    let mut source = DatasetRows { context, settings, file: &file, name, options, timeline: Timeline::default() };
    source.timeline = Timeline::survey(&source, name, TimeChanges::of_trace(context.spec.load.trace.as_ref()))?;
    let selection = match context.layout.total_demand() {
        Some(count) => source.sample(count)?,
        None => rows::select_in_order(context.layout, &source)?,
    };

    if context.spec.has_check(Check::Accuracy) {
        require_expected_answers(&selection, settings, name)?;
    }
    if selection.selected.is_empty() && selection.has_dropped(DropReason::NoAnswer) {
        return Err(Error::input(format!("the rows of {name} have no answers to take output lengths from"))
            .fix("set `source.output_tokens`"));
    }
    if settings.path.is_some() && selection.selected.iter().any(|selected| selected.row.format == DatasetFormat::Frozen)
    {
        context
            .progress
            .notice("a dataset draws its rows at random; `source.kind: replay` sends a frozen population as it is");
    }
    rows::build_output(context, name, file.sha256()?, selection)
}

/// Refuses a column of expected answers that no row has, and rows that were all passed over for lack of such a column.
fn require_expected_answers(selection: &RowSelection, settings: &Dataset, name: &str) -> Result<()> {
    let has_answer =
        |selected: &SelectedRow| selected.row.expected_answer.is_some() || selected.row.error_if_selected.is_some();
    let lacks_lengths =
        selection.has_dropped(DropReason::NoAnswer) || selection.has_dropped(DropReason::AnswerTooShort);
    let has_rows = !selection.selected.is_empty();
    match &settings.expected_answer {
        _ if selection.selected.iter().any(has_answer) => Ok(()),
        Some(named) if has_rows || lacks_lengths => {
            Err(Error::input(format!("no row drawn from {name} has an answer in `{}`", excerpt(&named.column, 60)))
                .fix("spell `source.expected_answer.column` as the file does"))
        }
        None if !has_rows && lacks_lengths => Err(Error::input(format!("the rows of {name} have no expected answers"))
            .fix("name the column of their answers in `source.expected_answer`, or set `source.output_tokens`")),
        _ => Ok(()),
    }
}

/// The rows of a dataset's file.
struct DatasetRows<'a> {
    context: SourceContext<'a>,
    settings: &'a Dataset,
    file: &'a DataFile,
    /// What error messages call the dataset.
    name: &'a str,
    options: ReadOptions,
    timeline: Timeline,
}

/// A row's rank in the sample. Rows are sampled in ascending order of these keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SampleKey {
    /// A random number, or 0 for the rows of a trace, which so keep their order.
    random: u64,
    row_number: u64,
}

impl TimedRows for DatasetRows<'_> {
    fn for_each_recorded_row(&self, visit: &mut RowVisitor) -> Result<()> {
        read::for_each_row(self.file, &self.options, visit)
    }

    fn may_send(&self, row: &Row) -> bool {
        let has_failed = self.context.spec.target.generates_text() && row.output_length == Some(0);
        !has_failed && !matches!(row.body, RowBody::Length { tokens, .. } if self.generated_tokens(tokens) == 0)
    }
}

impl RowSource for DatasetRows<'_> {
    fn for_each_row(&self, visit: &mut RowVisitor) -> Result<()> {
        let layout = self.context.layout;
        self.timeline.for_each_row(self, &mut |row| match layout.may_draw_row(row.number) {
            true => visit(row),
            false => Ok(()),
        })
    }

    fn decide_rows(&self, rows: Vec<Row>, selection: &mut RowSelection) -> Result<()> {
        self.context.tokenizer.prefetch(rows.iter().flat_map(|row| self.texts_to_count(row)))?;
        let decisions: Vec<_> = rows.into_par_iter().map(|row| (row.line, row.timestamp, self.decide(row))).collect();
        for (line, timestamp, decision) in decisions {
            let decision = decision.map_err(|error| error.at(format!("{}:{line}", self.name)))?;
            selection.add(timestamp, decision);
        }
        Ok(())
    }

    fn generated_tokens(&self, tokens: u32) -> u32 {
        if self.fits_input_limit(tokens) { tokens } else { 0 }
    }
}

impl DatasetRows<'_> {
    fn fits_input_limit(&self, tokens: u32) -> bool {
        self.settings.max_input_tokens.is_none_or(|limit| tokens <= limit.0)
    }

    /// Samples rows until `count` are selected, or the file has no more.
    ///
    /// One pass over the file finds a limited number of candidates. If too many of them are dropped, the next pass finds
    /// twice as many.
    fn sample(&self, count: usize) -> Result<RowSelection> {
        let mut selection = RowSelection::default();
        let mut last_key = None;
        let mut max_candidates = count.saturating_mul(2).saturating_add(BATCH_ROWS);
        while selection.selected.len() < count {
            let candidates = self.next_candidates(last_key, max_candidates)?;
            let is_last_pass = candidates.len() < max_candidates;
            last_key = candidates.keys().next_back().copied();

            let mut candidates = candidates.into_values().peekable();
            while candidates.peek().is_some() && selection.selected.len() < count {
                let missing = count - selection.selected.len();
                let batch = candidates.by_ref().take(BATCH_ROWS.min(missing)).collect();
                self.decide_rows(batch, &mut selection)?;
            }

            if is_last_pass {
                break;
            }
            max_candidates = max_candidates.saturating_mul(2);
        }
        Ok(selection)
    }

    /// Returns the `limit` rows with the smallest keys above `after`. No more are held, whatever the file's size.
    fn next_candidates(&self, after: Option<SampleKey>, limit: usize) -> Result<BTreeMap<SampleKey, Row>> {
        let mut candidates = BTreeMap::new();
        self.for_each_row(&mut |row| {
            let key = self.sample_key(&row);
            if after.is_none_or(|after| key > after) {
                candidates.insert(key, row);
            }
            if candidates.len() > limit {
                candidates.pop_last();
            }
            Ok(())
        })?;
        Ok(candidates)
    }

    fn sample_key(&self, row: &Row) -> SampleKey {
        let is_timed =
            row.timestamp.is_some() && (row.format == DatasetFormat::Frozen || self.context.uses_timestamps());
        let is_trace = is_timed || matches!(row.body, RowBody::Length { .. });
        let random =
            if is_trace { 0 } else { RandomStream::new(self.context.spec.seed, "draw", &[row.number]).next_u64() };
        SampleKey { random, row_number: row.number }
    }

    /// Returns the texts that deciding on a row is likely to count.
    fn texts_to_count<'a>(&self, row: &'a Row) -> Vec<Cow<'a, str>> {
        let mut texts = row.body.texts();
        let messages = row.body.messages();
        if self.context.spec.chat_prompt_kind() == PromptKind::Flat && !messages.is_empty() {
            let last_cut = conversation::cut_points(messages)[0];
            texts.push(flat_text(&messages[..last_cut]).into());
        }
        texts
    }

    /// Decides whether a row is sent, and if so builds its prompt.
    fn decide(&self, mut row: Row) -> Result<RowDecision> {
        let SourceContext { spec, tokenizer, .. } = self.context;
        if row.body.is_placeholder() {
            return Ok(RowDecision::Drop(DropReason::Placeholder));
        }
        if let RowBody::Prompt(Prompt::Batch(_)) = row.body {
            return Err(Error::input("this row is a whole batch of texts").fix("use `kind: replay`"));
        }
        if self.settings.turns.is_some() {
            return self.decide_session(row);
        }
        if !spec.target.generates_text() {
            // The row's text becomes one input of a batch, which has no fields of its own.
            row.remove_output();
            let fields = row.extra.take().unwrap_or_default();
            row.note_ignored_fields(fields.keys());
        } else if row.output_length == Some(0) {
            return Ok(RowDecision::Drop(DropReason::FailedRequest));
        }
        let has_media = row.body.messages().iter().any(Message::has_media);
        if has_media && spec.chat_prompt_kind() != PromptKind::ServerChat {
            row.note_ignored_fields(["media in messages"]);
        }

        let output_length = self.explicit_output_length(&row);
        // `select` gives the row its final body.
        let body = mem::replace(&mut row.body, RowBody::Conversation(Vec::new()));
        let prompt = match body {
            RowBody::Conversation(messages) => return self.decide_conversation(row, messages),
            // A log of whole exchanges has an output length, but also the answer, which must be held out.
            RowBody::Prompt(Prompt::Chat(messages)) if messages.last().is_some_and(|last| last.role == "assistant") => {
                return self.decide_conversation(row, messages);
            }
            RowBody::Length { tokens: 0, .. } => return Ok(RowDecision::Drop(DropReason::Empty)),
            RowBody::Length { tokens, .. } => return Ok(self.select(row, body, tokens, output_length)),
            RowBody::Prompt(prompt) if prompt.is_empty() => return Ok(RowDecision::Drop(DropReason::Empty)),
            RowBody::Prompt(Prompt::Text(text)) => {
                PromptWrapper::new(tokenizer, spec.text_prompt_kind())?.wrap(text)?
            }
            RowBody::Prompt(Prompt::Chat(messages)) => self.chat_prompt(&messages, &row)?,
            RowBody::Prompt(Prompt::Batch(_)) => unreachable!("a batch was refused above"),
        };
        let input_length = tokenizer.count_prompt_tokens(&prompt)? as u32;
        Ok(self.select(row, RowBody::Prompt(prompt), input_length, output_length))
    }

    /// Returns the output length that the spec gives, else the one that the row gives, else the limit of a checked reply.
    fn explicit_output_length(&self, row: &Row) -> Option<u32> {
        let spec = self.context.spec;
        // A row whose answer cannot be read must be selected for its error to show.
        let has_answer = row.expected_answer.is_some() || row.error_if_selected.is_some();
        let is_checked = (has_answer && spec.has_check(Check::Accuracy)) || spec.has_check(Check::ValidJson);
        let given = self.settings.output_tokens.map(|tokens| tokens.0).or(row.output_length);
        given.or(is_checked.then_some(CHECKED_OUTPUT_TOKENS))
    }

    /// Cuts a conversation before the last answer whose prompt fits. That loses whole exchanges, never part of a message.
    fn decide_conversation(&self, row: Row, mut messages: Vec<Message>) -> Result<RowDecision> {
        let tokenizer = self.context.tokenizer;
        let first_turn = conversation::normalize(&mut messages);
        if !conversation::has_alternating_roles(&messages[first_turn..]) {
            return Ok(RowDecision::Drop(DropReason::RolesOutOfTurn));
        }
        if messages.get(first_turn).is_none_or(|message| message.text().trim().is_empty()) {
            return Ok(RowDecision::Drop(DropReason::Empty));
        }

        let mut message_lengths = Vec::with_capacity(messages.len());
        for message in &messages {
            message_lengths.push(tokenizer.count_tokens(&message.text())? as u32);
        }
        let mut cut_points = conversation::cut_points(&messages);
        if row.expected_answer.is_some() {
            // The expected answer is that of the last question, so no shorter prompt will do.
            let has_reply = messages.last().is_some_and(|last| last.role == "assistant");
            cut_points = vec![messages.len() - usize::from(has_reply)];
        } else if self.is_complete_request(&row, &messages) {
            cut_points.insert(0, messages.len());
        }

        for cut in cut_points {
            let content_length: u32 = message_lengths[..cut].iter().sum();
            // A prompt that cannot fit is not rendered and encoded.
            let min_input_length = content_length.saturating_sub(MAX_TOKENS_SAVED_PER_MESSAGE * cut as u32);
            if !self.fits_input_limit(min_input_length) {
                continue;
            }
            let prompt = self.chat_prompt(&messages[..cut], &row)?;
            let input_length = match &prompt {
                Prompt::Text(text) => tokenizer.count_tokens(text)? as u32,
                _ => content_length,
            };
            if self.fits_input_limit(input_length) {
                return self.select_with_answer(row, prompt, input_length, messages.get(cut));
            }
        }
        Ok(RowDecision::Drop(DropReason::TooLong))
    }

    /// Whether a conversation is a request as it was sent, with an output length, so that no answer need be held out.
    fn is_complete_request(&self, row: &Row, messages: &[Message]) -> bool {
        let last_role = messages.last().map_or("", |last| &last.role);
        let awaits_answer = last_role == "tool" || (row.is_logged_request && last_role == "user");
        awaits_answer && self.explicit_output_length(row).is_some()
    }

    /// Selects a conversation's prompt. The held-out `answer` sets the output length, unless that is given.
    fn select_with_answer(
        &self,
        mut row: Row,
        prompt: Prompt,
        input_length: u32,
        answer: Option<&Message>,
    ) -> Result<RowDecision> {
        let answer_length = match answer {
            Some(answer) => Some(self.context.tokenizer.count_tokens(&conversation::generated_text(answer))? as u32),
            None => None,
        };
        let explicit_length = self.explicit_output_length(&row);
        if explicit_length.is_none() {
            if answer_length.is_some_and(|tokens| tokens < MIN_ANSWER_TOKENS) {
                return Ok(RowDecision::Drop(DropReason::AnswerTooShort));
            }
            // The output must reach the answer's length, so it may end early only where a `response_format` ends it.
            row.is_logged_request &= row.extra.as_ref().is_some_and(|extra| extra.contains_key("response_format"));
        }
        Ok(self.select(row, RowBody::Prompt(prompt), input_length, explicit_length.or(answer_length)))
    }

    /// Selects a row with its final `body`, unless it is too long or has no output length.
    fn select(&self, mut row: Row, body: RowBody, input_length: u32, output_length: Option<u32>) -> RowDecision {
        if !self.fits_input_limit(input_length) {
            return RowDecision::Drop(DropReason::TooLong);
        }
        let Some(output_length) = output_length else { return RowDecision::Drop(DropReason::NoAnswer) };

        // An output length in the spec is meant to be reached, even by a logged request.
        if self.settings.output_tokens.is_some() {
            row.is_logged_request = false;
        }
        if matches!(body, RowBody::Prompt(Prompt::Text(_))) {
            self.remove_chat_only_fields(&mut row);
        }
        RowDecision::Select(SelectedRow { row: Row { body, ..row }, output_length, input_length: Some(input_length) })
    }

    /// Removes the fields that the completions route lacks. Those that were not rendered are reported as ignored.
    fn remove_chat_only_fields(&self, row: &mut Row) {
        let Some(extra) = &mut row.extra else { return };
        let is_rendered_chat = self.context.spec.chat_prompt_kind() == PromptKind::RenderedChat;
        let mut lost_fields = Vec::new();
        for name in CHAT_ONLY_FIELDS {
            let was_present = extra.shift_remove(name).is_some();
            let was_rendered = is_rendered_chat && RENDERED_FIELDS.contains(&name);
            if was_present && !was_rendered {
                lost_fields.push(name);
            }
        }
        if extra.is_empty() {
            row.extra = None;
        }
        row.note_ignored_fields(lost_fields);
    }

    /// Turns messages into the kind of prompt that the spec asks for.
    fn chat_prompt(&self, messages: &[Message], row: &Row) -> Result<Prompt> {
        Ok(match self.context.spec.chat_prompt_kind() {
            PromptKind::ServerChat => Prompt::Chat(messages.to_vec()),
            PromptKind::RenderedChat => {
                let variables = row.extra.as_deref().map_or_else(TemplateVariables::new, template_variables);
                Prompt::Text(self.context.tokenizer.apply_chat_template_with(
                    messages,
                    TemplateDate::Fixed,
                    &variables,
                )?)
            }
            PromptKind::Flat => Prompt::Text(flat_text(messages)),
        })
    }
}

fn flat_text(messages: &[Message]) -> String {
    let texts: Vec<_> = messages.iter().map(Message::text).collect();
    texts.join("\n\n")
}
