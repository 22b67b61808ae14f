//! Decodes the replies of OpenAI's completions and chat routes, in all the ways that servers spell them.

use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};

use super::{text_chunk::TextChunkPattern, usage::UsageBlock};
use crate::{
    request::{Event, Finish, ReplyDetail, ToolCallPiece, Usage},
    target::http::protocol::{
        interface::{Decoder, StreamStatus},
        message::{END_OF_STREAM, is_error, protocol_error, server_error, token_count},
    },
    wire,
};

/// One message of a stream, or a whole reply. The fields that are rarely present are boxed to keep it small.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Box<UsageBlock>>,
    timings: Option<LlamaCppTimings>,
    x_groq: Option<Box<GroqBlock>>,
    error: Option<Box<Value>>,
    #[serde(rename = "object", deserialize_with = "is_the_word_error")]
    is_error_object: bool,
    #[serde(rename = "type", deserialize_with = "is_the_word_error")]
    is_error_type: bool,
}

/// Compares a field with `"error"` without copying it, since every chunk has such a field.
fn is_the_word_error<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(<&RawValue>::deserialize(deserializer)?.get() == r#""error""#)
}

/// The `index` of a choice is not read. Only one choice is ever requested, and some gateways number other things with it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    text: Option<String>,
    delta: Option<Box<Delta>>,
    message: Option<Box<Delta>>,
    finish_reason: Option<String>,
    usage: Option<Box<UsageBlock>>,
    token_ids: Option<Box<Value>>,
    logprobs: Option<Box<Value>>,
    error: Option<Box<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    role: Value,
    content: Value,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
    reasoning_details: Value,
    refusal: Option<String>,
    tool_calls: Value,
    function_call: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LlamaCppTimings {
    /// The number of prompt tokens that came from the cache.
    #[serde(deserialize_with = "token_count")]
    cache_n: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroqBlock {
    usage: Option<Box<UsageBlock>>,
    error: Value,
}

impl Chunk {
    fn reports_error(&self) -> bool {
        let choice_errors = self.choices.iter().flatten().map(|choice| &choice.error);
        let mut error_fields = choice_errors.chain([&self.error]).flatten();
        self.is_error_object
            || self.is_error_type
            || error_fields.any(|error| is_error(error))
            || self.x_groq.as_ref().is_some_and(|groq| is_error(&groq.error))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ReplyMode {
    Streamed,
    Whole,
}

/// The output in the choices of one chunk.
#[derive(Default)]
struct ChunkContent {
    reasoning: String,
    answer: String,
    tool_calls: Vec<ToolCallPiece>,
    /// The chunk has a field for text and does more than announce the role, so it may hold a token without text.
    may_hold_token: bool,
    /// The chunk is known to hold a token, even if it has no text.
    holds_token: bool,
}

/// Returns the elements of a JSON array. Any other value has none.
fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn has_elements(array: &Value) -> bool {
    elements(array).next().is_some()
}

impl ChunkContent {
    fn add_choice(&mut self, choice: Choice, mode: ReplyMode) {
        self.holds_token |= choice.token_ids.is_some_and(|ids| has_elements(&ids));
        self.holds_token |= choice
            .logprobs
            .is_some_and(|logprobs| has_elements(&logprobs["tokens"]) || has_elements(&logprobs["content"]));
        self.may_hold_token |= choice.text.is_some();

        let delta = match mode {
            ReplyMode::Streamed => choice.delta,
            ReplyMode::Whole => choice.message.or(choice.delta),
        };
        if let Some(text) = choice.text.filter(|text| !text.is_empty()) {
            self.add_answer(text);
        } else if let Some(delta) = delta {
            self.add_delta(*delta);
        }
    }

    /// Appends to the answer. The usual chunk has one piece of text, which is moved and not copied.
    fn add_answer(&mut self, text: String) {
        if self.answer.is_empty() { self.answer = text } else { self.answer += &text }
    }

    fn add_delta(&mut self, delta: Delta) {
        self.may_hold_token |= delta.role.is_null();

        // A server may send the same reasoning under several names, so only the first is read.
        let mut spellings = [delta.reasoning, delta.reasoning_content].into_iter().flatten();
        if let Some(text) = spellings.find(|text| !text.is_empty()) {
            self.reasoning += &text;
        } else {
            for detail in elements(&delta.reasoning_details) {
                self.reasoning.extend(detail["text"].as_str().or(detail["summary"].as_str()));
            }
        }

        self.answer.extend(delta.refusal);
        match delta.content {
            Value::String(text) => self.add_answer(text),
            Value::Array(parts) => parts.iter().for_each(|part| self.add_content_part(part)),
            _ => {}
        }

        let piece = |call: &Value, function: &Value| ToolCallPiece {
            index: call["index"].as_u64(),
            id: call["id"].as_str().unwrap_or_default().into(),
            name: function["name"].as_str().unwrap_or_default().into(),
            arguments: function["arguments"].as_str().unwrap_or_default().into(),
        };
        self.tool_calls.extend(elements(&delta.tool_calls).map(|call| piece(call, &call["function"])));
        if delta.function_call.is_object() {
            self.tool_calls.push(piece(&Value::Null, &delta.function_call));
        }
    }

    fn add_content_part(&mut self, part: &Value) {
        let text = part["text"].as_str().or(part.as_str());
        if part["type"] == "thinking" || part["type"] == "reasoning" {
            // Mistral nests a list of text parts here.
            self.reasoning.extend(elements(&part["thinking"]).filter_map(|nested| nested["text"].as_str()));
            self.reasoning.extend(part["thinking"].as_str());
            self.reasoning.extend(text);
        } else {
            self.answer.extend(text);
        }
    }

    /// Emits the chunk, and then what a session needs to know of its parts.
    fn emit(mut self, mode: ReplyMode, emit: &mut dyn FnMut(Event)) {
        let tool_calls = std::mem::take(&mut self.tool_calls);
        let call_text: String = tool_calls.iter().flat_map(|call| [&*call.name, &*call.arguments]).collect();
        let has_other_text = !self.reasoning.is_empty() || !call_text.is_empty();
        let answer_only = has_other_text.then(|| self.answer.clone());

        let event = self.into_event(&call_text, mode);
        let passes_for_answer = matches!(event, Event::Text(_) | Event::WholeReply(_));
        emit(event);
        if let Some(answer) = answer_only.filter(|_| passes_for_answer) {
            emit(ReplyDetail::AnswerOnly(answer).into());
        }
        for call in tool_calls {
            emit(ReplyDetail::ToolCall(call).into());
        }
    }

    /// `call_text` has the names and the arguments of the chunk's tool calls.
    fn into_event(mut self, call_text: &str, mode: ReplyMode) -> Event {
        self.answer += call_text;
        if mode == ReplyMode::Whole {
            return Event::WholeReply(self.reasoning + &self.answer);
        }
        let has_reasoning = !self.reasoning.is_empty();
        let has_answer = !self.answer.is_empty();
        if has_reasoning && has_answer {
            Event::Text(self.reasoning + &self.answer)
        } else if has_reasoning {
            Event::Reasoning(self.reasoning)
        } else if has_answer && call_text.len() == self.answer.len() {
            Event::ToolCall(self.answer)
        } else if has_answer || self.holds_token {
            Event::Text(self.answer)
        } else if self.may_hold_token {
            Event::BlankChunk
        } else {
            Event::Heartbeat
        }
    }
}

#[derive(Default)]
pub(crate) struct OpenAiDecoder {
    /// The latest count of output tokens. Some servers send a running count with every chunk.
    output_tokens: u64,
    has_finished: bool,
    text_pattern: Option<TextChunkPattern>,
    /// The number of chunks that were parsed in full.
    parsed_count: u32,
}

impl Decoder for OpenAiDecoder {
    fn decode_event(&mut self, data: &[u8], emit: &mut dyn FnMut(Event)) -> StreamStatus {
        if data == END_OF_STREAM {
            return StreamStatus::Ended;
        }
        if let Some(text) = self.text_pattern.as_ref().and_then(|pattern| pattern.text_of(data)) {
            emit(Event::Text(text));
            return StreamStatus::Open;
        }
        self.parsed_count = self.parsed_count.wrapping_add(1);
        // Some servers change another field with every chunk, so new patterns are tried more and more seldom.
        if self.parsed_count.is_power_of_two() {
            self.decode_and_learn(data, emit);
        } else {
            self.decode(data, ReplyMode::Streamed, emit);
        }
        StreamStatus::Open
    }

    fn decode_whole(&mut self, body: Vec<u8>, emit: &mut dyn FnMut(Event)) {
        self.decode(&body, ReplyMode::Whole, emit);
    }
}

impl OpenAiDecoder {
    fn decode_and_learn(&mut self, data: &[u8], emit: &mut dyn FnMut(Event)) {
        let mut events = Vec::new();
        self.decode(data, ReplyMode::Streamed, &mut |event| events.push(event));
        if let [Event::Text(text)] = &events[..] {
            self.text_pattern = TextChunkPattern::learn(data, text);
        }
        events.into_iter().for_each(emit);
    }

    fn decode(&mut self, data: &[u8], mode: ReplyMode, emit: &mut dyn FnMut(Event)) {
        let chunk: Chunk = match wire::parse_leniently(data) {
            Ok(chunk) => chunk,
            Err(error) => return emit(protocol_error(&error, data)),
        };
        if chunk.reports_error() {
            return emit(server_error(data));
        }

        let choices = chunk.choices.unwrap_or_default();
        let has_choice = !choices.is_empty();
        let mut content = ChunkContent::default();
        let mut usage_block = chunk.usage.or(chunk.x_groq.and_then(|groq| groq.usage));
        let mut finish_reason = None;
        for mut choice in choices {
            usage_block = usage_block.or(choice.usage.take());
            if let Some(reason) = choice.finish_reason.take().filter(|reason| !matches!(reason.as_str(), "" | "null")) {
                finish_reason = Some(reason);
            }
            content.add_choice(choice, mode);
        }
        let mut usage = usage_block.map_or_else(Usage::default, |block| Usage::from(*block));
        usage.cached = usage.cached.or(chunk.timings.and_then(|timings| timings.cache_n));

        self.has_finished |= finish_reason.is_some();
        if self.has_finished {
            // An empty chunk with the finish reason, or with the usage after it, is not a token.
            content.may_hold_token = false;
        } else if usage.output == Some(self.output_tokens + 1) {
            // A count that rose by one in mid-stream is a running count, and shows that this chunk held a token.
            content.holds_token = true;
        }
        self.output_tokens = usage.output.unwrap_or(self.output_tokens);

        // A message with no choice, such as a ping, is no sign of progress.
        if has_choice {
            content.emit(mode, emit);
        }
        if usage != Usage::default() {
            emit(Event::Usage(usage));
        }
        if let Some(reason) = finish_reason {
            emit(Event::Finished(Finish::from_common_reason(reason)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_gives_the_same_events_whatever_text_came_before_it() {
        let choices = [
            r#"{"text":TEXT,"finish_reason":null}"#,
            r#"{"delta":{"content":TEXT}}"#,
            r#"{"text":"","delta":{"content":TEXT}}"#,
            r#"{"text":"a","delta":{"content":TEXT}}"#,
            r#"{"delta":{"content":TEXT,"reasoning":"a"}}"#,
            r#"{"delta":{"content":TEXT,"refusal":"a"}}"#,
            r#"{"delta":{"content":TEXT},"finish_reason":"stop"}"#,
            r#"{"delta":{"content":TEXT},"usage":{"completion_tokens":7}}"#,
            r#"{"text":TEXT},{"text":"a"}"#,
        ];
        let texts = [r#""a""#, r#""b\n\u00e9""#, r#""""#, "null", r#""\ud83d""#, r#""b","error":{"message":"no"}"#];
        for choice in choices {
            let chunk = |text| format!(r#"{{"id":"a","choices":[{}]}}"#, choice.replace("TEXT", text));
            let mut decoder = OpenAiDecoder::default();
            let mut full_parser = OpenAiDecoder::default();
            for data in texts.iter().cycle().take(3 * texts.len()).map(|text| chunk(text)) {
                let mut found = Vec::new();
                let mut expected = Vec::new();
                decoder.decode_event(data.as_bytes(), &mut |event| found.push(event));
                full_parser.decode(data.as_bytes(), ReplyMode::Streamed, &mut |event| expected.push(event));
                assert_eq!(found, expected, "{data}");
            }
            if choice == choices[0] {
                assert!(decoder.parsed_count < 3 * texts.len() as u32);
            }
        }
    }
}
