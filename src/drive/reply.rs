//! Collects the reply to a turn, and writes it as the messages with which the next turn goes on.

use serde_json::{Map, Value, json};

use super::output::{REASONING_END_TAG, REASONING_START_TAG, inline_reasoning_bytes};
use crate::request::{Event, Message, ReplyDetail, ToolCallPiece};

/// This stands in for a reply that has no answer, because some APIs refuse an empty message.
const EMPTY_ANSWER: &str = "...";
/// This is the result of a tool call for which the next turn has none.
const STAND_IN_RESULT: &str = "ok";
const UNNAMED_TOOL: &str = "tool";

/// The answer and the tool calls of one reply.
#[derive(Default)]
pub(super) struct Reply {
    answer: String,
    /// The byte of `answer` at which its latest chunk starts.
    latest_chunk_start: usize,
    tool_calls: Vec<ToolCallPiece>,
}

impl Reply {
    pub fn add(&mut self, event: &Event) {
        match event {
            Event::Text(text) | Event::WholeReply(text) => {
                self.latest_chunk_start = self.answer.len();
                self.answer += text;
            }
            Event::Detail(detail) => match &**detail {
                ReplyDetail::AnswerOnly(text) => self.answer.replace_range(self.latest_chunk_start.., text),
                ReplyDetail::ToolCall(piece) => self.add_tool_call_piece(piece),
            },
            _ => {}
        }
    }

    /// Some servers repeat a call's id in each piece, and some give all calls the same index, or none.
    fn add_tool_call_piece(&mut self, piece: &ToolCallPiece) {
        let is_same_call = |call: &ToolCallPiece| {
            if !piece.id.is_empty() && !call.id.is_empty() {
                return call.id == piece.id;
            }
            call.index == piece.index && (piece.index.is_some() || piece.name.is_empty())
        };
        let Some(call) = self.tool_calls.iter_mut().rfind(|call| is_same_call(call)) else {
            if *piece != (ToolCallPiece { index: piece.index, ..ToolCallPiece::default() }) {
                self.tool_calls.push(piece.clone());
            }
            return;
        };
        if call.name != piece.name {
            call.name += &piece.name;
        }
        call.arguments += &piece.arguments;
    }

    /// Returns the answer without any reasoning that the model wrote between tags.
    pub fn answer(&self) -> &str {
        match inline_reasoning_bytes(&self.answer) {
            0 => &self.answer,
            reasoning_bytes => self.answer[reasoning_bytes..].trim_start(),
        }
    }

    /// Returns the reasoning that the model wrote between tags, without those tags.
    pub fn inline_reasoning(&self) -> &str {
        let tagged = self.answer[..inline_reasoning_bytes(&self.answer)].trim_start();
        tagged.trim_start_matches(REASONING_START_TAG).trim_end_matches(REASONING_END_TAG)
    }

    /// Returns the text of the latest chunk that passed for a part of the answer.
    pub fn latest_chunk(&self) -> &str {
        &self.answer[self.latest_chunk_start..]
    }

    pub fn into_tool_calls(self) -> Vec<ToolCallPiece> {
        self.tool_calls
    }

    /// Returns all text of the reply that is resent.
    pub fn resent_text(&self) -> String {
        let calls = self.tool_calls.iter().flat_map(|call| [&*call.name, &*call.arguments]);
        [self.answer()].into_iter().chain(calls).collect()
    }

    /// Returns the reply as a message, followed by the new messages of the turn at `turn_index`.
    ///
    /// An API wants one result for each tool call, and the model need not make the calls that a file recorded. So the
    /// leading results take the ids of the real calls in order, and whichever side is short gets stand-ins.
    pub fn followed_by(&self, new_messages: &[Message], turn_index: usize) -> Vec<Message> {
        let result_count = new_messages.iter().take_while(|message| message.role == "tool").count();
        let (recorded_results, other_messages) = new_messages.split_at(result_count);

        let mut calls = Vec::new();
        let mut results = Vec::new();
        for index in 0..self.tool_calls.len().max(result_count) {
            let mut result = recorded_results.get(index).cloned().unwrap_or(Message::new("tool", STAND_IN_RESULT));
            let mut call = self.tool_calls.get(index).cloned().unwrap_or_default();
            if call.id.is_empty() {
                // Mistral's templates take only ids of nine letters and digits.
                call.id = format!("c{turn_index:05}{index:03}");
            }
            if call.name.is_empty() {
                call.name = result.more.get("name").and_then(Value::as_str).unwrap_or(UNNAMED_TOOL).into();
            }
            result.more.insert("tool_call_id".into(), json!(call.id));
            if let Some(name) = result.more.get_mut("name") {
                *name = json!(call.name);
            }
            let function = json!({"name": call.name, "arguments": as_json_object(call.arguments)});
            calls.push(json!({"id": call.id, "type": "function", "function": function}));
            results.push(result);
        }

        let mut messages = vec![self.to_message(calls)];
        messages.extend(results);
        messages.extend_from_slice(other_messages);
        messages
    }

    fn to_message(&self, calls: Vec<Value>) -> Message {
        let answer = Some(self.answer()).filter(|answer| !answer.trim().is_empty());
        if calls.is_empty() {
            return Message::new("assistant", answer.unwrap_or(EMPTY_ANSWER));
        }
        let mut message = Message::new("assistant", answer.unwrap_or_default());
        message.more.insert("tool_calls".into(), calls.into());
        message
    }
}

/// Servers parse the arguments of earlier calls, so those that the token limit cut off are wrapped in an object.
fn as_json_object(arguments: String) -> String {
    if arguments.trim().is_empty() {
        "{}".into()
    } else if serde_json::from_str::<Map<String, Value>>(&arguments).is_ok() {
        arguments
    } else {
        json!({"text": arguments}).to_string()
    }
}
