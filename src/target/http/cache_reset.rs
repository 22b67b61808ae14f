//! Clears a server's prefix cache. A reset counts only if the server confirms it for every tier and worker.

use std::time::Duration;

use futures_util::future::join_all;
use http::{Method, StatusCode};
use serde_json::Value;

use super::{control::ControlClient, replica::Replica};
use crate::{
    random,
    secrets::redact,
    target::cache_reset::{CacheResetOutcome, CacheResetRequest},
    wire::dialect::CacheResetMethod,
};

/// A server refuses a reset until its last requests have left, so a refused reset is tried this many times.
const MAX_ATTEMPTS: u32 = 20;
const RETRY_DELAY: Duration = Duration::from_millis(150);
const VLLM_RESET_PATH: &str = "/reset_prefix_cache?reset_external=true";

/// The error says why the cache may not be empty.
type ResetResult<T = ()> = Result<T, String>;

/// Clears every replica. The requests are the same for all, so the weakest outcome decides what they must carry.
pub(super) async fn clear_all(replicas: &[Replica], request: &CacheResetRequest) -> CacheResetOutcome {
    let outcomes = join_all(replicas.iter().map(|replica| clear(replica, request))).await;
    let mut weakest = outcomes[0].clone();
    for (replica, outcome) in replicas.iter().zip(outcomes) {
        match outcome {
            CacheResetOutcome::Untouched(reason) if replicas.len() > 1 => {
                return CacheResetOutcome::Untouched(format!("on {}, {reason}", replica.label));
            }
            // A salt under which one replica has nothing cached is new to the others too.
            CacheResetOutcome::Salted(_) => weakest = outcome,
            _ => {}
        }
    }
    weakest
}

async fn clear(replica: &Replica, request: &CacheResetRequest) -> CacheResetOutcome {
    let Replica { control, protocol, .. } = replica;
    let outcome = match protocol.capabilities().cache_reset {
        CacheResetMethod::Unavailable => Err(format!("{} has no way to reset its cache", protocol.describe_server())),
        CacheResetMethod::ResetRoute | CacheResetMethod::ResetRouteWithoutSalt | CacheResetMethod::FlushRoute
            if !request.may_reset =>
        {
            Ok(CacheResetOutcome::Delegated)
        }
        CacheResetMethod::ResetRoute => {
            reset_prefix_cache(control, "/reset_prefix_cache").await.map(|()| CacheResetOutcome::Reset)
        }
        CacheResetMethod::FlushRoute => flush_sglang(control).await.map(|()| CacheResetOutcome::Reset),
        CacheResetMethod::ResetRouteOrSalt => reset_or_salt_vllm(control, request).await,
        CacheResetMethod::ResetRouteWithoutSalt => {
            reset_vllm(control, request).await.map(|()| CacheResetOutcome::Reset)
        }
        CacheResetMethod::DisablePerRequest if request.keep_sharing => {
            Err("llama.cpp can only turn its cache off, which would hide the shared prefix".into())
        }
        CacheResetMethod::DisablePerRequest => Ok(CacheResetOutcome::Disabled),
    };
    outcome.unwrap_or_else(|cause| CacheResetOutcome::Untouched(redact(&cause)))
}

/// vLLM has its reset routes only in development mode. A new `cache_salt` needs no route, but does not cover images.
async fn reset_or_salt_vllm(control: &ControlClient, request: &CacheResetRequest) -> ResetResult<CacheResetOutcome> {
    let mut is_reset = false;
    if request.may_reset {
        is_reset = reset_prefix_cache(control, VLLM_RESET_PATH).await.is_ok();
        reset_vllm_image_caches(control, request).await?;
    }
    // Only the shard that resets knows whether that worked, so a sharded run always comes with a salt.
    Ok(match &request.salt {
        Some(salt) => CacheResetOutcome::Salted(salt.clone()),
        None if is_reset => CacheResetOutcome::Reset,
        None => CacheResetOutcome::Salted(format!("{:016x}", random::unseeded_u64())),
    })
}

async fn reset_vllm(control: &ControlClient, request: &CacheResetRequest) -> ResetResult {
    reset_prefix_cache(control, VLLM_RESET_PATH).await?;
    reset_vllm_image_caches(control, request).await
}

async fn reset_vllm_image_caches(control: &ControlClient, request: &CacheResetRequest) -> ResetResult {
    if request.has_images {
        post_with_retries(control, "/reset_mm_cache").await?;
        post_with_retries(control, "/reset_encoder_cache").await?;
    }
    Ok(())
}

/// vLLM before 0.26 answers with an empty 200 even when the reset failed, so the body must confirm the reset.
async fn reset_prefix_cache(control: &ControlClient, path: &str) -> ResetResult {
    let body = post_with_retries(control, path).await?;
    if body["success"] != true {
        return Err(format!("POST {path} did not confirm the reset"));
    }
    Ok(())
}

async fn flush_sglang(control: &ControlClient) -> ResetResult {
    let body = post_with_retries(control, "/flush_cache").await?;
    // SGLang's gateway says how many of its workers it reached.
    let flushed = &body["workers_flushed"];
    let total = &body["total_workers"];
    if flushed.as_u64() < total.as_u64() {
        return Err(format!("POST /flush_cache reached {flushed} of {total} workers"));
    }
    let mut info = control.get_json("/get_server_info").await;
    if info.is_null() {
        info = control.get_json("/server_info").await;
    }
    if info["enable_lmcache"] == true {
        return Err("the server uses LMCache, which /flush_cache does not empty".into());
    }
    if info["hicache_storage_backend"].is_string() {
        post_with_retries(control, "/hicache/storage-backend/clear").await?;
    }
    Ok(())
}

/// Posts until the server reports a complete success, and returns the JSON of that response, or null if it has none.
async fn post_with_retries(control: &ControlClient, path: &str) -> ResetResult<Value> {
    let mut attempt = 1;
    loop {
        let response = control.request(Method::POST, path).await.map_err(|cause| format!("POST {path}: {cause}"))?;
        let body = response.json();
        // A gateway answers 206 if some of its workers refused.
        let is_partial = response.status == StatusCode::PARTIAL_CONTENT
            || body["failed"].as_array().is_some_and(|workers| !workers.is_empty());
        let is_busy = response.status == StatusCode::BAD_REQUEST || body["success"] == false || is_partial;
        if response.status.is_success() && !is_busy {
            return Ok(body);
        }
        if !is_busy || attempt == MAX_ATTEMPTS {
            return Err(format!("POST {path} gave {}", response.describe()));
        }
        attempt += 1;
        tokio::time::sleep(RETRY_DELAY).await;
    }
}
