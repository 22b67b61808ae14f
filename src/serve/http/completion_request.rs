//! Parses the body of a completion request. Each field is honoured, cannot change the output, or is rejected by name.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    error::ApiError,
    prompt::{encode_messages, encode_prompt},
};
use crate::{
    engine::{ModelFrontend, PromptForm, Request, STRUCTURE_FIELDS},
    random,
    serve::stop_limits::check_stop_sequences,
};

/// This is OpenAI's default on the text completions route.
const DEFAULT_TEXT_MAX_TOKENS: usize = 16;
/// A chat without a limit runs to the end of the context, or this far.
const DEFAULT_CHAT_MAX_TOKENS: usize = 4096;
const DEFAULT_TEMPERATURE: f32 = 1.0;
const MAX_TOP_LOGPROBS: u64 = 128;
/// Writing more log-probabilities at once would hold up the other connections.
pub(super) const MAX_LOGPROBS_PER_REPLY: usize = 100_000;

/// These fields only identify the caller.
const IGNORED_FIELDS: [&str; 8] =
    ["model", "user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "request_id"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CompletionRoute {
    /// The route `/completions`.
    Text,
    /// The route `/chat/completions`.
    Chat,
}

pub(super) struct CompletionRequest {
    pub request: Request,
    pub stream: StreamOptions,
    pub echo: EchoOptions,
}

#[derive(Default)]
pub(super) struct EchoOptions {
    /// The prompt's tokens, if the reply is to start with them.
    pub prompt: Option<Vec<u32>>,
    /// Whether the reply is the echoed prompt and nothing more.
    pub is_whole_reply: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct StreamOptions {
    pub is_enabled: bool,
    /// Whether the stream ends with a chunk that has the usage.
    pub include_usage: bool,
    /// Whether every chunk has the usage so far.
    pub continuous_usage: bool,
}

/// The fields of a request's body. A null counts as absent.
#[derive(Clone, Copy)]
struct BodyFields<'a>(&'a Map<String, Value>);

impl<'a> BodyFields<'a> {
    fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    fn is_true(self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value == true)
    }

    fn iter(self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.0.iter().filter(|(_, value)| !value.is_null())
    }
}

impl CompletionRequest {
    pub fn parse(
        route: CompletionRoute,
        body: &Map<String, Value>,
        frontend: &ModelFrontend,
    ) -> Result<Self, ApiError> {
        let fields = BodyFields(body);
        let mut parsed = Self {
            request: default_request(route, fields, frontend)?,
            stream: StreamOptions::default(),
            echo: EchoOptions::default(),
        };
        for (key, value) in fields.iter() {
            parsed.set_field(key, value, route, fields, frontend)?;
        }
        parsed.check_limits()?;
        let form = if route == CompletionRoute::Chat { PromptForm::Chat } else { PromptForm::Text };
        parsed.request.set_structure(body, form, frontend)?;
        if route == CompletionRoute::Chat {
            parsed.request.stop_at_end_of_turn(frontend);
        }
        parsed.request.prompt_logprobs = parsed.echo.prompt.is_some() && parsed.request.logprobs.is_some();
        Ok(parsed)
    }

    fn set_field(
        &mut self,
        key: &str,
        value: &Value,
        route: CompletionRoute,
        fields: BodyFields,
        frontend: &ModelFrontend,
    ) -> Result<(), ApiError> {
        use CompletionRoute::{Chat, Text};

        let request = &mut self.request;
        match (key, route) {
            // These fields were read for the prompt.
            ("prompt", Text) | ("messages" | "chat_template_kwargs", Chat) => {}
            // These fields are read together, after all others.
            _ if STRUCTURE_FIELDS.contains(&key) => {}

            ("max_tokens", _) if fields.get("max_completion_tokens").is_some() => {}
            ("max_tokens", Text) if value == 0 && fields.is_true("echo") => {
                // The engine scores a prompt in the step that generates the first token, which is then left out.
                request.max_tokens = 1;
                self.echo.is_whole_reply = true;
            }
            ("max_tokens" | "max_completion_tokens", _) => request.max_tokens = parse_max_tokens(key, value)?,

            ("stream", _) => self.stream.is_enabled = parse_bool(key, value)?,
            ("stream_options", _) => {
                if !value.is_object() {
                    return Err(ApiError::invalid_field(key, "an object"));
                }
                self.stream.include_usage = value["include_usage"] == true;
                self.stream.continuous_usage = value["continuous_usage_stats"] == true;
            }
            ("echo", Text) => self.echo.prompt = parse_bool(key, value)?.then(|| request.prompt.clone()),

            ("logprobs", Text) if !value.is_boolean() => request.logprobs = Some(parse_top_logprobs(key, value)?),
            ("logprobs", _) => {
                // An earlier `top_logprobs` may have set the count.
                let top_count = request.logprobs.unwrap_or(0);
                request.logprobs = parse_bool(key, value)?.then_some(top_count);
            }
            ("top_logprobs", Chat) => {
                if fields.is_true("logprobs") {
                    request.logprobs = Some(parse_top_logprobs(key, value)?);
                } else if value != 0 {
                    return Err(ApiError::invalid_field("logprobs", "true for `top_logprobs`"));
                }
            }

            _ if IGNORED_FIELDS.contains(&key) || is_turned_off(key, value) => {}
            _ => request.set_field(key, value, frontend).map_err(|error| ApiError::from(error).with_param(key))?,
        }
        Ok(())
    }

