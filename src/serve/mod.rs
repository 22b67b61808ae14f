//! Serves the engine over OpenAI's HTTP routes and TGI's gRPC shard protocol. Both use the engine's own loop.

mod allow_list;
mod api_key;
mod grpc;
mod http;
mod loaded_model;
mod metered_generation;
mod metrics;
mod model_slot;
mod options;
mod path_sandbox;
mod server;
mod state;
mod stop_limits;

pub use self::{options::ServeOptions, server::serve};
