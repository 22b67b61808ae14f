//! Learns with GETs whether a server is ready, and what it is. It never sends a completion.

use std::{net::SocketAddr, time::Duration};

use http::{Method, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::control::{Answer, Control};
use crate::{
    error::{Error, Result},
    progress::Progress,
    secrets::hide,
    spec::{Endpoint, Server},
    text::printable,
    wire,
};

const POLL_EVERY: Duration = Duration::from_millis(250);

/// What a server says of itself.
pub(super) struct Facts {
    pub model: Option<String>,
    /// The longest request that it takes.
    pub context: Option<u64>,
    /// `None` for TGI's own protocol.
    pub server: Option<Server>,
    pub address: Option<SocketAddr>,
}

pub(super) async fn tgi(control: &Control, endpoint: &Endpoint, progress: &dyn Progress) -> Result<Facts> {
    let answer = ready(control, "/info", endpoint, progress).await?;
    let info = answer.json();
    let model = endpoint.model.clone().or_else(|| info["model_id"].as_str().map(String::from));
    Ok(Facts { model, context: info["max_total_tokens"].as_u64(), server: None, address: answer.from })
}

pub(super) async fn openai(control: &Control, endpoint: &Endpoint, progress: &dyn Progress) -> Result<Facts> {
    let answer = ready(control, "/v1/models", endpoint, progress).await?;
    let list = answer.json();
    let first = &list["data"][0];
    let model = endpoint.model.as_deref().or(first["id"].as_str()).ok_or_else(|| {
        Error::unavailable(format!("GET {}/v1/models lists no model (HTTP {})", control.base, answer.status))
            .fix("set `target.model`, and check `target.url`")
    })?;
    let own =
        list["data"].as_array().into_iter().flatten().find(|listed| listed["id"] == model).unwrap_or(&Value::Null);
    let server = match endpoint.server {
        Some(server) => server,
        None => detect(control, first).await,
    };
    let context = own["max_model_len"].as_u64().or(own["meta"]["n_ctx"].as_u64());
    Ok(Facts {
        model: Some(model.into()),
        context: context.filter(|&tokens| tokens > 0),
        server: Some(server),
        address: answer.from,
    })
}

async fn detect(control: &Control, model: &Value) -> Server {
    let host = control.url.host_str().unwrap_or_default();
    match &*model["owned_by"].as_str().unwrap_or_default().to_lowercase() {
        "inferlab" => return Server::Inferlab,
        "vllm" => return Server::Vllm,
        "sglang" => return Server::Sglang,
        "llamacpp" | "llama.cpp" => return Server::LlamaCpp,
        "tensorrt_llm" => return Server::TensorrtLlm,
        _ if host == "api.openai.com" => return Server::Openai,
        _ if host.ends_with(".openai.azure.com") => return Server::AzureOpenai,
        _ if control.base.ends_with("/api/oai") => return Server::Ai00,
        _ => {}
    }
    // Some servers answer every GET with 200, so only a body counts.
    let get = async |path| control.ask(Method::GET, path).await.ok();
    if get("/info")
        .await
        .is_some_and(|info| info.json()["router"].as_str().is_some_and(|name| name.starts_with("text-generation")))
    {
        Server::Tgi
    } else if get("/").await.is_some_and(|root| root.body.starts_with(b"Ollama is running")) {
        Server::Ollama
    } else {
        Server::Generic
    }
}

/// The answer to a GET, once the server is up and has loaded its model.
async fn ready(control: &Control, path: &str, endpoint: &Endpoint, progress: &dyn Progress) -> Result<Answer> {
    let deadline = Instant::now() + endpoint.wait_ready.map_or(Duration::ZERO, |span| span.0);
    let failed = |cause: String, fix: &str| {
        Error::unavailable(format!("GET {}{path}: {}", control.base, printable(&hide(&cause)))).fix(fix)
    };
    let said = |answer: &Answer| format!("HTTP {}: {}", answer.status, wire::error_message(&answer.body));
    let is_loading = |answer: &Answer| matches!(answer.status.as_u16(), 502..=504);
    let mut has_said = false;
    loop {
        let not_yet = match control.ask(Method::GET, path).await {
            Ok(answer) if answer.status == StatusCode::UNAUTHORIZED => {
                return Err(failed(said(&answer), "set `target.api_key_env` to a variable that holds a valid key"));
            }
            Ok(answer) if answer.status.is_redirection() => {
                return Err(failed(said(&answer), "set `target.url` to the address that it redirects to"));
            }
            Ok(answer) if is_loading(&answer) => said(&answer),
            // llama.cpp lists its model while it is still loading it.
            Ok(answer) => match control.ask(Method::GET, "/health").await {
                Ok(health) if is_loading(&health) => {
                    format!("the server is not ready: /health gives {}", said(&health))
                }
                _ => return Ok(answer),
            },
            Err(cause) if cause.contains("certificate") => {
                return Err(failed(cause, "name the certificate's authority with SSL_CERT_FILE"));
            }
            Err(cause) if cause.contains("invalid HTTP version") => {
                return Err(failed(cause, "use the server's HTTP port, or `kind: tgi_grpc` if this is a gRPC one"));
            }
            Err(cause) => format!("the server cannot be reached: {cause}"),
        };
        if Instant::now() >= deadline {
            return Err(failed(
                if has_said { format!("at the end of `target.wait_ready`, {not_yet}") } else { not_yet },
                "check that the server is running at `target.url`; `target.wait_ready` sets how long to wait for it",
            ));
        }
        if !std::mem::replace(&mut has_said, true) {
            progress.notice(&format!("waiting for {} to become ready", hide(&control.base)));
        }
        sleep(POLL_EVERY).await;
    }
}
