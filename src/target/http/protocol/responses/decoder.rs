//! Decodes the replies of the Responses API.
//!
//! Several events repeat the whole request or the whole output. The types of a stream have no field for those parts,
//! so the parser passes over them without a copy.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    request::{Event, Failure, FailureKind, Finish, FinishKind, ReplyDetail, ToolCallPiece, Usage},
    target::http::protocol::{
        interface::{Decoder, StreamStatus},
        message::{END_OF_STREAM, delta_event, is_error, protocol_error, server_error, token_count},
    },
    wire,
};

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum EventType {
    #[serde(rename = "response.output_text.delta", alias = "response.refusal.delta")]
    TextDelta,
    #[serde(
        rename = "response.reasoning_text.delta",
        alias = "response.reasoning_summary_text.delta",
        alias = "response.reasoning.delta"
    )]
    ReasoningDelta,
    #[serde(rename = "response.function_call_arguments.delta", alias = "response.custom_tool_call_input.delta")]
    ToolCallDelta,
    #[serde(rename = "response.output_item.added")]
    ItemAdded,
    #[serde(rename = "response.completed")]
    Completed,
    #[serde(rename = "response.incomplete")]
    Incomplete,
    #[serde(rename = "response.failed")]
    Failed,
    #[serde(rename = "error", alias = "response.error")]
    Error,
    /// The event has no new output, as a ping or the end of an item has none.
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct StreamEvent {
    #[serde(rename = "type")]
    event_type: EventType,
    delta: Option<String>,
    output_index: Option<u64>,
    item: Option<AddedItem>,
    response: Option<Box<ResponseState>>,
}

/// The part of an event that is still read if the rest has another shape than expected.
#[derive(Deserialize)]
struct EventHeader {
    #[serde(rename = "type")]
    event_type: Option<EventType>,
    #[serde(default)]
    error: Value,
}

#[derive(Deserialize)]
struct AddedItem {
    /// Only a tool call has a name.
    name: Option<String>,
    call_id: Option<String>,
}

/// A response without its output.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseState {
    status: Option<String>,
    incomplete_details: Option<IncompleteDetails>,
    error: Value,
    usage: Option<UsageBlock>,
}

#[derive(Deserialize)]
struct IncompleteDetails {
    reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UsageBlock {
    #[serde(deserialize_with = "token_count")]
    input_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    output_tokens: Option<u64>,
    input_tokens_details: Option<UsageDetails>,
    output_tokens_details: Option<UsageDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UsageDetails {
    #[serde(deserialize_with = "token_count")]
    cached_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    reasoning_tokens: Option<u64>,
}

/// The output of a response, which is read only if it was not streamed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseOutput {
    output: Option<Vec<OutputItem>>,
}

#[derive(Deserialize)]
struct EventWithOutput {
    response: ResponseOutput,
}

#[derive(Deserialize)]
struct OutputItem {
    #[serde(rename = "type")]
    item_type: Option<String>,
    call_id: Option<String>,
    summary: Option<Vec<OutputPart>>,
    content: Option<Vec<OutputPart>>,
    name: Option<String>,
    arguments: Option<String>,
    /// A custom tool has this in place of arguments.
    input: Option<String>,
}

#[derive(Deserialize)]
struct OutputPart {
    text: Option<String>,
    refusal: Option<String>,
}

impl ResponseOutput {
    /// Returns all text of the output, and what a session needs to know of its parts.
    fn into_whole(self) -> WholeOutput {
        let mut text = String::new();
        let mut answer = String::new();
        let mut tool_calls = Vec::new();
        for item in self.output.into_iter().flatten() {
            let item_start = text.len();
            let parts = item.summary.into_iter().chain(item.content).flatten();
            text.extend(parts.filter_map(|part| part.text.or(part.refusal)));
            if item.item_type.as_deref() != Some("reasoning") {
                answer += &text[item_start..];
            }
            let arguments: String = [item.arguments, item.input].into_iter().flatten().collect();
            text.extend(item.name.as_deref());
            text += &arguments;
            if let Some(name) = item.name {
                tool_calls.push(ToolCallPiece { index: None, id: item.call_id.unwrap_or_default(), name, arguments });
            }
        }
        WholeOutput { text, answer, tool_calls }
    }
}

/// The output of a response that was not streamed.
struct WholeOutput {
    text: String,
    answer: String,
    tool_calls: Vec<ToolCallPiece>,
}

impl WholeOutput {
    fn emit(self, emit: &mut dyn FnMut(Event)) {
        emit(Event::WholeReply(self.text));
        emit(ReplyDetail::AnswerOnly(self.answer).into());
        for call in self.tool_calls {
            emit(ReplyDetail::ToolCall(call).into());
        }
    }
}

impl ResponseState {
    /// Emits the counts, and then how the response ended. A response without a status has not ended.
    fn emit_end(self, emit: &mut dyn FnMut(Event)) {
        if let Some(usage) = self.usage {
            emit(Event::Usage(Usage {
                input: usage.input_tokens,
                output: usage.output_tokens,
                cached: usage.input_tokens_details.and_then(|details| details.cached_tokens),
                reasoning: usage.output_tokens_details.and_then(|details| details.reasoning_tokens),
            }));
        }
        if is_error(&self.error) {
            return emit(server_error(self.error.to_string().as_bytes()));
        }
        let Some(status) = self.status else { return };
        let finish = match (status.as_str(), self.incomplete_details.and_then(|details| details.reason)) {
            ("completed" | "incomplete", Some(reason)) => {
                let is_at_limit = matches!(reason.as_str(), "max_output_tokens" | "max_tokens");
                Finish { reason, kind: if is_at_limit { FinishKind::AtLimit } else { FinishKind::Failure } }
            }
            ("completed", None) => Finish { reason: status, kind: FinishKind::Natural },
            ("incomplete", None) => Finish { reason: status, kind: FinishKind::Unknown },
            _ => Finish { reason: status, kind: FinishKind::Failure },
        };
        emit(Event::Finished(finish));
    }
}

#[derive(Default)]
pub(crate) struct ResponsesDecoder {
    has_streamed_output: bool,
}

impl Decoder for ResponsesDecoder {
    fn decode_event(&mut self, data: &[u8], emit: &mut dyn FnMut(Event)) -> StreamStatus {
        if data == END_OF_STREAM {
            return StreamStatus::Ended;
        }
        let event: StreamEvent = match wire::parse_leniently(data) {
            Ok(event) => event,
            Err(error) => {
                decode_unexpected_shape(data, &error, emit);
                return StreamStatus::Open;
            }
        };
        match event.event_type {
            EventType::TextDelta => emit(self.delta(event.delta, Event::Text)),
            EventType::ReasoningDelta => emit(self.delta(event.delta, Event::Reasoning)),
            EventType::ToolCallDelta => {
                let arguments = event.delta.clone().unwrap_or_default();
                emit(self.delta(event.delta, Event::ToolCall));
                let piece = ToolCallPiece { index: event.output_index, arguments, ..ToolCallPiece::default() };
                emit(ReplyDetail::ToolCall(piece).into());
            }
            EventType::ItemAdded => {
                if let Some(AddedItem { name: Some(name), call_id }) = event.item
                    && !name.is_empty()
                {
                    emit(self.delta(Some(name.clone()), Event::ToolCall));
                    let id = call_id.unwrap_or_default();
                    let piece = ToolCallPiece { index: event.output_index, id, name, arguments: String::new() };
                    emit(ReplyDetail::ToolCall(piece).into());
                }
            }
            EventType::Completed | EventType::Incomplete | EventType::Failed => {
                self.decode_last_event(event, data, emit);
                return StreamStatus::Ended;
            }
            EventType::Error => emit(server_error(data)),
            EventType::Other => {}
        }
        StreamStatus::Open
    }

