//! Starts and stops the profiler that vLLM and SGLang have, on every replica.

use std::time::Duration;

use futures_util::future::join_all;
use http::{Method, StatusCode};

use super::replica::Replica;
use crate::{
    error::{Error, Result},
    secrets::redact,
    text::escape_for_terminal,
};

const START_PATH: &str = "/start_profile";
const STOP_PATH: &str = "/stop_profile";
const ENABLE_FIX: &str =
    "turn the server's profiler on, as vLLM's `--profiler-config` does, or remove `target.profile`";

/// Refuses a replica that has no profiler, without starting one.
pub(super) async fn check_available(replica: &Replica) -> Result<()> {
    if !replica.info.dialect.is_some_and(|dialect| dialect.profile().has_profiler) {
        let cause = format!("`target.profile`: {} has no profiler", replica.protocol.describe_server());
        return Err(Error::input(cause).fix("remove it, or set `target.server` if the server is vLLM or SGLang"));
    }
    // SGLang starts its profiler on a GET too. A route that exists answers this method with 405.
    let response = replica.control.request(Method::OPTIONS, START_PATH).await;
    if response.is_ok_and(|response| response.status == StatusCode::NOT_FOUND) {
        let cause = format!("`target.profile`: {} has no {START_PATH} (HTTP 404)", replica.label);
        return Err(Error::unavailable(cause).fix(ENABLE_FIX));
    }
    Ok(())
}

/// Starts all the profilers. If one does not start, none is left running.
pub(super) async fn start(replicas: &[Replica], timeout: Duration) -> Result<()> {
    let started = post_to_all(replicas, START_PATH, timeout).await;
    if started.is_err() {
        // A profiler whose answer was lost may be running too.
        let _ = post_to_all(replicas, STOP_PATH, timeout).await;
    }
    started.map_err(|error| error.fix(ENABLE_FIX))
}

/// Stops all the profilers, and waits while the servers write their traces.
pub(super) async fn stop(replicas: &[Replica], timeout: Duration) -> Result<()> {
    let stopped = post_to_all(replicas, STOP_PATH, timeout).await;
    stopped.map_err(|error| error.fix("read the server's log, and restart it, as its profiler may still be running"))
}

async fn post_to_all(replicas: &[Replica], path: &str, timeout: Duration) -> Result<()> {
    join_all(replicas.iter().map(|replica| post(replica, path, timeout))).await.into_iter().collect()
}

async fn post(replica: &Replica, path: &str, timeout: Duration) -> Result<()> {
    let cause = match replica.control.post_slow(path, timeout).await {
        Ok(response) if response.status.is_success() => return Ok(()),
        Ok(response) => response.describe(),
        Err(cause) => cause,
    };
    let cause = escape_for_terminal(&redact(&cause));
    Err(Error::unavailable(format!("`target.profile`: POST {path} on {}: {cause}", replica.label)))
}
