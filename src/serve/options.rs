//! Defines the server's options and their defaults.

use std::{
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    time::Duration,
};

use crate::interrupt::Interrupt;

/// The options of [`serve`](crate::serve()).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServeOptions {
    /// The address to listen on. Any but a loopback address needs an API key.
    pub host: IpAddr,
    /// The HTTP port. Zero takes any free port.
    pub port: u16,
    /// The gRPC port. Without it, gRPC is off.
    pub grpc_port: Option<u16>,
    /// The folder from which models may be loaded over HTTP. Without it, none can be.
    pub models_dir: Option<PathBuf>,
    /// The environment variable that holds the API key, which clients must send as a bearer token.
    pub api_key_env: Option<String>,
    /// The origins whose web pages may send requests, such as `http://localhost:3000`, or `*` for any.
    pub allow_origins: Vec<String>,
    /// The host names that the server answers to besides loopback, or `*` for any. With an API key and no names, the
    /// server answers to any.
    pub allow_hosts: Vec<String>,
    /// How many HTTP requests may wait beyond the engine's `max_batch`.
    pub max_queue: usize,
    /// How long a client may take to send a request, or leave a stream unread or a cached batch unused.
    pub idle_timeout: Duration,
    /// On this interrupt, the server stops taking requests, and ends once those in flight are done.
    pub interrupt: Interrupt,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self {
            host: Ipv4Addr::LOCALHOST.into(),
            port: 8000,
            grpc_port: None,
            models_dir: None,
            api_key_env: None,
            allow_origins: Vec::new(),
            allow_hosts: Vec::new(),
            max_queue: 1024,
            idle_timeout: Duration::from_secs(60),
            interrupt: Interrupt::default(),
        }
    }
}
