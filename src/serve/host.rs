//! What both front ends share: the current model, and the count of what they have done with it.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{
    ServeOptions, http::AllowList, key::ApiKey, loaded::Loaded, metrics::ServerCounters, path_sandbox::PathSandbox,
};
use crate::{
    engine::{Generation, Token},
    error::{Error, Result},
    progress::Progress,
};

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Host {
    pub options: ServeOptions,
    pub key: Option<ApiKey>,
    pub allow_list: AllowList,
    pub fence: Option<PathSandbox>,
    pub progress: Box<dyn Progress + Send>,
    pub counters: ServerCounters,
    /// Held while a model is being loaded.
    pub loading: Arc<tokio::sync::Mutex<()>>,
    current: Mutex<Option<Arc<Loaded>>>,
    /// Those that were replaced, and that requests may still hold.
    retired: Mutex<Vec<Weak<Loaded>>>,
}

impl Host {
    pub fn new(
        options: ServeOptions,
        key: Option<ApiKey>,
        allow_list: AllowList,
        fence: Option<PathSandbox>,
        model: Option<Arc<Loaded>>,
        progress: Box<dyn Progress + Send>,
    ) -> Self {
        let (counters, loading, retired) = Default::default();
        Self { options, key, allow_list, fence, progress, counters, loading, current: Mutex::new(model), retired }
    }

    pub fn admits(&self, headers: &http::HeaderMap) -> bool {
        self.key.as_ref().is_none_or(|key| key.admits(headers))
    }

    pub fn model(&self) -> Result<Arc<Loaded>> {
        lock(&self.current)
            .clone()
            .ok_or_else(|| Error::unavailable("no model is loaded").fix("POST one to /admin/models/load"))
    }

    /// The model, if new requests can expect an answer from it.
    pub fn healthy(&self) -> Result<Arc<Loaded>> {
        match self.model()? {
            _ if self.options.interrupt.is_requested() => Err(Error::unavailable("the server is shutting down")),
            model if model.engine.has_failed() => {
                Err(Error::unavailable("the engine's device has failed").fix("load the model again"))
            }
            model => Ok(model),
        }
    }

    /// New requests get this model, and those in flight keep theirs. It blocks.
    pub fn replace(&self, model: Option<Arc<Loaded>>) {
        let old = std::mem::replace(&mut *lock(&self.current), model);
        let Some(Err(mut held)) = old.map(Arc::try_unwrap) else { return };
        lock(&self.retired).push(Arc::downgrade(&held));
        // Freeing a model waits for its device, so it must not fall to the thread that serves every connection.
        let free = move || {
            while let Err(shared) = Arc::try_unwrap(held) {
                std::thread::sleep(Duration::from_millis(20));
                held = shared;
            }
        };
        tokio::task::spawn_blocking(free);
    }

    /// Every model that is in memory.
    pub fn resident(&self) -> Vec<Arc<Loaded>> {
        let mut retired = lock(&self.retired);
        retired.retain(|model| model.strong_count() > 0);
        retired.iter().filter_map(Weak::upgrade).chain(self.model().ok()).collect()
    }
}

/// One request's tokens, counted as they pass. Dropping it cancels the request.
pub(super) struct Served {
    /// Dropped before the model, whose thread would otherwise be waited for in mid-request.
    pub generation: Generation,
    pub model: Arc<Loaded>,
    pub prompt_tokens: usize,
    pub generated: usize,
    host: Arc<Host>,
    outcome: fn(&ServerCounters) -> &AtomicU64,
}

impl Served {
    pub fn new(host: &Arc<Host>, model: &Arc<Loaded>, prompt_tokens: usize, generation: Generation) -> Self {
        Self {
            generation,
            model: model.clone(),
            prompt_tokens,
            generated: 0,
            host: host.clone(),
            outcome: |all| &all.cancelled,
        }
    }

    /// Not to be called after the last token or an error.
    pub async fn next(&mut self) -> Result<Token> {
        let token = self.generation.receive().await.unwrap_or_else(|| Err(Error::unavailable("the request has ended")));
        let (token, counters) = (token.inspect_err(|_| self.outcome = |all| &all.failed)?, &self.host.counters);
        if self.generated == 0 {
            counters.prompt_tokens.fetch_add(self.prompt_tokens as u64, Relaxed);
            counters.cached_tokens.fetch_add(token.cached_tokens as u64, Relaxed);
        }
        self.generated += 1;
        counters.generated_tokens.fetch_add(1, Relaxed);
        if let Some(account) = token.account {
            self.outcome = |all| &all.finished;
            counters.time_to_first_token.add(account.queue_ns + account.prefill_ns);
            counters.latency.add(account.queue_ns + account.prefill_ns + account.decode_ns);
        }
        Ok(token)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        (self.outcome)(&self.host.counters).fetch_add(1, Relaxed);
    }
}
