//! Clears a server's prefix cache, and believes only an answer which says that every tier and worker did.

use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::Value;

use super::control::ControlClient;
use crate::wire::Dialect;
use crate::{
    random,
    secrets::hide,
    target::{CacheResetOutcome, CacheResetRequest},
    text::name_of,
    wire,
};

/// A server refuses a reset until its last requests have left, which takes a moment.
const ATTEMPTS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(150);

/// The error says why a cache may not be empty.
type ResetResult<T = ()> = Result<T, String>;

pub(super) async fn clear(
    control: &ControlClient,
    server: Option<Dialect>,
    order: &CacheResetRequest,
) -> CacheResetOutcome {
    let outcome = match server {
        Some(Dialect::Vllm) => clear_vllm(control, order).await,
        Some(Dialect::Inferlab | Dialect::Sglang) if !order.resets => Ok(CacheResetOutcome::Delegated),
        Some(Dialect::Inferlab) => {
            reset_prefix_cache(control, "/reset_prefix_cache").await.map(|()| CacheResetOutcome::Reset)
        }
        Some(Dialect::Sglang) => clear_sglang(control).await.map(|()| CacheResetOutcome::Reset),
        Some(Dialect::LlamaCpp) if order.keep_sharing => {
            Err("llama.cpp can only turn its cache off, which would hide the shared prefix".into())
        }
        Some(Dialect::LlamaCpp) => Ok(CacheResetOutcome::Disabled),
        Some(other) => Err(format!("a server of dialect `{}` has no way to reset its cache", name_of(other))),
        None => Err("TGI has no way to reset its cache".into()),
    };
    outcome.unwrap_or_else(|cause| CacheResetOutcome::Untouched(hide(&cause)))
}

/// vLLM has these routes only in its development mode. A new `cache_salt` needs none, but it does not cover images.
async fn clear_vllm(control: &ControlClient, order: &CacheResetRequest) -> ResetResult<CacheResetOutcome> {
    let mut is_reset = false;
    if order.resets {
        is_reset = reset_prefix_cache(control, "/reset_prefix_cache?reset_external=true").await.is_ok();
        if order.has_images {
            post(control, "/reset_mm_cache").await?;
            post(control, "/reset_encoder_cache").await?;
        }
    }
    // Only the machine that resets knows whether that worked, so the shards of a run always salt.
    Ok(match &order.salt {
        Some(salt) => CacheResetOutcome::Salted(salt.clone()),
        None if is_reset => CacheResetOutcome::Reset,
        None => CacheResetOutcome::Salted(format!("{:016x}", random::unpredictable())),
    })
}

/// vLLM before 0.26 answers with an empty 200 even when the reset failed, so the body must confirm it.
async fn reset_prefix_cache(control: &ControlClient, path: &str) -> ResetResult {
    match post(control, path).await?["success"] == true {
        true => Ok(()),
        false => Err(format!("POST {path} did not confirm the reset")),
    }
}

async fn clear_sglang(control: &ControlClient) -> ResetResult {
    let flushed = post(control, "/flush_cache").await?;
    // SGLang's gateway says how many of its workers it reached.
    if flushed["workers_flushed"].as_u64() < flushed["total_workers"].as_u64() {
        return Err(format!(
            "POST /flush_cache reached {} of {} workers",
            flushed["workers_flushed"], flushed["total_workers"]
        ));
    }
    let mut info = control.get_json("/get_server_info").await;
    if info.is_null() {
        info = control.get_json("/server_info").await;
    }
    if info["enable_lmcache"] == true {
        return Err("the server uses LMCache, which /flush_cache does not empty".into());
    }
    if info["hicache_storage_backend"].is_string() {
        post(control, "/hicache/storage-backend/clear").await?;
    }
    Ok(())
}

/// The JSON of a whole success, which is null if the answer has none.
async fn post(control: &ControlClient, path: &str) -> ResetResult<Value> {
    let mut attempt = 1;
    loop {
        let answer = control.ask(Method::POST, path).await.map_err(|cause| format!("POST {path}: {cause}"))?;
        let body = answer.json();
        // A gateway answers 206 if some of its workers refused.
        let is_partial = answer.status == StatusCode::PARTIAL_CONTENT
            || body["failed"].as_array().is_some_and(|workers| !workers.is_empty());
        let is_busy = answer.status == StatusCode::BAD_REQUEST || body["success"] == false || is_partial;
        if answer.status.is_success() && !is_busy {
            return Ok(body);
        }
        if !is_busy || attempt == ATTEMPTS {
            return Err(format!("POST {path} gave HTTP {}: {}", answer.status, wire::error_message(&answer.body)));
        }
        attempt += 1;
        tokio::time::sleep(PAUSE).await;
    }
}
