//! Fills in the source, the prompt kind, the load and the name of a run that has no spec file.

use serde_json::{Value, json};

use super::{editor::one_or_many, target::named_route};
use crate::{
    document::Document,
    spec::{api::Api, source::Source, target::kind_of_route, values::OneOrMany},
    wire::{Address, Route},
};

const INPUT_TOKENS: u32 = 256;
const OUTPUT_TOKENS: u32 = 128;
const CONCURRENCY: [u32; 3] = [1, 4, 16];
/// With this many, a closed loop runs long enough to have a steady rate.
const REQUESTS_PER_STREAM: u32 = 4;
const MIN_REQUESTS: u32 = 8;
/// This keeps the default valid, so that a concurrency which is out of range gives only its own error.
const MAX_REQUESTS: u32 = 100_000_000;
/// A case stops sending after this long, so that a slow target gives its first answer soon too.
const DURATION: &str = "30s";
/// A server such as Ollama loads its model at the first request, which must not be measured.
const WARMUP_REQUESTS: u32 = 1;

/// Fills in what neither a flag nor `--set` has given.
pub(in crate::spec) fn fill_defaults(document: &mut Document) {
    if document.value_at("target.model_path").is_some() {
        document.set_default("target.kind", "embedded".into());
    }
    document.set_default("target.kind", named_route(document).map_or("openai", kind_of_route).into());
    document.set_default("source.kind", "random".into());
    let route = target_route(document);
    if text_at(document, "source.kind") == Some("random") {
        document.set_default("source.input_tokens", INPUT_TOKENS.into());
        if route.and_then(Api::from_route).is_none_or(Api::generates_text) {
            document.set_default("source.output_tokens", OUTPUT_TOKENS.into());
        }
    }
    // A replay's file decides its prompts and their number.
    if text_at(document, "source.kind") == Some("replay") {
        return;
    }
    let takes_chat = matches!(route, None | Some(Route::Chat | Route::Responses | Route::Messages));
    if !takes_chat {
        document.set_default("prompt", "flat".into());
    } else if document.value_at("source.prefix_sharing").is_none() {
        document.set_default("prompt", "server_chat".into());
    }
    fill_load(document);
}

/// Returns the route that the target's `kind`, `api` or address stands for. Without one, the prompts choose the route.
pub(super) fn target_route(document: &Document) -> Option<Route> {
    match text_at(document, "target.kind") {
        Some("anthropic") => Some(Route::Messages),
        Some("tgi" | "tgi_grpc") => Some(Route::TgiStream),
        _ => document.valid_section("target.api").map(Api::route).or_else(|| named_route(document)),
    }
}

fn fill_load(document: &mut Document) {
    if has_any(document, &["load.trace", "load.search", "load.ramp"]) {
        return;
    }
    document.set_default("load.warmup", WARMUP_REQUESTS.into());
    if !has_any(document, &["load.rate"]) {
        document.set_default("load.concurrency", json!(CONCURRENCY));
    }
    if has_any(document, &["load.requests", "load.sessions", "load.duration"]) {
        return;
    }
    document.set_default("load.duration", DURATION.into());
    if let Some(stream_counts) = document.valid_section::<OneOrMany<u32>>("load.concurrency") {
        let request_count =
            |streams: &u32| streams.saturating_mul(REQUESTS_PER_STREAM).clamp(MIN_REQUESTS, MAX_REQUESTS);
        let request_counts: Vec<u32> = stream_counts.as_slice().iter().map(request_count).collect();
        let has_turns = document.valid_section::<Source>("source").is_some_and(|source| source.has_turns());
        let key = if has_turns { "load.sessions" } else { "load.requests" };
        document.set_default(key, one_or_many(&request_counts));
    }
}

/// Returns a name for the run: the last part of the model's name, or else the server's host and port.
pub(in crate::spec) fn run_name(document: &Document) -> String {
    let model = text_at(document, "target.model").or(text_at(document, "target.model_path"));
    let model_name = model.and_then(|model| model.split('@').next()?.rsplit('/').find(|part| !part.is_empty()));
    model_name.map(String::from).or_else(|| host_and_port(document)).unwrap_or_else(|| "run".into())
}

fn host_and_port(document: &Document) -> Option<String> {
    let urls = document.valid_section::<OneOrMany<String>>("target.url")?;
    let address = Address::parse(urls.as_slice().first()?).ok()?;
    let host = address.url.host_str()?;
    Some(address.url.port().map_or(host.into(), |port| format!("{host}:{port}")))
}

fn text_at<'a>(document: &'a Document, key: &str) -> Option<&'a str> {
    document.value_at(key).and_then(Value::as_str)
}

fn has_any(document: &Document, keys: &[&str]) -> bool {
    keys.iter().any(|key| document.value_at(key).is_some())
}
