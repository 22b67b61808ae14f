//! The routes that change or describe what is being served.

use axum::extract::{Request, State};
use http::{
    HeaderMap, StatusCode,
    header::{CONTENT_TYPE, ORIGIN},
};
use serde_json::{Value, json};

use super::{AppState, HttpResult, Refusal, aside, json_reply, read_object};
use crate::{
    engine::{self, EngineConfig},
    serve::{
        host::Host,
        loaded::Loaded,
        path_sandbox::{OutsideSandbox, PathSandbox},
    },
};

/// No web page may change what is served, not even one of an allowed origin. A browser marks what a page sends, and
/// cannot send JSON to another site without asking first.
fn refuse_forgery(headers: &HeaderMap) -> Result<(), Refusal> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    if headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site") {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "this route takes no requests from a web page"));
    }
    match text(CONTENT_TYPE).and_then(|kind| kind.split(';').next()) {
        Some(kind) if !kind.trim().eq_ignore_ascii_case("application/json") => Err(not_json()),
        _ => Ok(()),
    }
}

fn not_json() -> Refusal {
    Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "this route takes only `Content-Type: application/json`")
}

fn fence(host: &Host) -> Result<&PathSandbox, Refusal> {
    host.fence.as_ref().ok_or_else(|| {
        Refusal::new(StatusCode::FORBIDDEN, "loading and unloading are off; start the server with --models-dir")
    })
}

pub(super) async fn reset(State(host): AppState, headers: HeaderMap) -> HttpResult {
    refuse_forgery(&headers)?;
    host.model()?.engine.clear_cache()?;
    Ok(json_reply(&json!({"success": true})))
}

/// The old model serves until the new one is ready, so both must fit at once. To avoid that, unload first.
pub(super) async fn load(State(host): AppState, request: Request) -> HttpResult {
    refuse_forgery(request.headers())?;
    fence(&host)?;
    request.headers().get(CONTENT_TYPE).ok_or_else(not_json)?;
    let mut settings = read_object(&host, request).await?;
    // Ai00 writes an empty path for none.
    settings.retain(|key, value| key != "tokenizer_path" || *value != "");
    // Ai00 also writes a choice that has no fields as an object, such as `{"Auto": {}}`.
    for choice in ["Auto", "Economical"] {
        if settings.get("adapter").is_some_and(|adapter| [json!({choice: {}}), json!({choice: null})].contains(adapter))
        {
            settings.insert("adapter".into(), choice.into());
        }
    }
    let turn = host
        .loading
        .clone()
        .try_lock_owned()
        .map_err(|_| Refusal::new(StatusCode::CONFLICT, "another model is being loaded"))?;
    aside(move || {
        let mut config = EngineConfig::from_request(settings.into())?;
        fence(&host)?.enclose(&mut config.0).map_err(|OutsideSandbox(path)| {
            Refusal::new(
                StatusCode::FORBIDDEN,
                format!("`{path}` is outside the models folder, or has a link that leads outside"),
            )
        })?;
        let model = Loaded::new(&config, &*host.progress)?;
        host.replace(Some(model.clone()));
        drop(turn);
        Ok(json_reply(&describe(&model)))
    })
    .await
}

pub(super) async fn unload(State(host): AppState, headers: HeaderMap) -> HttpResult {
    refuse_forgery(&headers)?;
    fence(&host)?;
    let _turn = host.loading.clone().lock_owned().await;
    aside(move || {
        host.replace(None);
        Ok(json_reply(&json!({"success": true})))
    })
    .await
}

pub(super) async fn info(State(host): AppState) -> HttpResult {
    Ok(json_reply(&describe(&*host.model()?)))
}

fn describe(Loaded { engine, name, .. }: &Loaded) -> Value {
    let (settings, limits) = (&engine.front.settings, engine.front.limits);
    let states: Value = settings
        .state
        .iter()
        .map(|state| json!({"id": state.id, "name": state.names().first(), "default": state.default}))
        .collect();
    let mut model = json!(engine.facts());
    for (key, value) in
        [("name", json!(name)), ("device", json!(engine.device())), ("num_vocab", json!(limits.vocabulary))]
    {
        model[key] = value;
    }
    json!({"reload": settings, "model": model, "states": states})
}

/// In the order that `{"Manual": N}` counts.
pub(super) async fn adapters() -> HttpResult {
    aside(|| Ok(json_reply(&engine::adapters().iter().map(|one| format!("{} ({})", one.name, one.backend)).collect())))
        .await
}
