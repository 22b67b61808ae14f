//! Holds what the HTTP and gRPC servers share.

use std::sync::{Arc, atomic::AtomicUsize};

use http::HeaderMap;

use super::{
    allow_list::AllowList, api_key::ApiKey, loaded_model::LoadedModel, metrics::ServerMetrics, model_slot::ModelSlot,
    options::ServeOptions, path_sandbox::PathSandbox,
};
use crate::{
    error::{Error, Result},
    progress::Progress,
};

pub(super) struct ServerState {
    pub options: ServeOptions,
    pub api_key: Option<ApiKey>,
    pub allow_list: AllowList,
    /// The folder from which models may be loaded. Without it, loading and unloading are off.
    pub sandbox: Option<PathSandbox>,
    pub progress: Box<dyn Progress + Send>,
    pub metrics: ServerMetrics,
    /// How many HTTP completions are in flight.
    pub http_in_flight: AtomicUsize,
    /// This lock is held while a model is being loaded or unloaded.
    pub load_lock: Arc<tokio::sync::Mutex<()>>,
    pub models: ModelSlot,
}

impl ServerState {
    /// Returns whether a request carries the API key, or the server needs none.
    pub fn is_authorized(&self, headers: &HeaderMap) -> bool {
        self.api_key.as_ref().is_none_or(|key| key.is_in(headers))
    }

    /// Returns the current model, if a new request can expect an answer from it.
    pub fn healthy_model(&self) -> Result<Arc<LoadedModel>> {
        let model = self.models.current()?;
        if self.options.interrupt.is_requested() {
            return Err(Error::unavailable("the server is shutting down"));
        }
        if model.engine.has_failed() {
            return Err(Error::unavailable("the engine's device has failed").fix("load the model again"));
        }
        Ok(model)
    }
}
