//! The things that a run can send requests to: an HTTP server, a TGI shard over gRPC, or the embedded engine.
//!
//! Each of them implements [`Target`], which turns a prepared request into a stream of timestamped events.

mod cache_reset;
mod check;
mod credentials;
mod embedded;
mod http;
mod interface;
mod launch;
mod metrics;
mod tgi_grpc;

#[cfg(any(test, fuzzing))]
pub(crate) use self::http::protocol::{
    Decoder,
    anthropic::MessagesDecoder,
    batch::{embeddings_decoder, rerank_decoder},
    openai::OpenAiDecoder,
    responses::ResponsesDecoder,
    tgi::TgiDecoder,
};
#[cfg(test)]
pub(crate) use self::interface::Sink;
pub(crate) use self::{
    cache_reset::{CacheResetOutcome, CacheResetRequest},
    credentials::register_credentials,
    embedded::EmbeddedTarget,
    http::{Calibration, HttpServer, HttpTarget, TokenizeClient},
    interface::{ProfilerAction, SessionTurn, Target},
    launch::{LaunchedServer, ServerLoss, free_port},
    metrics::{CounterGrowth, MetricsSource},
    tgi_grpc::TgiGrpcTarget,
};
