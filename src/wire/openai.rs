//! Reads the replies of OpenAI's completions and chat routes, in all the ways that servers spell them.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    request::{Event, Failure, FailureKind, Usage},
    text::excerpt,
};

/// The most of a server's words that a record keeps.
const MESSAGE_CHARACTERS: usize = 500;

#[derive(Deserialize)]
struct Chunk<'a> {
    choices: Option<Vec<Choice>>,
    usage: Option<Counts>,
    timings: Option<Timings>,
    error: Option<IgnoredAny>,
    #[serde(borrow)]
    object: Option<&'a str>,
}

#[derive(Deserialize)]
struct Choice {
    text: Option<String>,
    delta: Option<Delta>,
    message: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<Value>,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
    refusal: Option<String>,
    tool_calls: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u64>,
}

/// llama.cpp's own block.
#[derive(Deserialize)]
struct Timings {
    cache_n: Option<u64>,
}

impl Delta {
    fn write_to(self, output: &mut String) {
        // A server in the middle of the renaming sends the same reasoning under both names.
        let reasoning = [self.reasoning, self.reasoning_content].into_iter().flatten().find(|text| !text.is_empty());
        output.extend(reasoning.into_iter().chain(self.refusal));
        match self.content {
            Some(Value::String(text)) if output.is_empty() => *output = text,
            Some(Value::String(text)) => *output += &text,
            Some(Value::Array(parts)) => output.extend(parts.iter().filter_map(|part| part["text"].as_str())),
            _ => {}
        }
        for call in self.tool_calls.iter().flatten() {
            output.extend(["name", "arguments"].iter().filter_map(|key| call["function"][key].as_str()));
        }
    }
}

/// Reports what one event of a stream, or with `whole` a whole reply, says.
pub(crate) fn read(data: &[u8], whole: bool, emit: &mut impl FnMut(Event)) {
    let chunk: Chunk = match serde_json::from_slice(data) {
        Ok(chunk) => chunk,
        Err(error) => {
            let message = format!("the reply is not an OpenAI message ({error}): {}", error_message(data));
            return emit(Event::Failed(Failure::new(FailureKind::Protocol, message)));
        }
    };
    if chunk.error.is_some() || chunk.object == Some("error") {
        return emit(Event::Failed(Failure::new(FailureKind::Server, error_message(data))));
    }
    let (mut output, mut finish) = (String::new(), None);
    if let Some(choice) = chunk.choices.into_iter().flatten().next() {
        output = choice.text.unwrap_or_default();
        if let Some(delta) = choice.delta.or(choice.message).filter(|_| output.is_empty()) {
            delta.write_to(&mut output);
        }
        finish = choice.finish_reason.filter(|reason| !reason.is_empty());
    }
    emit(match output {
        _ if whole => Event::Whole(output),
        _ if output.is_empty() => Event::Alive,
        _ => Event::Output(output),
    });
    let cached = chunk.timings.and_then(|timings| timings.cache_n);
    let usage = chunk.usage.map_or(Usage { cached, ..Usage::default() }, |counts| Usage {
        input: counts.prompt_tokens,
        output: counts.completion_tokens,
        cached: counts.prompt_tokens_details.and_then(|details| details.cached_tokens).or(cached),
    });
    if usage != Usage::default() {
        emit(Event::Usage(usage));
    }
    if let Some(reason) = finish {
        emit(Event::Finished(reason));
    }
}

/// The message in an error body of any of the usual shapes, else the start of the body.
pub(crate) fn error_message(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let named =
        ["/error/message", "/error", "/message", "/detail"].iter().find_map(|place| json.pointer(place)?.as_str());
    excerpt(named.unwrap_or(String::from_utf8_lossy(body).trim()), MESSAGE_CHARACTERS)
}