    fn decode_whole(&mut self, body: Vec<u8>, emit: &mut dyn FnMut(Event)) {
        let state = wire::parse_leniently::<ResponseState>(&body);
        let output = wire::parse_leniently::<ResponseOutput>(&body);
        match (state, output) {
            (Ok(state), Ok(output)) if state.status.is_some() => {
                output.into_whole().emit(emit);
                state.emit_end(emit);
            }
            // Whatever has no status is no response, and most often an error in a shape of the server's own.
            (Ok(_), Ok(_)) => emit(server_error(&body)),
            (Err(error), _) | (_, Err(error)) => emit(protocol_error(&error, &body)),
        }
    }
}

impl ResponsesDecoder {
    fn delta(&mut self, text: Option<String>, event_of: fn(String) -> Event) -> Event {
        let Some(text) = text else {
            return Event::Failed(Failure::new(FailureKind::Protocol, "a delta event has no `delta`"));
        };
        self.has_streamed_output |= !text.is_empty();
        delta_event(text, event_of)
    }

    fn decode_last_event(&self, event: StreamEvent, data: &[u8], emit: &mut dyn FnMut(Event)) {
        let Some(mut state) = event.response else {
            return emit(Event::Failed(Failure::new(FailureKind::Protocol, "the last event has no `response`")));
        };
        if !self.has_streamed_output
            && let Ok(EventWithOutput { response }) = wire::parse_leniently(data)
        {
            let whole = response.into_whole();
            if !whole.text.is_empty() {
                whole.emit(emit);
            }
        }
        // The worse of the event's type and the response's status counts. vLLM ends every stream as `completed`.
        let status = state.status.take().unwrap_or_else(|| "completed".into());
        state.status = Some(match event.event_type {
            EventType::Failed => "failed".into(),
            EventType::Incomplete if status == "completed" => "incomplete".into(),
            _ => status,
        });
        state.emit_end(emit);
    }
}

/// Decodes an event that could not be parsed. It is harmless only if its type is one that carries no output.
fn decode_unexpected_shape(data: &[u8], error: &serde_json::Error, emit: &mut dyn FnMut(Event)) {
    match wire::parse_leniently::<EventHeader>(data) {
        Ok(header) if is_error(&header.error) || header.event_type == Some(EventType::Error) => {
            emit(server_error(data));
        }
        Ok(EventHeader { event_type: Some(EventType::Other), .. }) => {}
        _ => emit(protocol_error(error, data)),
    }
}
