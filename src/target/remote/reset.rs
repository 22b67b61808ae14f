//! Clears a server's prefix cache, and believes only an answer that says so.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use http::{Method, StatusCode};

use super::control::Control;
use crate::{
    spec::Server,
    target::{ClearOrder, Clearing},
    text::name_of,
    wire,
};

/// A server refuses a reset until its last requests have left, which takes a moment.
const ATTEMPTS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(150);

pub(super) async fn clear(control: &Control, server: Option<Server>, order: &ClearOrder) -> Clearing {
    match server {
        // Only the machine that resets would know whether that worked, so all of them salt too.
        Some(Server::Vllm) if order.salt.is_some() || !order.resets => {
            if order.resets {
                let _ = post(control, "/reset_prefix_cache").await;
            }
            Clearing::Salted(order.salt.clone().unwrap_or_default())
        }
        Some(Server::Inferlab | Server::Sglang) if !order.resets => Clearing::Delegated,
        // The route exists only in vLLM's development mode. A new salt needs none.
        Some(Server::Vllm) => match post(control, "/reset_prefix_cache").await {
            Ok(()) => Clearing::Reset,
            Err(_) => Clearing::Salted(format!("{:016x}", RandomState::new().hash_one(std::time::SystemTime::now()))),
        },
        Some(Server::Inferlab) => {
            post(control, "/reset_prefix_cache").await.map_or_else(Clearing::Untouched, |()| Clearing::Reset)
        }
        Some(Server::Sglang) => {
            post(control, "/flush_cache").await.map_or_else(Clearing::Untouched, |()| Clearing::Reset)
        }
        Some(Server::LlamaCpp) if order.keep_sharing => {
            Clearing::Untouched("llama.cpp can only turn its cache off, which would hide the shared prefix".into())
        }
        Some(Server::LlamaCpp) => Clearing::Disabled,
        Some(other) => {
            Clearing::Untouched(format!("a server of dialect `{}` has no way to reset its cache", name_of(other)))
        }
        None => Clearing::Untouched("TGI has no way to reset its cache".into()),
    }
}

async fn post(control: &Control, path: &str) -> Result<(), String> {
    let mut attempt = 1;
    loop {
        let answer = control.ask(Method::POST, path).await.map_err(|cause| format!("POST {path}: {cause}"))?;
        let is_busy = answer.status == StatusCode::BAD_REQUEST || answer.json()["success"] == false;
        if answer.status.is_success() && !is_busy {
            return Ok(());
        }
        if !is_busy || attempt == ATTEMPTS {
            return Err(crate::secrets::hide(&format!(
                "POST {path} gave HTTP {}: {}",
                answer.status,
                wire::error_message(&answer.body)
            )));
        }
        attempt += 1;
        tokio::time::sleep(PAUSE).await;
    }
}
