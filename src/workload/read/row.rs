//! One row of a file, in the same form whatever the file's format.

use std::{borrow::Cow, fmt::Display, iter, sync::Arc};

use serde_json::{Map, Value};

use super::{row_error::RowError, turn::TurnFields};
use crate::{
    error::Result,
    request::{ExpectedAnswer, Message, Prompt},
    spec::DatasetFormat,
    text::excerpt,
    workload::frozen_line::AssistantResponses,
};

/// The most tokens that a row may ask for.
const MAX_TOKEN_COUNT: f64 = 16_777_216.0;
/// SPEED-Bench has this notice in place of the prompts that it may not distribute.
const PLACEHOLDER_TEXT: &str = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE";

/// A callback that gets each row of a file in turn.
pub(in crate::workload) type RowVisitor<'a> = dyn FnMut(Row) -> Result<()> + 'a;

/// One row of a dataset, a trace or a frozen population.
#[derive(Debug, PartialEq)]
pub(in crate::workload) struct Row {
    /// The row's index in the file, from 0. Unlike its line, this does not depend on how the file was saved.
    pub number: u64,
    /// The line on which the row starts, from 1.
    pub line: u32,
    pub format: DatasetFormat,
    pub body: RowBody,
    /// The row's `session_id`, or its `custom_id` in a batch file.
    pub name: Option<String>,
    pub output_length: Option<u32>,
    /// The row's time in milliseconds.
    pub timestamp: Option<f64>,
    /// Whether the timestamp was read as milliseconds only because nothing showed its unit.
    pub is_time_unit_assumed: bool,
    /// How long the request took, if a log says so.
    pub latency_ms: Option<f64>,
    /// The model that the row asks for.
    pub model: Option<String>,
    /// The row's traffic class.
    pub class: Option<String>,
    /// The answer that the `accuracy` check expects.
    pub expected_answer: Option<Box<ExpectedAnswer>>,
    /// The fields to merge into the request's body.
    pub extra: Option<Box<Map<String, Value>>>,
    /// Whether the row is a request as an application sent it, whose output ends where the model ends it.
    pub is_logged_request: bool,
    /// The names of the row's fields that are not used.
    pub ignored_fields: Arc<[String]>,
    /// Why the row cannot be sent, which does not matter unless the row is selected.
    pub error_if_selected: Option<Box<RowError>>,
    /// Whether the row's prompt is cut to a replay's `max_input_tokens`.
    pub is_clipped: bool,
    /// Whether the row starts as `inferlab freeze` writes a line.
    pub is_frozen: bool,
    /// The row's place in its session.
    pub turn: Option<Box<TurnFields>>,
    /// The other turns, if the row is the first of a session.
    pub later_turns: Option<Vec<Row>>,
}

/// Where a row is in its file. `Row` describes the two fields.
#[derive(Clone, Copy)]
pub(super) struct RowPosition {
    pub number: u64,
    pub line: u32,
}

/// The input that a row describes.
#[derive(Debug, PartialEq)]
pub(in crate::workload) enum RowBody {
    /// The turns of a conversation. Its last answer is held out, and what comes before is the prompt.
    Conversation(Vec<Message>),
    /// A complete prompt.
    Prompt(Prompt),
    /// The length of a trace's prompt, and its `hash_ids` if it has any.
    Length { tokens: u32, block_ids: Vec<u64> },
}

impl Row {
    pub(super) fn new(position: RowPosition, format: DatasetFormat, body: RowBody) -> Self {
        Self {
            number: position.number,
            line: position.line,
            format,
            body,
            name: None,
            output_length: None,
            timestamp: None,
            is_time_unit_assumed: false,
            latency_ms: None,
            model: None,
            class: None,
            expected_answer: None,
            extra: None,
            is_logged_request: false,
            ignored_fields: Arc::default(),
            error_if_selected: None,
            is_clipped: false,
            is_frozen: false,
            turn: None,
            later_turns: None,
        }
    }

    /// Starts a later turn of the session that this row holds.
    pub fn new_turn(&self, body: RowBody) -> Self {
        let position = RowPosition { number: self.number, line: self.line };
        Self {
            extra: self.extra.clone(),
            is_logged_request: self.is_logged_request,
            ..Self::new(position, self.format, body)
        }
    }

    /// Returns the row itself, and then the later turns of its session.
    pub fn turns(&self) -> impl Iterator<Item = &Row> {
        iter::once(self).chain(self.later_turns.iter().flatten())
    }

    /// Whether the row is a turn that has only what is new, and follows the history of its session.
    pub fn joins_history(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.responses == Some(AssistantResponses::Live))
    }

    /// Whether the row has a timestamp, or one that was left unread because the run had no use for it.
    pub(super) fn has_timestamp_field(&self) -> bool {
        self.timestamp.is_some() || self.ignored_fields.iter().any(|name| name == "timestamp")
    }

    /// Adds to the names of the fields that are not used.
    pub fn note_ignored_fields(&mut self, names: impl IntoIterator<Item = impl Into<String>>) {
        self.ignored_fields = self.ignored_fields.iter().cloned().chain(names.into_iter().map(Into::into)).collect();
    }

    /// Makes the row one for an API that generates no text. An output length that it has is reported as ignored.
    pub fn remove_output(&mut self) {
        if self.output_length.replace(0).is_some_and(|length| length > 0) {
            self.note_ignored_fields(["the output length"]);
        }
        self.is_logged_request = false;
    }
}

impl RowBody {
    /// Returns the prompt's text, or the text of each message.
    pub fn texts(&self) -> Vec<Cow<'_, str>> {
        match self {
            Self::Prompt(Prompt::Text(text)) => vec![text.into()],
            Self::Prompt(Prompt::Batch(batch)) => batch.texts().map(Cow::from).collect(),
            _ => self.messages().iter().map(Message::text).collect(),
        }
    }

    /// Returns the messages of a conversation or a chat prompt. Any other body has none.
    pub fn messages(&self) -> &[Message] {
        match self {
            Self::Conversation(messages) | Self::Prompt(Prompt::Chat(messages)) => messages,
            Self::Prompt(Prompt::Text(_) | Prompt::Batch(_)) | Self::Length { .. } => &[],
        }
    }

    /// Whether the body holds a dataset's notice where its prompt should be.
    pub fn is_placeholder(&self) -> bool {
        match self {
            Self::Prompt(Prompt::Text(text)) => text.contains(PLACEHOLDER_TEXT),
            _ => self.messages().iter().any(|message| message.text().contains(PLACEHOLDER_TEXT)),
        }
    }
}

/// Checks that a number is a count of tokens, which may have been written as `8.0`.
///
/// `number` is `None` if the value is not a number. The error shows the value's `name`, and how it was `written`.
pub(super) fn token_count(name: &str, written: &dyn Display, number: Option<f64>) -> Result<u32, RowError> {
    match number {
        Some(count) if count.fract() == 0.0 && (0.0..=MAX_TOKEN_COUNT).contains(&count) => Ok(count as u32),
        _ => Err(RowError::new(
            format!("{name} is {}, which is not a count of tokens", excerpt(&written.to_string(), 40)),
            "write a whole number from 0 to 16777216",
        )),
    }
}