    fn check_limits(&self) -> Result<(), ApiError> {
        let request = &self.request;
        check_stop_sequences(&request.stop).map_err(|error| ApiError::from(error).with_param("stop"))?;
        if self.logprobs_per_reply() > MAX_LOGPROBS_PER_REPLY {
            let expected =
                format!("low enough for at most {MAX_LOGPROBS_PER_REPLY} log-probabilities in one reply or chunk");
            return Err(ApiError::invalid_field("logprobs", &expected));
        }
        if request.min_tokens > request.max_tokens {
            return Err(ApiError::invalid_field("min_tokens", "at most the token limit"));
        }
        Ok(())
    }

    /// Returns how many log-probabilities the whole reply, or the echo in a stream's first chunk, can have.
    pub fn logprobs_per_reply(&self) -> usize {
        let Some(top_count) = self.request.logprobs else { return 0 };
        let output_tokens = if self.stream.is_enabled { 0 } else { self.request.max_tokens };
        let echoed_tokens = self.echo.prompt.as_ref().map_or(0, Vec::len);
        output_tokens.saturating_add(echoed_tokens).saturating_mul(top_count + 1)
    }
}

/// Returns a request with the body's prompt and the route's defaults.
fn default_request(route: CompletionRoute, fields: BodyFields, frontend: &ModelFrontend) -> Result<Request, ApiError> {
    let prompt = match route {
        CompletionRoute::Text => encode_prompt(fields.get("prompt"), frontend)?,
        CompletionRoute::Chat => encode_messages(fields.0, frontend)?,
    };
    let default_max_tokens = match route {
        CompletionRoute::Text => DEFAULT_TEXT_MAX_TOKENS,
        CompletionRoute::Chat => DEFAULT_CHAT_MAX_TOKENS,
    };
    let state_tokens = frontend.prefix_length(fields.get("state").and_then(Value::as_str));
    let context_left = frontend.limits.max_context.saturating_sub(prompt.len() + state_tokens);

    let mut request = Request::new(prompt, context_left.clamp(1, default_max_tokens));
    request.sampling.temperature = DEFAULT_TEMPERATURE;
    request.sampling.seed = random::unseeded_u64();
    Ok(request)
}

fn parse_bool(key: &str, value: &Value) -> Result<bool, ApiError> {
    value.as_bool().ok_or_else(|| ApiError::invalid_field(key, "true or false"))
}

fn parse_max_tokens(key: &str, value: &Value) -> Result<usize, ApiError> {
    match usize::deserialize(value) {
        Ok(count) if count > 0 => Ok(count),
        _ => Err(ApiError::invalid_field(key, "a whole number from 1 up")),
    }
}

fn parse_top_logprobs(key: &str, value: &Value) -> Result<usize, ApiError> {
    match value.as_u64() {
        Some(count) if count <= MAX_TOP_LOGPROBS => Ok(count as usize),
        _ => Err(ApiError::invalid_field(key, &format!("a number from 0 to {MAX_TOP_LOGPROBS}"))),
    }
}

/// Returns whether a field is an option that is not implemented, with the value that turns it off.
fn is_turned_off(key: &str, value: &Value) -> bool {
    match key {
        "n" | "best_of" | "length_penalty" => value.as_f64() == Some(1.0),
        "functions" | "stop_token_ids" => *value == json!([]),
        "function_call" => value == "none" || value == "auto",
        "modalities" => *value == json!(["text"]),
        "names" => *value == json!({"user": "User", "assistant": "Assistant"}),
        "suffix" => value == "",
        "echo" | "use_beam_search" | "include_stop_str_in_output" | "return_token_ids" => value == false,
        "skip_special_tokens" | "add_generation_prompt" => value == true,
        _ => false,
    }
}
