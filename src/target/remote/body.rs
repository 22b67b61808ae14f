//! The JSON of a request, in each server's dialect.

use serde_json::{Map, Value, json};

use crate::wire::Dialect;
use crate::{
    request::{Message, Prompt},
    spec::RequestSettings,
    target::CacheResetOutcome,
    workload::Entry,
};

type JsonObjectWriter = Map<String, Value>;

/// The fields that are not null.
fn object<const N: usize>(fields: [(&str, Value); N]) -> JsonObjectWriter {
    fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect()
}

pub(super) fn openai(
    server: Dialect,
    model: &str,
    settings: &RequestSettings,
    entry: &Entry,
    images: &[String],
    clearing: &CacheResetOutcome,
) -> JsonObjectWriter {
    let (prompt, limit) = match &entry.prompt {
        Prompt::Text(text) => (("prompt", json!(text)), "max_tokens"),
        Prompt::Chat(messages) => (
            ("messages", with_images(messages, images)),
            if server.is_strict() { "max_completion_tokens" } else { "max_tokens" },
        ),
    };
    let samples = temperature(settings, entry) > 0.0;
    let mut body = object([
        ("model", json!(model)),
        prompt,
        (limit, json!(entry.output_length)),
        ("temperature", json!(settings.temperature)),
        ("top_p", json!(settings.top_p)),
        ("top_k", json!(settings.top_k)),
        ("typical_p", json!(settings.typical_p)),
        (
            if server == Dialect::LlamaCpp { "repeat_penalty" } else { "repetition_penalty" },
            json!(settings.repetition_penalty),
        ),
        ("presence_penalty", json!(settings.presence_penalty)),
        ("frequency_penalty", json!(settings.frequency_penalty)),
        ("logit_bias", json!(settings.logit_bias)),
        ("bnf_schema", json!(settings.grammar)),
        ("state", json!(settings.state)),
        // Left to itself, Ai00 stops at a blank line.
        ("stop", json!(settings.stop().or((server == Dialect::Ai00).then_some(&[])))),
        ("ignore_eos", json!((settings.ignore_eos && server.honours_ignore_eos()).then_some(true))),
        ("stream", json!(settings.stream)),
        ("stream_options", json!((settings.stream && server != Dialect::Ai00).then(|| json!({"include_usage": true})))),
    ]);
    for (key, value) in neutral_sampling(server, samples) {
        body.entry(key).or_insert(value);
    }
    merge(&mut body, &settings.extra_body);
    entry.extra.iter().for_each(|extra| merge(&mut body, extra));
    // TGI refuses a `top_p` of 1, and samples at any lower one, whatever the temperature.
    let narrows = samples && body.get("top_p").and_then(Value::as_f64).is_some_and(|share| share < 1.0);
    if server == Dialect::Tgi && !narrows && !settings.extra_body.contains_key("top_p") {
        body.shift_remove("top_p");
    }
    if server == Dialect::LlamaCpp
        && let Some(penalty) = body.shift_remove("repetition_penalty")
    {
        body.insert("repeat_penalty".into(), penalty);
    }
    // A logged request turns `ignore_eos` off, unless `extra_body` insists on it.
    if let Some(flag) = settings.extra_body.get("ignore_eos").filter(|flag| **flag == true) {
        body.insert("ignore_eos".into(), flag.clone());
    }
    // No server ignores the end token by default, and some refuse the field.
    if body.get("ignore_eos") == Some(&Value::Bool(false)) {
        body.shift_remove("ignore_eos");
    }
    // Last, so that an entry cannot undo it.
    match clearing {
        CacheResetOutcome::Salted(salt) => _ = body.insert("cache_salt".into(), json!(salt)),
        CacheResetOutcome::Disabled => _ = body.insert("cache_prompt".into(), json!(false)),
        CacheResetOutcome::Reset
        | CacheResetOutcome::Delegated
        | CacheResetOutcome::Absent
        | CacheResetOutcome::Untouched(_) => {}
    }
    body
}

