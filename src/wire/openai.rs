//! Reads the replies of OpenAI's completions and chat routes, in all the ways that servers spell them.

use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};

use super::{count, is_error, usage::UsageBlock};
use crate::request::{Event, Usage};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Box<UsageBlock>>,
    timings: Option<Timings>,
    x_groq: Option<Box<GroqBlock>>,
    error: Option<Box<Value>>,
    #[serde(rename = "object", deserialize_with = "is_the_word_error")]
    is_error_object: bool,
    #[serde(rename = "type", deserialize_with = "is_the_word_error")]
    is_error_type: bool,
}

/// Every chunk has such a field, so it is compared where it lies and not copied.
fn is_the_word_error<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    Ok(<&RawValue>::deserialize(from)?.get() == r#""error""#)
}

/// Only one choice is ever asked for, so a choice's index says nothing. Some gateways number content blocks with it.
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

/// llama.cpp's own block.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Timings {
    #[serde(deserialize_with = "count")]
    cache_n: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroqBlock {
    usage: Option<Box<UsageBlock>>,
    error: Value,
}

/// What the choices of one message hold.
#[derive(Default)]
struct Content {
    reasoning: String,
    answer: String,
    /// The message has a place for text, and does not merely announce the role.
    may_be_token: bool,
    /// The message lists token ids or log-probabilities, so it holds a token even without text.
    lists_tokens: bool,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Content {
    fn add_choice(&mut self, choice: Choice, whole: bool) {
        let has_items = |list: &Value| items(list).next().is_some();
        self.lists_tokens |= choice.token_ids.is_some_and(|ids| has_items(&ids))
            || choice.logprobs.is_some_and(|scores| has_items(&scores["tokens"]) || has_items(&scores["content"]));
        self.may_be_token |= choice.text.is_some();
        match (choice.text.filter(|text| !text.is_empty()), choice.message.filter(|_| whole).or(choice.delta)) {
            (Some(text), _) => self.add_answer(text),
            (None, Some(delta)) => self.add_delta(*delta),
            (None, None) => {}
        }
    }

    fn add_answer(&mut self, text: String) {
        if self.answer.is_empty() { self.answer = text } else { self.answer += &text }
    }

    fn add_delta(&mut self, delta: Delta) {
        self.may_be_token |= delta.role.is_null();
        // A server may send the same reasoning under several names.
        match [delta.reasoning, delta.reasoning_content].into_iter().flatten().find(|text| !text.is_empty()) {
            Some(text) => self.reasoning += &text,
            None => {
                let details = items(&delta.reasoning_details);
                self.reasoning.extend(details.filter_map(|one| one["text"].as_str().or(one["summary"].as_str())));
            }
        }
        self.answer.extend(delta.refusal);
        match delta.content {
            Value::String(text) => self.add_answer(text),
            Value::Array(parts) => parts.iter().for_each(|part| self.add_part(part)),
            _ => {}
        }
        let calls = items(&delta.tool_calls).map(|call| &call["function"]).chain([&delta.function_call]);
        self.answer.extend(calls.flat_map(|call| [&call["name"], &call["arguments"]]).filter_map(Value::as_str));
    }

    fn add_part(&mut self, part: &Value) {
        let text = part["text"].as_str().or(part.as_str());
        if part["type"] == "thinking" || part["type"] == "reasoning" {
            // Mistral nests a list of text parts here.
            let nested = items(&part["thinking"]).filter_map(|inner| inner["text"].as_str());
            self.reasoning.extend(nested.chain(part["thinking"].as_str()).chain(text));
        } else {
            self.answer.extend(text);
        }
    }
}

#[derive(Default)]
pub(crate) struct OpenAiDecoder {
    /// The latest count of output tokens. Some servers send a running count with every chunk.
    counted: u64,
}

impl super::Decoder for OpenAiDecoder {
    fn read(&mut self, data: &[u8], whole: bool, emit: &mut impl FnMut(Event)) {
        let chunk: Chunk = match super::parse_leniently(data) {
            Ok(chunk) => chunk,
            Err(error) => return emit(super::malformed(&error, data)),
        };
        let choices = chunk.choices.unwrap_or_default();
        let has_error =
            choices.iter().map(|choice| &choice.error).chain([&chunk.error]).flatten().any(|error| is_error(error))
                || chunk.x_groq.as_ref().is_some_and(|groq| is_error(&groq.error));
        if has_error || chunk.is_error_object || chunk.is_error_type {
            return emit(super::server_error(data));
        }

        let has_choice = !choices.is_empty();
        let mut content = Content::default();
        let mut counts = chunk.usage.or(chunk.x_groq.and_then(|groq| groq.usage));
        let mut finish = None;
        for mut choice in choices {
            counts = counts.or(choice.usage.take());
            finish = choice.finish_reason.take().filter(|reason| !matches!(&**reason, "" | "null")).or(finish);
            content.add_choice(choice, whole);
        }
        let mut usage = counts.map_or_else(Usage::default, |counts| Usage::from(*counts));
        usage.cached = usage.cached.or(chunk.timings.and_then(|timings| timings.cache_n));
        // A count that rose by one in mid-stream is a running count, and so shows a token.
        let is_counted = finish.is_none() && usage.output == Some(self.counted + 1);
        self.counted = usage.output.unwrap_or(self.counted);

        // A message with no choice, such as a ping, is no sign of progress.
        if has_choice {
            let Content { reasoning, answer, may_be_token, lists_tokens } = content;
            emit(match (reasoning.is_empty(), answer.is_empty()) {
                _ if whole => Event::Whole(reasoning + &answer),
                (true, false) => Event::Output(answer),
                (false, false) => Event::Output(reasoning + &answer),
                (false, true) => Event::Reasoning(reasoning),
                _ if lists_tokens || is_counted => Event::Output(answer),
                _ if may_be_token && finish.is_none() => Event::Blank,
                _ => Event::Alive,
            });
        }
        if usage != Usage::default() {
            emit(Event::Usage(usage));
        }
        if let Some(reason) = finish {
            emit(Event::Finished(reason));
        }
    }
}
