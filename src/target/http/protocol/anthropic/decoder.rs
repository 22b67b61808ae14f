//! Decodes the replies of the Messages API.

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
#[serde(rename_all = "snake_case")]
enum EventType {
    MessageStart,
    ContentBlockStart,
    ContentBlockDelta,
    MessageDelta,
    MessageStop,
    Error,
    /// The event has no output, as a ping or the end of a block has none.
    #[serde(other)]
    Other,
}

/// One event of a stream. The fields that are rarely present are boxed to keep it small.
#[derive(Deserialize)]
struct StreamEvent {
    #[serde(rename = "type")]
    event_type: Option<EventType>,
    delta: Option<Delta>,
    content_block: Option<Box<ContentBlock>>,
    message: Option<Box<StartedMessage>>,
    usage: Option<Box<UsageBlock>>,
    error: Option<Box<Value>>,
}

/// The delta of a block, or of the message. One that has none of these fields is a signature or a citation.
#[derive(Deserialize)]
struct Delta {
    text: Option<String>,
    thinking: Option<String>,
    partial_json: Option<String>,
    stop_reason: Option<String>,
}

#[derive(Deserialize)]
struct ContentBlock {
    #[serde(rename = "type")]
    block_type: Option<String>,
    text: Option<String>,
    thinking: Option<String>,
    /// This and the next two fields belong to a tool call.
    id: Option<String>,
    name: Option<String>,
    input: Option<Value>,
}

#[derive(Deserialize)]
struct StartedMessage {
    usage: Option<UsageBlock>,
}

