//! Starts the async runtime that a target or a tokenize client runs on.

use tokio::runtime::{Builder, Runtime};

use crate::error::{Error, Result};

pub(super) fn new_runtime(threads: usize) -> Result<Runtime> {
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(threads).enable_all().build();
    runtime.map_err(|error| Error::unavailable(format!("cannot start the async runtime: {error}")))
}
