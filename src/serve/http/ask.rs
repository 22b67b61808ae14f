//! Reads the body of a completion. A field is honoured, or cannot change the output, or is refused by name.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Refusal;
use crate::{
    engine::{ModelFrontend, Request},
    random,
    request::Message,
    serve::check_stops,
    text::{TemplateDate, TemplateVariables, excerpt},
};

/// OpenAI's default on the completions route.
const DEFAULT_TOKENS: usize = 16;
/// A chat without a limit goes on to the end of the context, or this far.
const DEFAULT_CHAT_TOKENS: usize = 4096;
const MOST_TOP_LOGPROBS: u64 = 128;
/// Writing more at once would hold up the other connections.
const MOST_SCORES: usize = 100_000;

/// Fields that say who asks, or what to do with tools that cannot be given.
const INERT: [&str; 9] = [
    "model",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "request_id",
    "parallel_tool_calls",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Completions,
    Chat,
}

pub(super) struct Ask {
    pub request: Request,
    pub manner: Manner,
}

/// How the reply is to be given.
#[derive(Default)]
pub(super) struct Manner {
    pub streams: bool,
    /// Whether a stream ends with its usage, and whether every chunk has it.
    pub final_usage: bool,
    pub running_usage: bool,
    /// The prompt, if the reply is to start with it.
    pub echo: Option<Vec<u32>>,
    /// Whether the reply is the echoed prompt and nothing more.
    pub is_prompt_only: bool,
}

/// Whether an option that is not implemented has the value that turns it off.
fn is_off(key: &str, value: &Value) -> bool {
    match key {
        "n" | "best_of" | "length_penalty" => value.as_f64() == Some(1.0),
        "min_p" => value.as_f64() == Some(0.0),
        "tools" | "functions" | "stop_token_ids" => *value == json!([]),
        "tool_choice" | "function_call" => value == "none" || value == "auto",
        "response_format" => *value == json!({"type": "text"}),
        "modalities" => *value == json!(["text"]),
        "names" => *value == json!({"user": "User", "assistant": "Assistant"}),
        "suffix" => value == "",
        "echo" | "use_beam_search" | "include_stop_str_in_output" | "return_token_ids" => value == false,
        "skip_special_tokens" | "add_generation_prompt" => value == true,
        _ => false,
    }
}

fn wrong(key: &str, wanted: &str) -> Refusal {
    Refusal::bad(format!("`{key}` must be {wanted}")).of(key)
}