/// The temperature that a request ends up with.
fn temperature(settings: &RequestSettings, entry: &Entry) -> f64 {
    let own = entry.extra_field("temperature").or(settings.extra_body.get("temperature"));
    own.and_then(Value::as_f64).unwrap_or(settings.temperature)
}

/// The values that turn off what a server would otherwise take from its model's files or from its own defaults.
fn neutral_sampling(server: Dialect, samples: bool) -> JsonObjectWriter {
    let when_sampling = |value: Value| if samples { value } else { Value::Null };
    match server {
        Dialect::Vllm | Dialect::Sglang => object([
            ("repetition_penalty", json!(1.0)),
            ("top_p", when_sampling(json!(1.0))),
            ("top_k", when_sampling(json!(-1))),
        ]),
        Dialect::LlamaCpp => object([
            ("top_p", when_sampling(json!(1.0))),
            ("top_k", when_sampling(json!(0))),
            ("min_p", when_sampling(json!(0.0))),
        ]),
        _ => JsonObjectWriter::new(),
    }
}

/// A server puts the start token in front of any text, so a rendered chat that brings its own would have two.
pub(super) fn keep_one_start_token(body: &mut JsonObjectWriter, server: Option<Dialect>, start_token: &str) {
    let key = if server.is_some() { "prompt" } else { "inputs" };
    let rest = body.get(key).and_then(|prompt| prompt.as_str()?.strip_prefix(start_token));
    let Some(rest) = rest.filter(|_| !body.contains_key("add_special_tokens")).map(Value::from) else { return };
    match server {
        Some(Dialect::Inferlab) => {}
        Some(Dialect::Vllm | Dialect::TensorrtLlm) => _ = body.insert("add_special_tokens".into(), false.into()),
        _ => body[key] = rest,
    }
}

/// The spec's `extra_body` is the whole body's. An entry's `extra` names parameters, as it does on OpenAI's routes.
pub(super) fn tgi(settings: &RequestSettings, entry: &Entry, text: &str) -> JsonObjectWriter {
    let samples = temperature(settings, entry) > 0.0;
    let mut parameters = object([
        ("max_new_tokens", json!(entry.output_length)),
        ("details", json!(true)),
        ("do_sample", json!(samples)),
        ("temperature", json!(settings.temperature)),
        ("top_p", json!(settings.top_p)),
        ("top_k", json!(settings.top_k)),
        ("typical_p", json!(settings.typical_p)),
        ("repetition_penalty", json!(settings.repetition_penalty)),
        ("frequency_penalty", json!(settings.frequency_penalty)),
        ("stop", json!(settings.stop())),
    ]);
    entry.extra.iter().for_each(|extra| merge(&mut parameters, extra));
    // TGI rejects a temperature of 0 and a top_p of 1, and samples as soon as any of these is set.
    parameters.retain(|key, value| match key.as_str() {
        "temperature" | "top_k" => samples,
        "top_p" | "typical_p" => samples && value.as_f64().is_some_and(|share| share < 1.0),
        "ignore_eos" => *value != false,
        _ => true,
    });
    let mut body = object([("inputs", json!(text)), ("parameters", parameters.into())]);
    merge(&mut body, &settings.extra_body);
    body
}

/// The images follow the text of the last user's message.
fn with_images(messages: &[Message], images: &[String]) -> Value {
    let mut value = json!(messages);
    if let Some(last) = messages.iter().rposition(|message| message.role == "user").filter(|_| !images.is_empty()) {
        let mut parts = match value[last]["content"].take() {
            Value::Array(parts) => parts,
            text => vec![json!({"type": "text", "text": text})],
        };
        parts.extend(images.iter().map(|url| json!({"type": "image_url", "image_url": {"url": url}})));
        value[last]["content"] = parts.into();
    }
    value
}

/// As in a JSON merge patch: objects merge, and a null removes a field.
fn merge(body: &mut JsonObjectWriter, extra: &JsonObjectWriter) {
    for (key, value) in extra {
        match (body.get_mut(key), value) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => merge(ours, theirs),
            (_, Value::Null) => _ = body.shift_remove(key),
            _ => _ = body.insert(key.clone(), value.clone()),
        }
    }
}
