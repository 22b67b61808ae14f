//! Reads the replies of OpenAI's completions and chat routes, in all the ways that servers spell them.

use serde::Deserialize;
use serde_json::Value;

use super::count;
use crate::request::{Event, Usage};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Counts>,
    timings: Option<Timings>,
    error: Value,
    object: Value,
    #[serde(rename = "type")]
    kind: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    index: Option<u64>,
    text: Option<String>,
    delta: Option<Box<Delta>>,
    message: Option<Box<Delta>>,
    finish_reason: Option<String>,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    content: Value,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
    refusal: Option<String>,
    tool_calls: Value,
    function_call: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    #[serde(deserialize_with = "count")]
    prompt_tokens: Option<u64>,
    #[serde(deserialize_with = "count")]
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    #[serde(deserialize_with = "count")]
    cached_tokens: Option<u64>,
    #[serde(deserialize_with = "count")]
    reasoning_tokens: Option<u64>,
}

/// llama.cpp's own block.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Timings {
    #[serde(deserialize_with = "count")]
    cache_n: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Decoder {
    /// Without this, reasoning tokens in the count were never sent.
    saw_reasoning: bool,
}

impl Decoder {
    fn output(&mut self, delta: Delta) -> String {
        // A server in the middle of the renaming sends the same reasoning under both names.
        let reasoning = [delta.reasoning, delta.reasoning_content].into_iter().flatten().find(|text| !text.is_empty());
        self.saw_reasoning |= reasoning.is_some();
        let mut output: String = reasoning.into_iter().chain(delta.refusal).collect();
        match delta.content {
            Value::String(text) if output.is_empty() => output = text,
            Value::String(text) => output += &text,
            Value::Array(parts) => output.extend(parts.iter().filter_map(|part| part["text"].as_str())),
            _ => {}
        }
        let calls = delta.tool_calls.as_array().into_iter().flatten().map(|call| &call["function"]);
        output.extend(
            calls
                .chain([&delta.function_call])
                .flat_map(|call| [&call["name"], &call["arguments"]])
                .filter_map(Value::as_str),
        );
        output
    }
}

impl super::Decoder for Decoder {
    fn read(&mut self, data: &[u8], whole: bool, emit: &mut impl FnMut(Event)) {
        let chunk: Chunk = match super::parse_leniently(data) {
            Ok(chunk) => chunk,
            Err(error) => return emit(super::malformed(&error, data)),
        };
        let choice = chunk.choices.into_iter().flatten().find(|choice| choice.index.unwrap_or(0) == 0);
        let has_error =
            super::is_error(&chunk.error) || choice.as_ref().is_some_and(|choice| super::is_error(&choice.error));
        if has_error || chunk.object == "error" || chunk.kind == "error" {
            return emit(super::server_error(data));
        }
        let mut finish = None;
        // A message with no choice, such as a ping, is no sign of progress.
        if let Some(choice) = choice {
            let delta = choice.message.filter(|_| whole).or(choice.delta);
            let output = choice.text.filter(|text| !text.is_empty()).or_else(|| Some(self.output(*delta?)));
            finish = choice.finish_reason.filter(|reason| !matches!(&**reason, "" | "null"));
            emit(match output.unwrap_or_default() {
                output if whole => Event::Whole(output),
                output if output.is_empty() => Event::Alive,
                output => Event::Output(output),
            });
        }
        let counts = chunk.usage.unwrap_or_default();
        let usage = Usage {
            input: counts.prompt_tokens,
            output: counts.completion_tokens,
            cached: counts
                .prompt_tokens_details
                .and_then(|details| details.cached_tokens)
                .or(chunk.timings.and_then(|timings| timings.cache_n)),
            hidden: counts
                .completion_tokens_details
                .and_then(|details| details.reasoning_tokens)
                .filter(|_| !self.saw_reasoning),
        };
        if usage != Usage::default() {
            emit(Event::Usage(usage));
        }
        if let Some(reason) = finish {
            emit(Event::Finished(reason));
        }
    }
}
