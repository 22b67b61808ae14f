//! The part of a target that is opened before the population exists, because the tokenizer depends on it.

use tokio::runtime::Runtime;

use super::{launcher::Launcher, runtime::new_runtime};
use crate::{
    engine::Model,
    error::Result,
    machine,
    progress::Progress,
    spec::{Endpoint, Variant},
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
    /// Launches the variant's server if it is to be launched, and probes it. `endpoint` is the variant's.
    pub fn probe(
        variant: &Variant,
        endpoint: &Endpoint,
        launcher: &mut Launcher,
        progress: &dyn Progress,
    ) -> Result<Self> {
        launcher.ensure_running(variant, progress)?;
        let runtime = new_runtime(machine::core_count().min(MAX_HTTP_THREADS))?;
        let server = runtime.block_on(HttpServer::probe(&variant.settings, &launcher.with_port(endpoint), progress))?;
        Ok(Self { server, runtime })
    }
}
