//! Maps each HTTP route to its handler, behind the checks of the origin, the host and the API key.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    routing::{get, post},
};
use http::StatusCode;
use tokio::net::TcpListener;

use super::{
    admin,
    completion_request::CompletionRoute,
    completions::complete,
    connections,
    error::{ApiError, HttpResult},
    info, origins,
    tokenize::{detokenize, tokenize, tokenizer_info},
};
use crate::serve::state::ServerState;

/// Serves HTTP until the server has been interrupted and its last reply is sent.
pub(in crate::serve) async fn serve(state: Arc<ServerState>, listener: TcpListener) {
    connections::accept_until_interrupted(listener, router(&state), &state.options).await;
}

fn router(state: &Arc<ServerState>) -> Router {
    let openai_routes = Router::new()
        .route("/completions", post(|state, request| complete(state, CompletionRoute::Text, request)))
        .route("/chat/completions", post(|state, request| complete(state, CompletionRoute::Chat, request)))
        .route("/models", get(info::list_models));
    let root_routes = Router::new()
        .nest("/v1", openai_routes.clone())
        .route("/tokenize", post(tokenize))
        .route("/detokenize", post(detokenize))
        .route("/tokenizer_info", get(tokenizer_info))
        .route("/metrics", get(info::metrics))
        .route("/reset_prefix_cache", post(admin::reset_prefix_cache));
    // Ai00's clients use `/api/oai` as their base, with or without `/v1`.
    let ai00_routes = root_routes.clone().merge(openai_routes);

    root_routes
        .nest("/api/oai", ai00_routes)
        .route("/api/models/info", get(info::model_info))
        .route("/version", get(info::version))
        .route("/api/adapters", get(info::list_adapters))
        .route("/admin/models/load", post(admin::load_model))
        .route("/admin/models/unload", post(admin::unload_model))
        .fallback(not_found)
        .layer(middleware::from_fn_with_state(state.clone(), require_api_key))
        // The health routes come after the key's layer, because a load balancer's probe has no key.
        .route("/health", get(info::health))
        .route("/api/oai/health", get(info::health))
        .method_not_allowed_fallback(method_not_allowed)
        .layer(middleware::from_fn_with_state(state.clone(), origins::enforce_allow_list))
        .with_state(state.clone())
}

async fn require_api_key(State(state): State<Arc<ServerState>>, request: Request, next: Next) -> HttpResult {
    if !state.is_authorized(request.headers()) {
        return Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "the API key is missing or wrong; send it as `Authorization: Bearer KEY`",
        ));
    }
    Ok(next.run(request).await)
}

async fn not_found() -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "there is no such route; use /v1/completions, /v1/chat/completions or /v1/models",
    )
}

async fn method_not_allowed() -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
}
