//! Builds the route and the body of a request to OpenAI's API, in the server's dialect.

use serde_json::{Value, json};

use super::decoder::OpenAiDecoder;
use crate::{
    error::{Error, Result},
    request::{Message, Prompt},
    spec::Api,
    target::http::protocol::{
        body::{JsonObject, merge_patch, object_without_nulls, prompt_without_start_token},
        dialect_fields::{add_cache_fields, add_neutral_fields, rename_repetition_penalty, settle_ignore_eos},
        interface::{Decoder, EncodedRequest, Protocol, RequestInput, RouteFormats},
    },
    text::serialized_name,
    wire::{
        Dialect, Route,
        dialect::{Capabilities, DialectProfile, StartTokenHandling},
    },
    workload::Entry,
};

pub(super) struct OpenAiProtocol {
    pub dialect: Dialect,
    /// Either of the completions and chat APIs. Without one, each prompt goes to the route that takes its kind.
    pub api: Option<Api>,
}

impl OpenAiProtocol {
    fn route(&self, prompt: &Prompt) -> Route {
        match (self.api, prompt) {
            (Some(api), _) => api.route(),
            (None, Prompt::Chat(_)) => Route::Chat,
            (None, _) => Route::Completions,
        }
    }
}

impl Protocol for OpenAiProtocol {
    fn dialect_name(&self) -> String {
        serialized_name(self.dialect)
    }

    fn capabilities(&self) -> &Capabilities {
        &self.dialect.profile().capabilities
    }

    fn format_support(&self, entry: &Entry) -> RouteFormats {
        RouteFormats::of(self.dialect, self.route(&entry.prompt))
    }

    fn check_entry(&self, entry: &Entry) -> Result<()> {
        if self.route(&entry.prompt) == Route::Completions && matches!(entry.prompt, Prompt::Chat(_)) {
            return Err(Error::input("the completions route takes text, and no messages")
                .fix("use the chat route, or set `prompt: rendered_chat`"));
        }
        Ok(())
    }

    /// The order of the steps sets the precedence: an entry's fields override `extra_body`, which overrides the
    /// settings. The cache fields come after both, so that an entry cannot undo them.
    fn encode(&self, input: &RequestInput) -> Result<EncodedRequest> {
        let profile = self.dialect.profile();
        let route = self.route(&input.entry.prompt);
        let mut body = body_from_settings(route, profile, input);
        add_neutral_fields(&mut body, profile.neutral_fields, input);
        merge_patch(&mut body, &input.settings.extra_body);
        if let Some(extra) = &input.entry.details.extra {
            merge_patch(&mut body, extra);
        }
        adapt_to_dialect(&mut body, profile, input);
        settle_ignore_eos(&mut body, &input.settings.extra_body);
        add_cache_fields(&mut body, input.cache_reset);
        avoid_second_start_token(&mut body, profile, input.start_token);
        Ok(EncodedRequest { route, body })
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<OpenAiDecoder>::default()
    }
}

fn body_from_settings(route: Route, profile: &DialectProfile, input: &RequestInput) -> JsonObject {
    let settings = input.settings;
    let prompt_field = match &input.entry.prompt {
        Prompt::Text(text) if route == Route::Completions => ("prompt", json!(text)),
        _ => ("messages", messages_with_images(&input.messages(), input.image_urls)),
    };
    let limit_name = if route == Route::Chat { profile.chat_limit_field } else { "max_tokens" };
    let stop = settings.stop_sequences().or(profile.has_default_stop.then_some(&[]));
    let ignores_eos = settings.ignore_eos && profile.capabilities.honours_ignore_eos;
    let asks_for_usage = settings.stream && profile.accepts_stream_options;
    object_without_nulls([
        ("model", json!(input.model)),
        prompt_field,
        (limit_name, json!(input.entry.output_length)),
        ("temperature", json!(settings.temperature)),
        ("top_p", json!(settings.top_p)),
        ("top_k", json!(settings.top_k)),
        ("min_p", json!(settings.min_p)),
        ("typical_p", json!(settings.typical_p)),
        (profile.repetition_penalty_field, json!(settings.repetition_penalty)),
        ("presence_penalty", json!(settings.presence_penalty)),
        ("frequency_penalty", json!(settings.frequency_penalty)),
        ("logit_bias", json!(settings.logit_bias)),
        ("bnf_schema", json!(settings.grammar)),
        ("state", json!(settings.state)),
        ("stop", json!(stop)),
        ("ignore_eos", json!(ignores_eos.then_some(true))),
        ("stream", json!(settings.stream)),
        ("stream_options", json!(asks_for_usage.then(|| json!({"include_usage": true})))),
    ])
}

/// Returns the messages as JSON, with the images after the text of the last user message.
fn messages_with_images(messages: &[Message], image_urls: &[String]) -> Value {
    let mut value = json!(messages);
    if !image_urls.is_empty()
        && let Some(last_user) = messages.iter().rposition(|message| message.role == "user")
    {
        let mut parts = match value[last_user]["content"].take() {
            Value::Array(parts) => parts,
            text => vec![json!({"type": "text", "text": text})],
        };
        parts.extend(image_urls.iter().map(|url| json!({"type": "image_url", "image_url": {"url": url}})));
        value[last_user]["content"] = parts.into();
    }
    value
}

/// Removes or renames the fields that the server would not read as they are meant.
fn adapt_to_dialect(body: &mut JsonObject, profile: &DialectProfile, input: &RequestInput) {
    if profile.top_p_turns_sampling_on && !input.settings.extra_body.contains_key("top_p") {
        let top_p = body.get("top_p").and_then(Value::as_f64);
        let has_effect = input.is_sampled() && top_p.is_some_and(|top_p| top_p < 1.0);
        if !has_effect {
            body.shift_remove("top_p");
        }
    }
    rename_repetition_penalty(body, profile);
}

fn avoid_second_start_token(body: &mut JsonObject, profile: &DialectProfile, start_token: Option<&str>) {
    let Some(stripped) = prompt_without_start_token(body, "prompt", start_token) else {
        return;
    };
    match profile.start_token {
        StartTokenHandling::StripFromPrompt => body["prompt"] = stripped,
        StartTokenHandling::DisableSpecialTokens => {
            body.insert("add_special_tokens".into(), false.into());
        }
        StartTokenHandling::LeaveToServer => {}
    }
}
