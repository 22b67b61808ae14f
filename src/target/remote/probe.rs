//! Learns with GETs whether a server is ready, and what it is. It never sends a completion.

use std::{net::SocketAddr, time::Duration};

use http::{Method, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::control::{ControlClient, ControlResponse};
use crate::wire::Dialect;
use crate::{
    error::{Error, Result},
    progress::Progress,
    secrets::hide,
    spec::Endpoint,
    text::{excerpt, printable},
    wire,
};

const POLL_EVERY: Duration = Duration::from_millis(250);

/// What a server says of itself.
pub(super) struct ServerInfo {
    pub model: Option<String>,
    /// The longest request that it takes.
    pub context: Option<u64>,
    /// The longest prompt that it takes, where that has a limit of its own.
    pub longest_prompt: Option<u64>,
    /// `None` for TGI's own protocol.
    pub server: Option<Dialect>,
    pub address: Option<SocketAddr>,
}

/// TGI's `/info` has had two names for its limit on the prompt.
fn longest_prompt(info: &Value) -> Option<u64> {
    info["max_input_tokens"].as_u64().or(info["max_input_length"].as_u64())
}

pub(super) async fn tgi(control: &ControlClient, endpoint: &Endpoint, progress: &dyn Progress) -> Result<ServerInfo> {
    let answer = ready(control, "/info", endpoint, progress).await?;
    let info = answer.json();
    if info.is_null() && control.get_json("/v1/models").await["data"].is_array() {
        progress.warning(
            "the server has OpenAI's /v1/models and not TGI's /info, so it probably needs `kind: openai` in place of `kind: tgi`",
        );
    }
    let served = info["model_id"].as_str();
    if let Some((asked, served)) = endpoint.model.as_deref().zip(served).filter(|(asked, served)| asked != served) {
        progress.warning(&answers_as(asked, served));
    }
    Ok(ServerInfo {
        model: served.or(endpoint.model.as_deref()).map(String::from),
        context: info["max_total_tokens"].as_u64(),
        longest_prompt: longest_prompt(&info),
        server: None,
        address: answer.from,
    })
}

pub(super) async fn openai(
    control: &ControlClient,
    endpoint: &Endpoint,
    progress: &dyn Progress,
) -> Result<ServerInfo> {
    let answer = ready(control, "/v1/models", endpoint, progress).await?;
    let list = answer.json();
    let listed = list["data"].as_array().map_or(&[][..], Vec::as_slice);
    let first = listed.first().unwrap_or(&Value::Null);
    let Some(asked) = endpoint.model.as_deref().or(first["id"].as_str()) else {
        let fix = match control.get_json("/info").await["router"].is_string() {
            true => "this looks like TGI without OpenAI's routes, so use `kind: tgi`",
            false => "set `target.model`, and check `target.url`",
        };
        let cause = format!("GET {}/v1/models lists no model (HTTP {})", control.base, answer.status);
        return Err(Error::unavailable(cause).fix(fix));
    };
    let server = match endpoint.server {
        Some(server) => server,
        None => detect(control, first).await,
    };
    let (model, own) = choose_model(asked, listed, server, progress)?;
    let info = if server == Dialect::Tgi { control.get_json("/info").await } else { Value::Null };
    let limits = [&own["max_model_len"], &own["meta"]["n_ctx"], &info["max_total_tokens"]];
    Ok(ServerInfo {
        model: Some(model.into()),
        context: limits.into_iter().find_map(Value::as_u64).filter(|&tokens| tokens > 0),
        longest_prompt: longest_prompt(&info),
        server: Some(server),
        address: answer.from,
    })
}

/// The name of the model that will answer, and its entry in the server's list.
fn choose_model<'a>(
    asked: &'a str,
    listed: &'a [Value],
    server: Dialect,
    progress: &dyn Progress,
) -> Result<(&'a str, &'a Value)> {
    let is_asked = |entry: &&Value| {
        // Ollama lists a model without a tag as `name:latest`.
        let has_name =
            |name: &Value| name.as_str().is_some_and(|name| [name, name.trim_end_matches(":latest")].contains(&asked));
        has_name(&entry["id"]) || entry["aliases"].as_array().is_some_and(|aliases| aliases.iter().any(has_name))
    };
    let names: Vec<&str> = listed.iter().filter_map(|entry| entry["id"].as_str()).collect();
    if let Some(entry) = listed.iter().find(is_asked).or(names.is_empty().then_some(&Value::Null)) {
        return Ok((asked, entry));
    }
    let unlisted =
        printable(&format!("the server does not list the model `{asked}`, only {}", excerpt(&names.join(", "), 200)));
    match (server, listed) {
        (Dialect::Vllm, _) => Err(Error::input(unlisted).fix("set `target.model` to one of those, or remove it")),
        // These servers have one model, which answers to any name.
        (Dialect::LlamaCpp | Dialect::Inferlab | Dialect::Tgi, [only]) => {
            progress.warning(&answers_as(asked, names[0]));
            Ok((names[0], only))
        }
        _ => {
            progress.warning(&hide(&format!("{unlisted}; check `target.model`")));
            Ok((asked, &Value::Null))
        }
    }
}