impl Ask {
    pub fn read(route: Route, body: &Map<String, Value>, front: &ModelFrontend) -> Result<Self, Refusal> {
        let given = |key: &str| body.get(key).filter(|value| !value.is_null());
        let prompt = match route {
            Route::Completions => prompt(given("prompt"), front)?,
            Route::Chat => conversation(given("messages"), given("chat_template_kwargs"), front)?,
        };
        let room = front
            .limits
            .context
            .saturating_sub(prompt.len() + front.prefix_length(given("state").and_then(Value::as_str)));
        let most = if route == Route::Chat { DEFAULT_CHAT_TOKENS } else { DEFAULT_TOKENS };
        let (mut request, mut manner) = (Request::new(prompt, room.clamp(1, most)), Manner::default());
        (request.sampling.temperature, request.sampling.seed) = (1.0, random::unpredictable());

        for (key, value) in body.iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.as_str(), value))
        {
            let flag = || value.as_bool().ok_or_else(|| wrong(key, "true or false"));
            let top = || {
                let count = value.as_u64().filter(|&count| count <= MOST_TOP_LOGPROBS);
                count
                    .map(|count| count as usize)
                    .ok_or_else(|| wrong(key, &format!("a number from 0 to {MOST_TOP_LOGPROBS}")))
            };
            match (key, route) {
                ("prompt", Route::Completions) | ("messages" | "chat_template_kwargs", Route::Chat) => {}
                ("max_tokens", _) if given("max_completion_tokens").is_some() => {}
                ("max_tokens", Route::Completions) if value == 0 && given("echo").is_some_and(|echo| echo == true) => {
                    // The engine scores a prompt in the step that makes the first token, which is then left out.
                    request.max_tokens = 1;
                    manner.is_prompt_only = true;
                }
                ("max_tokens" | "max_completion_tokens", _) => {
                    request.max_tokens = usize::deserialize(value)
                        .ok()
                        .filter(|&count| count > 0)
                        .ok_or_else(|| wrong(key, "a whole number from 1 up"))?;
                }
                ("stream", _) => manner.streams = flag()?,
                ("stream_options", _) if !value.is_object() => return Err(wrong(key, "an object")),
                ("stream_options", _) => {
                    [manner.final_usage, manner.running_usage] =
                        ["include_usage", "continuous_usage_stats"].map(|option| value[option] == true);
                }
                ("echo", Route::Completions) => manner.echo = flag()?.then(|| request.prompt.clone()),
                ("logprobs", Route::Completions) if !value.is_boolean() => request.logprobs = Some(top()?),
                ("logprobs", _) => request.logprobs = flag()?.then(|| request.logprobs.unwrap_or(0)),
                ("top_logprobs", Route::Chat) if given("logprobs").is_some_and(|wanted| wanted == true) => {
                    request.logprobs = Some(top()?)
                }
                ("top_logprobs", Route::Chat) if value != 0 => {
                    return Err(wrong("logprobs", "true for `top_logprobs`"));
                }
                ("top_logprobs", Route::Chat) => {}
                _ if INERT.contains(&key) || is_off(key, value) => {}
                _ => request.set(key, value, front).map_err(|error| Refusal::from(error).of(key))?,
            }
        }
        check_stops(&request.stop).map_err(|error| Refusal::from(error).of("stop"))?;
        let scored = (request.max_tokens * usize::from(!manner.streams))
            .saturating_add(manner.echo.as_ref().map_or(0, Vec::len));
        if request.logprobs.is_some_and(|top| scored.saturating_mul(top + 1) > MOST_SCORES) {
            return Err(wrong(
                "logprobs",
                &format!("low enough for at most {MOST_SCORES} log-probabilities in one reply or chunk"),
            ));
        }
        if request.min_tokens > request.max_tokens {
            return Err(wrong("min_tokens", "at most the token limit"));
        }
        if route == Route::Chat {
            request.end_with_turn(front);
        }
        request.prompt_logprobs = manner.echo.is_some() && request.logprobs.is_some();
        Ok(Self { request, manner })
    }
}

fn prompt(value: Option<&Value>, front: &ModelFrontend) -> Result<Vec<u32>, Refusal> {
    match value {
        Some(Value::String(text)) => Ok(front.encode_prompt(text)?),
        Some(Value::Array(items)) if items.len() == 1 && !items[0].is_number() => prompt(items.first(), front),
        _ => value
            .and_then(|ids| Vec::deserialize(ids).ok())
            .ok_or_else(|| wrong("prompt", "one text, or one list of token ids")),
    }
}

fn conversation(value: Option<&Value>, variables: Option<&Value>, front: &ModelFrontend) -> Result<Vec<u32>, Refusal> {
    let variables = match variables {
        Some(Value::Object(variables)) => variables,
        Some(_) => return Err(wrong("chat_template_kwargs", "an object")),
        None => &TemplateVariables::new(),
    };
    let messages =
        value.and_then(|value| Vec::<Message>::deserialize(value).ok()).filter(|messages| !messages.is_empty());
    let mut messages = messages.ok_or_else(|| wrong("messages", "a list of objects with a `role` and a `content`"))?;
    for message in &mut messages {
        // Ai00's clients write roles with a capital.
        message.role = message.role.to_lowercase();
        if !["system", "developer", "user", "assistant", "tool", "observation"].contains(&&*message.role) {
            return Err(wrong(
                "messages",
                &format!("of the roles system, user, assistant and tool, not `{}`", excerpt(&message.role, 40)),
            ));
        }
        if !(message.content.is_string()
            || message.content.is_array()
            || message.role == "assistant" && message.content.is_null())
        {
            return Err(wrong("messages", "objects whose `content` is text"));
        }
    }
    front.encode_chat(&messages, TemplateDate::Today, variables).map_err(|error| Refusal::from(error).of("messages"))
}
