//! A server over HTTP. The wire APIs that it may speak are in [`protocol`].
//!
//! reqwest makes the control requests, which are not measured. A measured request is written to a socket whose reads
//! the kernel timestamps, and its reply is parsed in the read buffer. It is never retried, redirected or compressed.

mod cache_reset;
mod calibration;
mod connection;
mod control;
mod description;
mod entry_models;
mod exchange;
mod find_metrics;
mod history;
mod metrics_page;
mod pool;
mod profiler;
pub(super) mod protocol;
mod reader;
mod readiness;
mod receive;
mod replica;
mod request;
mod response_format;
mod router;
mod server;
mod socket;
mod target;
#[cfg(test)]
mod tests;
mod tokenize;

pub(super) use self::readiness::ReadinessCheck;
pub(crate) use self::{calibration::Calibration, server::HttpServer, target::HttpTarget, tokenize::TokenizeClient};
