//! A line of a frozen population, which is one request or one turn of a session.
//!
//! The fields are those of AIPerf's `mooncake_trace`. Only `turn`, `waits_for`, `blocks`, `class`, `target_model`
//! and `expected_answer` are inferlab's own.

use std::{borrow::Cow, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use super::{
    block_prompt::FrozenBlocks,
    entry::Entry,
    session::{Turn, TurnInput},
};
use crate::request::{Batch, ExpectedAnswer, Message, Prompt};

pub(super) const NANOSECONDS_PER_MS: f64 = 1e6;

/// One line of a frozen population: one request, or one turn of a session.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "inferlab population entry")]
pub(crate) struct FrozenLine<'a> {
    /// The entry's name. All turns of a session have the same one.
    session_id: Cow<'a, str>,
    /// The most tokens to generate. It is 0 for a `batch`, and at least 1 otherwise.
    output_length: u32,
    #[serde(flatten)]
    input: FrozenInput<'a>,
    /// The length of a prompt that is given as `blocks`, in tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    input_length: Option<u32>,
    /// The line's place among the turns of its session, from 1. A request that belongs to no session has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    turn: Option<u32>,
    /// Whether a turn is sent after the history of its session, or as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    assistant_responses: Option<AssistantResponses>,
    /// The turns whose replies this turn waits for. Default: the turn before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    waits_for: Option<Vec<u32>>,
    /// The pause between the last of those replies and this turn, in milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    delay: Option<Number>,
    /// When `load.trace` sends it, in milliseconds. Only differences count. In a session, only the first turn has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timestamp: Option<Number>,
    /// Merged into the request's body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    extra: Option<Cow<'a, Map<String, Value>>>,
    /// The traffic class that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    class: Option<Cow<'a, str>>,
    /// The model to ask for, in place of `target.model`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    target_model: Option<Cow<'a, str>>,
    /// The answer that the `accuracy` check expects. A turn of a session has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expected_answer: Option<Cow<'a, ExpectedAnswer>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FrozenInput<'a> {
    /// Text, sent verbatim to the completions route.
    TextInput(Cow<'a, str>),
    /// A conversation, sent to the chat route.
    Messages(Cow<'a, [Message]>),
    /// Texts, sent to the embeddings or the rerank route.
    Batch(Cow<'a, Batch>),
    /// A whole prompt, whose text is generated from the ids of its blocks.
    Blocks(FrozenBlocks),
}

/// Where the earlier replies in a turn's prompt come from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum AssistantResponses {
    /// The line has only the new messages. They follow the earlier turns and the server's replies to them.
    Live,
    /// The line has the whole prompt.
    Recorded,
}

impl<'a> From<&'a Prompt> for FrozenInput<'a> {
    fn from(prompt: &'a Prompt) -> Self {
        match prompt {
            Prompt::Text(text) => Self::TextInput(text.into()),
            Prompt::Chat(messages) => Self::Messages(messages.into()),
            Prompt::Batch(batch) => Self::Batch(Cow::Borrowed(batch)),
        }
    }
}

impl<'a> FrozenLine<'a> {
    /// Returns the line of an entry that is not a session.
    pub(super) fn of_request(entry: &'a Entry) -> Self {
        Self {
            session_id: entry.session_id.as_str().into(),
            output_length: entry.output_length,
            input: (&entry.prompt).into(),
            input_length: None,
            turn: None,
            assistant_responses: None,
            waits_for: None,
            delay: None,
            timestamp: entry.details.timestamp.clone(),
            extra: entry.details.extra.as_deref().map(Cow::Borrowed),
            class: entry.details.class.as_deref().map(Cow::Borrowed),
            target_model: entry.details.model.as_deref().map(Cow::Borrowed),
            expected_answer: entry.details.expected_answer.as_deref().map(Cow::Borrowed),
        }
    }

    /// Returns the line of the turn that has this `index` in the entry's session.
    pub(super) fn of_turn(entry: &'a Entry, index: u32, turn: &'a Turn) -> Self {
        let (input, assistant_responses) = match &turn.input {
            TurnInput::Whole(prompt) => (prompt.into(), Some(AssistantResponses::Recorded)),
            TurnInput::Delta(messages) => (FrozenInput::Messages(messages.into()), Some(AssistantResponses::Live)),
            TurnInput::Blocks(prompt) => (FrozenInput::Blocks(prompt.to_frozen()), None),
        };
        let follows_previous_turn = turn.waits_for == index.checked_sub(1).as_slice();
        Self {
            session_id: entry.session_id.as_str().into(),
            output_length: turn.output_length,
            input_length: matches!(input, FrozenInput::Blocks(_)).then_some(turn.input_length),
            input,
            turn: Some(index + 1),
            assistant_responses,
            waits_for: (!follows_previous_turn).then(|| turn.waits_for.iter().map(|earlier| earlier + 1).collect()),
            delay: to_delay(turn.think_time),
            timestamp: entry.details.timestamp.clone().filter(|_| index == 0),
            extra: turn.extra.as_deref().map(Cow::Borrowed),
            class: entry.details.class.as_deref().map(Cow::Borrowed),
            target_model: entry.details.model.as_deref().map(Cow::Borrowed),
            expected_answer: None,
        }
    }

    pub(super) fn append_to(&self, bytes: &mut Vec<u8>) {
        serde_json::to_writer(&mut *bytes, self).expect("a line is plain data");
        bytes.push(b'\n');
    }

    /// Returns whether these bytes are a line exactly as `freeze` writes it, with its line break.
    pub fn is_exact(bytes: &[u8]) -> bool {
        let Ok(line) = serde_json::from_slice::<FrozenLine>(bytes) else { return false };
        // Without `turn`, the fields of a session come from another tool.
        let has_turn_fields = line.assistant_responses.is_some() || line.waits_for.is_some() || line.delay.is_some();
        if line.turn.is_none() && (has_turn_fields || line.input_length.is_some()) {
            return false;
        }
        let mut written = Vec::new();
        line.append_to(&mut written);
        written == bytes
    }
}

fn to_delay(think_time: Duration) -> Option<Number> {
    if think_time.is_zero() {
        return None;
    }
    to_json_number(think_time.as_nanos() as f64 / NANOSECONDS_PER_MS)
}

/// Converts a number so that a whole one is written without `.0`.
pub(super) fn to_json_number(value: f64) -> Option<Number> {
    if value.fract() == 0.0 { Some((value as i64).into()) } else { Number::from_f64(value) }
}

impl Entry {
    /// Returns the entry's line in the frozen file, or a line for each turn of a session. Population digests are taken
    /// over these bytes.
    pub fn to_json_line(&self) -> Vec<u8> {
        let mut lines = Vec::new();
        match &self.details.session {
            None => FrozenLine::of_request(self).append_to(&mut lines),
            Some(session) => {
                for (index, turn) in (0..).zip(&session.turns) {
                    FrozenLine::of_turn(self, index, turn).append_to(&mut lines);
                }
            }
        }
        lines
    }
}
