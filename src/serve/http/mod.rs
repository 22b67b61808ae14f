//! The HTTP front end: its routes, and the guard in front of them.

mod admin;
mod ask;
mod connections;
mod origins;
mod refusal;
mod reply;
mod shapes;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::{StatusCode, header::CONTENT_TYPE};
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;

pub(super) use self::origins::AllowList;
use self::{ask::Route, refusal::Refusal};
use super::{host::Host, metrics};
use crate::error::Result;

const LARGEST_BODY: usize = 4 << 20;

type AppState = State<Arc<Host>>;
type HttpResult = Result<Response, Refusal>;

/// Returns once the server was interrupted and its last reply is out.
pub(super) async fn serve(host: Arc<Host>, listener: TcpListener) -> Result<()> {
    let openai = Router::new()
        .route("/completions", post(|host, request| reply::complete(host, Route::Completions, request)))
        .route("/chat/completions", post(|host, request| reply::complete(host, Route::Chat, request)))
        .route("/models", get(models));
    let guarded = Router::new()
        .nest("/v1", openai.clone())
        .route("/metrics", get(scrape))
        .route("/reset_prefix_cache", post(admin::reset));
    let routes = (guarded.clone())
        .nest("/api/oai", guarded.merge(openai))
        .route("/api/models/info", get(admin::info))
        .route("/api/adapters", get(admin::adapters))
        .route("/admin/models/load", post(admin::load))
        .route("/admin/models/unload", post(admin::unload))
        .fallback(async || {
            Refusal::new(
                StatusCode::NOT_FOUND,
                "there is no such route; use /v1/completions, /v1/chat/completions or /v1/models",
            )
        })
        .layer(middleware::from_fn_with_state(host.clone(), guard))
        // A load balancer's probe has no key.
        .route("/health", get(health))
        .route("/api/oai/health", get(health))
        .method_not_allowed_fallback(async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .layer(middleware::from_fn_with_state(host.clone(), origins::guard))
        .with_state(host.clone());
    connections::accept(listener, routes, &host.options).await;
    Ok(())
}

async fn guard(State(host): AppState, request: Request, next: Next) -> HttpResult {
    match host.admits(request.headers()) {
        true => Ok(next.run(request).await),
        false => Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "the API key is missing or wrong; send it as `Authorization: Bearer KEY`",
        )),
    }
}

fn json_reply(value: &Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

async fn read_object(host: &Host, request: Request) -> Result<Map<String, Value>, Refusal> {
    use futures_util::StreamExt;

    let (mut chunks, mut body, mut length) = (request.into_body().into_data_stream(), Vec::new(), 0);
    let read = async {
        // Reading on a little past the limit lets a client finish sending, and so see the refusal.
        while let Some(chunk) = chunks.next().await.transpose()?.filter(|_| length <= 16 * LARGEST_BODY) {
            length += chunk.len();
            body.extend_from_slice(if length <= LARGEST_BODY { &chunk } else { &[] });
        }
        Ok::<_, axum::Error>(())
    };
    match tokio::time::timeout(host.options.idle_timeout, read).await {
        Err(_) => Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")),
        Ok(Err(error)) => Err(Refusal::bad(format!("the body cannot be read: {error}"))),
        Ok(Ok(())) if length > LARGEST_BODY => Err(Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over {} MiB; shorten the prompt", LARGEST_BODY >> 20),
        )),
        Ok(Ok(())) => serde_json::from_slice(&body)
            .map_err(|error| Refusal::bad(format!("the body is not a JSON object: {error}"))),
    }
}

/// Runs work that would hold up every other connection.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T, Refusal> + Send + 'static) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

async fn health(State(host): AppState) -> HttpResult {
    host.healthy()?;
    Ok(json_reply(&json!({"status": "ok"})))
}

async fn models(State(host): AppState) -> Response {
    let listed = host.model().ok().map(|model| {
        let context = model.engine.front.limits.context;
        json!({"id": model.name, "object": "model", "created": model.created, "owned_by": "inferlab", "max_model_len": context})
    });
    json_reply(&json!({"object": "list", "data": Vec::from_iter(listed)}))
}

async fn scrape(State(host): AppState) -> Response {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::render(&host)).into_response()
}
