//! Holds the model that new requests get, and frees a replaced model once its last request has ended.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use super::loaded_model::LoadedModel;
use crate::{
    error::{Error, Result},
    mutex::lock,
};

/// A replaced model is checked this often for requests that still hold it.
const UNUSED_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct ModelSlot {
    current: Mutex<Option<Arc<LoadedModel>>>,
    /// The models that were replaced, and that requests may still hold.
    replaced: Mutex<Vec<Weak<LoadedModel>>>,
}

impl ModelSlot {
    pub fn new(model: Option<Arc<LoadedModel>>) -> Self {
        Self { current: Mutex::new(model), replaced: Mutex::default() }
    }

    pub fn current(&self) -> Result<Arc<LoadedModel>> {
        lock(&self.current)
            .clone()
            .ok_or_else(|| Error::unavailable("no model is loaded").fix("POST one to /admin/models/load"))
    }

    /// Gives new requests this model, while those in flight keep theirs. This blocks if it frees the old model.
    pub fn replace(&self, model: Option<Arc<LoadedModel>>) {
        let previous = std::mem::replace(&mut *lock(&self.current), model);
        let Some(previous) = previous else { return };
        if let Err(in_use) = Arc::try_unwrap(previous) {
            lock(&self.replaced).push(Arc::downgrade(&in_use));
            // Freeing a model waits for its device, so it must not happen on the thread that serves every connection.
            tokio::task::spawn_blocking(move || free_when_unused(in_use));
        }
    }

    /// Returns every model that is in memory.
    pub fn resident(&self) -> Vec<Arc<LoadedModel>> {
        let mut replaced = lock(&self.replaced);
        replaced.retain(|model| model.strong_count() > 0);
        replaced.iter().filter_map(Weak::upgrade).chain(self.current().ok()).collect()
    }
}

/// Waits until no request holds a model, so that it is dropped on this thread.
fn free_when_unused(mut model: Arc<LoadedModel>) {
    while let Err(in_use) = Arc::try_unwrap(model) {
        std::thread::sleep(UNUSED_POLL_INTERVAL);
        model = in_use;
    }
}
