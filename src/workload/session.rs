//! A session: requests of one conversation or one agent, each of which waits for earlier replies.

use std::time::Duration;

use serde_json::{Map, Value};

use super::block_prompt::BlockPrompt;
use crate::request::{Message, Prompt};

/// All turns of one session.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Session {
    /// There is at least one turn. Each comes after the turns that it waits for, and is one line of a frozen file.
    pub turns: Vec<Turn>,
}

/// One request of a session.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Turn {
    pub input: TurnInput,
    /// The tokens of `input`. For a delta that leaves out the history, whose length only the replies decide.
    pub input_length: u32,
    pub output_length: u32,
    /// The indices of the turns whose replies this one waits for. In a conversation that is the turn before. A turn
    /// that waits for none starts with its session.
    pub waits_for: Vec<u32>,
    /// The pause between the end of the last of those replies and this request.
    pub think_time: Duration,
    /// The fields that are merged into the request's body.
    pub extra: Option<Box<Map<String, Value>>>,
    /// The turn's line in the source's file, or 0 if it does not come from a file.
    pub source_line: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TurnInput {
    /// The prompt is sent as it is.
    Whole(Prompt),
    /// The messages follow the prompt and the reply of the first turn that this one waits for, if there is one.
    Delta(Vec<Message>),
    /// The prompt is whole, and its text is made only when it is needed.
    Blocks(BlockPrompt),
}
