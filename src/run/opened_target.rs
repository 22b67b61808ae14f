//! The part of a target that is opened before the population exists, because the tokenizer depends on it.

use tokio::runtime::Runtime;

use super::runtime::new_runtime;
use crate::{
    engine::Model,
    error::Result,
    machine,
    progress::Progress,
    spec::{Endpoint, Settings},
    target::HttpServer,
};

/// More threads than this for HTTP replies would only pass work between themselves.
const MAX_HTTP_THREADS: usize = 8;

/// What had to be opened of the first variant's target to find the tokenizer.
pub(super) enum OpenedTarget {
    Nothing,
    Model(Box<Model>),
    Server(Box<ProbedServer>),
}

/// An HTTP server, with the runtime that its connections belong to.
pub(super) struct ProbedServer {
    pub server: HttpServer,
    pub runtime: Runtime,
}

impl ProbedServer {
    pub fn probe(settings: &Settings, endpoint: &Endpoint, progress: &dyn Progress) -> Result<Self> {
        let runtime = new_runtime(machine::core_count().min(MAX_HTTP_THREADS))?;
        let server = runtime.block_on(HttpServer::probe(settings, endpoint, progress))?;
        Ok(Self { server, runtime })
    }
}