#[derive(Deserialize)]
struct WholeMessage {
    content: Option<Vec<ContentBlock>>,
    stop_reason: Option<String>,
    usage: Option<UsageBlock>,
    #[serde(default)]
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UsageBlock {
    /// The prompt tokens that were neither read from the cache nor written to it.
    #[serde(deserialize_with = "token_count")]
    input_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    cache_read_input_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    cache_creation_input_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    output_tokens: Option<u64>,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OutputDetails {
    #[serde(deserialize_with = "token_count")]
    thinking_tokens: Option<u64>,
}

/// The three counts that a prompt's length is the sum of.
#[derive(Default)]
struct PromptCounts {
    uncached: Option<u64>,
    read_from_cache: Option<u64>,
    written_to_cache: Option<u64>,
}

#[derive(Default)]
pub(crate) struct MessagesDecoder {
    prompt: PromptCounts,
    /// The stop reason is held back until `message_stop` shows that the stream is whole.
    stop_reason: Option<String>,
    has_thinking_block: bool,
    has_thinking_text: bool,
}

impl Decoder for MessagesDecoder {
    fn decode_event(&mut self, data: &[u8], emit: &mut dyn FnMut(Event)) -> StreamStatus {
        if data == END_OF_STREAM {
            return StreamStatus::Ended;
        }
        match wire::parse_leniently::<StreamEvent>(data) {
            Ok(event) if event.error.as_deref().is_some_and(is_error) => emit(server_error(data)),
            Ok(event) => return self.apply(event, data, emit),
            Err(error) => emit(protocol_error(&error, data)),
        }
        StreamStatus::Open
    }

    fn decode_whole(&mut self, body: Vec<u8>, emit: &mut dyn FnMut(Event)) {
        let message: WholeMessage = match wire::parse_leniently(&body) {
            Ok(message) => message,
            Err(error) => return emit(protocol_error(&error, &body)),
        };
        // Whatever has no content is no message, and most often an error in a shape of the server's own.
        let Some(content) = message.content.filter(|_| !is_error(&message.error)) else {
            return emit(server_error(&body));
        };
        emit_whole_content(content, emit);
        if let Some(usage) = message.usage {
            emit(Event::Usage(self.update_usage(usage)));
        }
        if let Some(reason) = message.stop_reason {
            emit(Event::Finished(finish(reason)));
        }
    }
}

impl MessagesDecoder {
    fn apply(&mut self, event: StreamEvent, data: &[u8], emit: &mut dyn FnMut(Event)) -> StreamStatus {
        match (event.event_type, event.delta) {
            (Some(EventType::ContentBlockDelta), Some(delta)) => {
                self.has_thinking_text |= delta.thinking.as_ref().is_some_and(|text| !text.is_empty());
                emit_delta(delta, emit);
            }
            (Some(EventType::ContentBlockStart), _) => {
                if let Some(block) = event.content_block {
                    self.has_thinking_block |=
                        matches!(block.block_type.as_deref(), Some("thinking" | "redacted_thinking"));
                    self.has_thinking_text |= block.thinking.as_ref().is_some_and(|text| !text.is_empty());
                    emit_block_start(*block, emit);
                }
            }
            (Some(EventType::MessageStart), _) => {
                if let Some(usage) = event.message.and_then(|message| message.usage) {
                    // The count of the output is not final here, and must not stand in for a missing one.
                    emit(Event::Usage(Usage { output: None, reasoning: None, ..self.update_usage(usage) }));
                }
            }
            (Some(EventType::MessageDelta), Some(delta)) => {
                self.stop_reason = delta.stop_reason.or(self.stop_reason.take());
                if let Some(usage) = event.usage {
                    emit(Event::Usage(self.update_usage(*usage)));
                }
            }
            (Some(EventType::MessageStop), _) => {
                if self.has_thinking_block && !self.has_thinking_text {
                    emit(Event::ReasoningWithheld);
                }
                if let Some(reason) = self.stop_reason.take() {
                    emit(Event::Finished(finish(reason)));
                }
                return StreamStatus::Ended;
            }
            (Some(EventType::Error), _) => emit(server_error(data)),
            (Some(EventType::Other), _) => {}
            (None, _) | (Some(EventType::ContentBlockDelta | EventType::MessageDelta), None) => {
                let message = format!("an event lacks its `type` or its `delta`: {}", wire::error_message(data));
                emit(Event::Failed(Failure::new(FailureKind::Protocol, message)));
            }
        }
        StreamStatus::Open
    }

    /// Returns the counts so far. A later block may repeat the prompt's counts, correct them, or have zeros for them.
    fn update_usage(&mut self, block: UsageBlock) -> Usage {
        let given = [block.input_tokens, block.cache_read_input_tokens, block.cache_creation_input_tokens];
        if given.into_iter().flatten().any(|count| count > 0) {
            self.prompt = PromptCounts {
                uncached: block.input_tokens.or(self.prompt.uncached),
                read_from_cache: block.cache_read_input_tokens.or(self.prompt.read_from_cache),
                written_to_cache: block.cache_creation_input_tokens.or(self.prompt.written_to_cache),
            };
        }
        let PromptCounts { uncached, read_from_cache, written_to_cache } = self.prompt;
        Usage {
            input: uncached.map(|count| count + read_from_cache.unwrap_or(0) + written_to_cache.unwrap_or(0)),
            output: block.output_tokens,
            cached: read_from_cache,
            reasoning: block.output_tokens_details.and_then(|details| details.thinking_tokens),
        }
    }
}

fn emit_delta(delta: Delta, emit: &mut dyn FnMut(Event)) {
    if let Some(text) = delta.text {
        emit(delta_event(text, Event::Text));
    } else if let Some(text) = delta.thinking {
        emit(delta_event(text, Event::Reasoning));
    } else if let Some(text) = delta.partial_json.filter(|text| !text.is_empty()) {
        emit(Event::ToolCall(text.clone()));
        emit(ReplyDetail::ToolCall(ToolCallPiece { arguments: text, ..ToolCallPiece::default() }).into());
    }
}

fn emit_whole_content(content: Vec<ContentBlock>, emit: &mut dyn FnMut(Event)) {
    let mut text = String::new();
    let mut answer = String::new();
    let mut tool_calls = Vec::new();
    for block in content {
        let arguments = block.input.as_ref().map(Value::to_string).unwrap_or_default();
        text.extend([&block.thinking, &block.text, &block.name].into_iter().flatten().map(String::as_str));
        text += &arguments;
        tool_calls.extend(block.tool_call().map(|call| ToolCallPiece { arguments, ..call }));
        answer.extend(block.text);
    }
    emit(Event::WholeReply(text));
    emit(ReplyDetail::AnswerOnly(answer).into());
    for call in tool_calls {
        emit(ReplyDetail::ToolCall(call).into());
    }
}

impl ContentBlock {
    /// Returns the tool call that the block is, without its arguments.
    fn tool_call(&self) -> Option<ToolCallPiece> {
        let name = self.name.clone()?;
        Some(ToolCallPiece { id: self.id.clone().unwrap_or_default(), name, ..ToolCallPiece::default() })
    }
}

/// Emits the output that the start of a block already has. That is usually only the name of a tool.
fn emit_block_start(block: ContentBlock, emit: &mut dyn FnMut(Event)) {
    let has_text = |text: &String| !text.is_empty();
    let tool_call = block.tool_call();
    let name = block.name.filter(has_text).map(Event::ToolCall);
    let thinking = block.thinking.filter(has_text).map(Event::Reasoning);
    let text = block.text.filter(has_text).map(Event::Text);
    if let Some(event) = name.or(thinking).or(text) {
        emit(event);
    }
    if let Some(call) = tool_call {
        emit(ReplyDetail::ToolCall(call).into());
    }
}

fn finish(reason: String) -> Finish {
    match reason.as_str() {
        // The provider's filter withheld the rest of the reply.
        "refusal" => Finish { reason, kind: FinishKind::Failure },
        "model_context_window_exceeded" => Finish { reason, kind: FinishKind::AtLimit },
        _ => Finish::from_common_reason(reason),
    }
}
