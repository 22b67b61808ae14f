//! Handles the routes that change what is served: loading, unloading and resetting the prefix cache.

use std::sync::Arc;

use axum::extract::{Request, State};
use http::{
    HeaderMap, StatusCode,
    header::{CONTENT_TYPE, ORIGIN},
};
use serde_json::{Map, Value, json};

use super::{
    blocking::run_blocking,
    error::{ApiError, HttpResult},
    info::describe_model,
    json_body::{json_response, read_json_object},
    origins::{SEC_FETCH_SITE, header_text},
};
use crate::{
    engine::EngineConfig,
    serve::{
        loaded_model::LoadedModel,
        path_sandbox::{OutsideSandbox, PathSandbox},
        state::ServerState,
    },
};

pub(super) async fn reset_prefix_cache(State(state): State<Arc<ServerState>>, headers: HeaderMap) -> HttpResult {
    reject_browser_request(&headers)?;
    state.models.current()?.engine.clear_cache()?;
    Ok(json_response(&json!({"success": true})))
}

/// Loads a model. The old one serves until the new one is ready, so both must fit at once unless it is unloaded first.
pub(super) async fn load_model(State(state): State<Arc<ServerState>>, request: Request) -> HttpResult {
    reject_browser_request(request.headers())?;
    require_sandbox(&state)?;
    if !request.headers().contains_key(CONTENT_TYPE) {
        return Err(not_json_error());
    }
    let mut settings = read_json_object(request.into_body(), state.options.idle_timeout).await?;
    normalize_ai00_settings(&mut settings);

    let Ok(load_guard) = state.load_lock.clone().try_lock_owned() else {
        return Err(ApiError::new(StatusCode::CONFLICT, "another model is being loaded"));
    };
    run_blocking(move || {
        let mut config = EngineConfig::from_request(settings.into())?;
        if let Err(OutsideSandbox(path)) = require_sandbox(&state)?.confine(&mut config.0) {
            let message = format!("`{path}` is outside the models folder, or has a link that leads outside");
            return Err(ApiError::forbidden(message));
        }
        let model = LoadedModel::load(&config, &*state.progress)?;
        state.models.replace(Some(model.clone()));
        drop(load_guard);
        Ok(json_response(&describe_model(&model)))
    })
    .await
}

pub(super) async fn unload_model(State(state): State<Arc<ServerState>>, headers: HeaderMap) -> HttpResult {
    reject_browser_request(&headers)?;
    require_sandbox(&state)?;
    let _load_guard = state.load_lock.clone().lock_owned().await;
    run_blocking(move || {
        state.models.replace(None);
        Ok(json_response(&json!({"success": true})))
    })
    .await
}

/// Rewrites the spellings of Ai00's clients as those of the engine's settings.
fn normalize_ai00_settings(settings: &mut Map<String, Value>) {
    // Ai00 writes an empty path for none.
    settings.retain(|key, value| key != "tokenizer_path" || *value != "");
    // Ai00 writes a choice that has no fields as an object, such as `{"Auto": {}}`.
    if let Some(adapter) = settings.get_mut("adapter") {
        for choice in ["Auto", "Economical"] {
            if *adapter == json!({choice: {}}) || *adapter == json!({choice: null}) {
                *adapter = choice.into();
            }
        }
    }
}

/// Guards against cross-site request forgery. No web page may change what is served, even from an allowed origin.
///
/// A browser marks the requests of a page, and cannot send JSON to another site without a preflight request.
fn reject_browser_request(headers: &HeaderMap) -> Result<(), ApiError> {
    if headers.contains_key(ORIGIN) || headers.contains_key(SEC_FETCH_SITE) {
        return Err(ApiError::forbidden("this route takes no requests from a web page"));
    }
    if let Some(content_type) = header_text(headers, CONTENT_TYPE) {
        let media_type = content_type.split(';').next().unwrap_or_default();
        if !media_type.trim().eq_ignore_ascii_case("application/json") {
            return Err(not_json_error());
        }
    }
    Ok(())
}

fn not_json_error() -> ApiError {
    ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "this route takes only `Content-Type: application/json`")
}

fn require_sandbox(state: &ServerState) -> Result<&PathSandbox, ApiError> {
    let sandbox = state.sandbox.as_ref();
    sandbox.ok_or_else(|| ApiError::forbidden("loading and unloading are off; start the server with --models-dir"))
}