fn answers_as(asked: &str, served: &str) -> String {
    let text = format!(
        "the server has `{served}` and not `{asked}`, so the results are those of `{served}`; check `target.model`"
    );
    printable(&hide(&text))
}

fn dialect_of_owner(model: &Value) -> Option<Dialect> {
    match &*model["owned_by"].as_str()?.to_lowercase() {
        "inferlab" => Some(Dialect::Inferlab),
        "vllm" => Some(Dialect::Vllm),
        "sglang" => Some(Dialect::Sglang),
        "llamacpp" | "llama.cpp" => Some(Dialect::LlamaCpp),
        "tensorrt_llm" => Some(Dialect::TensorrtLlm),
        _ => None,
    }
}

async fn detect(control: &ControlClient, model: &Value) -> Dialect {
    let host = control.url.host_str().unwrap_or_default();
    match dialect_of_owner(model) {
        Some(server) => return server,
        _ if host == "api.openai.com" => return Dialect::Openai,
        _ if host.ends_with(".openai.azure.com") => return Dialect::AzureOpenai,
        _ if control.base.ends_with("/api/oai") => return Dialect::Ai00,
        _ => {}
    }
    // Some servers answer every GET with 200, so only a body counts.
    let get = async |path| control.ask(Method::GET, path).await.ok();
    if get("/info")
        .await
        .is_some_and(|info| info.json()["router"].as_str().is_some_and(|name| name.starts_with("text-generation")))
    {
        Dialect::Tgi
    } else if get("/").await.is_some_and(|root| root.body.starts_with(b"Ollama is running")) {
        Dialect::Ollama
    } else {
        Dialect::Generic
    }
}

/// Whether `/health` speaks of the model. A gateway's speaks of all that is behind it, or of something else altogether.
fn is_own_health(health: &ControlResponse, listing: &ControlResponse, endpoint: &Endpoint) -> bool {
    let listing = listing.json();
    let dialect = endpoint.server.or_else(|| dialect_of_owner(&listing["data"][0]));
    let is_self_hosted = dialect.is_some_and(|server| server != Dialect::Generic && !server.is_strict());
    is_self_hosted
        || listing["router"].is_string()
        || wire::error_message(&health.body).to_lowercase().contains("loading")
}

/// The answer to a GET, once the server is up and has loaded its model.
async fn ready(
    control: &ControlClient,
    path: &str,
    endpoint: &Endpoint,
    progress: &dyn Progress,
) -> Result<ControlResponse> {
    let deadline = Instant::now() + endpoint.wait_ready.map_or(Duration::ZERO, |span| span.0);
    let failed = |cause: String, fix: &str| {
        Error::unavailable(format!("GET {}{path}: {}", control.base, printable(&hide(&cause)))).fix(fix)
    };
    let said = |answer: &ControlResponse| format!("HTTP {}: {}", answer.status, wire::error_message(&answer.body));
    let is_loading = |answer: &ControlResponse| matches!(answer.status.as_u16(), 502..=504);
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
                Ok(health) if is_loading(&health) && is_own_health(&health, &answer, endpoint) => {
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
