//! Handles the read-only routes, which report the server's health, model, devices and metrics.

use std::sync::Arc;

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::{blocking::run_blocking, error::HttpResult, json_body::json_response};
use crate::{
    engine,
    serve::{loaded_model::LoadedModel, metrics::OPENMETRICS_CONTENT_TYPE, state::ServerState},
};

pub(super) async fn health(State(state): State<Arc<ServerState>>) -> HttpResult {
    state.healthy_model()?;
    Ok(json_response(&json!({"status": "ok"})))
}

pub(super) async fn metrics(State(state): State<Arc<ServerState>>) -> Response {
    let engines: Vec<_> = state.models.resident().iter().map(|model| model.engine.scheduler_stats()).collect();
    ([(CONTENT_TYPE, OPENMETRICS_CONTENT_TYPE)], state.metrics.encode(&engines)).into_response()
}

pub(super) async fn version() -> Response {
    json_response(&json!({"version": env!("CARGO_PKG_VERSION")}))
}

pub(super) async fn list_models(State(state): State<Arc<ServerState>>) -> Response {
    let mut models = Vec::new();
    if let Ok(model) = state.models.current() {
        models.push(json!({
            "id": model.name,
            "object": "model",
            "created": model.created,
            "owned_by": "inferlab",
            "max_model_len": model.engine.frontend.limits.max_context,
        }));
    }
    json_response(&json!({"object": "list", "data": models}))
}

pub(super) async fn model_info(State(state): State<Arc<ServerState>>) -> HttpResult {
    let model = state.models.current()?;
    Ok(json_response(&describe_model(&model)))
}

/// Returns a model's settings, facts and initial states, in Ai00's layout.
pub(super) fn describe_model(model: &LoadedModel) -> Value {
    let frontend = &model.engine.frontend;
    let states: Value = frontend
        .settings
        .state
        .iter()
        .map(|state| json!({"id": state.id, "name": state.names().first(), "default": state.default}))
        .collect();
    let mut facts = json!(model.engine.facts());
    facts["name"] = json!(model.name);
    facts["device"] = json!(model.engine.device());
    facts["num_vocab"] = json!(frontend.limits.vocab_size);
    json!({"reload": frontend.settings, "model": facts, "states": states})
}

/// Lists the devices in the order in which `{"Manual": N}` counts them.
pub(super) async fn list_adapters() -> HttpResult {
    run_blocking(|| {
        let names = engine::adapters().iter().map(|device| format!("{} ({})", device.name, device.backend)).collect();
        Ok(json_response(&names))
    })
    .await
}
