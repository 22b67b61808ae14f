//! Puts the engine behind OpenAI's routes and TGI's shard protocol. Both use the engine's own loop.

mod grpc;
mod host;
mod http;
mod key;
mod loaded;
mod metrics;
mod path_sandbox;

use std::{
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use tokio::net::TcpListener;

use self::{host::Host, key::ApiKey, loaded::Loaded, path_sandbox::PathSandbox};
use crate::{
    engine::EngineConfig,
    error::{Error, Result},
    interrupt::Interrupt,
    progress::Progress,
};

/// How long requests in flight may go on after an interrupt.
const DRAIN: Duration = Duration::from_secs(30);

/// How to serve.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServeOptions {
    /// The address to listen on. Any but a loopback one needs a key.
    pub host: IpAddr,
    /// The HTTP port. Zero takes any that is free.
    pub port: u16,
    /// The gRPC port, if gRPC is wanted.
    pub grpc_port: Option<u16>,
    /// The folder from which models may be loaded over HTTP. Without it, none can.
    pub models_dir: Option<PathBuf>,
    /// The environment variable with the key that clients must send as a bearer token.
    pub api_key_env: Option<String>,
    /// The origins whose web pages may send requests, such as `http://localhost:3000`, or `*` for any.
    pub allow_origins: Vec<String>,
    /// The host names that the server answers to, beside loopback, or `*` for any. With a key and no names, any is taken.
    pub allow_hosts: Vec<String>,
    /// HTTP requests that may wait beyond the engine's `max_batch`.
    pub max_queue: usize,
    /// How long a client may take over a request, or leave a stream unread or a cached batch unused.
    pub idle_timeout: Duration,
    /// Stops taking requests, and ends the server once those in flight are done.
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

/// Loads the model, if one is given, and then serves until interrupted. `progress` is told the addresses.
pub fn serve(
    config: Option<&EngineConfig>,
    options: &ServeOptions,
    progress: impl Progress + Send + 'static,
) -> Result<()> {
    let key = options.api_key_env.as_deref().map(ApiKey::from_variable).transpose()?;
    if key.is_none() && !options.host.to_canonical().is_loopback() {
        return Err(Error::input(format!(
            "listening on {} would open the engine to the network without a key",
            options.host
        ))
        .fix("put a key in an environment variable, and name that with --api-key-env"));
    }
    let allow_list = http::AllowList::new(options)?;
    let fence = options.models_dir.as_deref().map(PathSandbox::new).transpose()?;
    let model = config.map(|config| Loaded::new(config, &progress)).transpose()?;
    crate::machine::raise_file_limit();
    let host = Arc::new(Host::new(options.clone(), key, allow_list, fence, model, Box::new(progress)));
    // The engine needs the cores. Tokenizing and loading go to the runtime's blocking threads.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::unavailable(format!("cannot start the async runtime: {error}")))?;
    runtime.block_on(listen(&host))
}

async fn listen(host: &Arc<Host>) -> Result<()> {
    let (ServeOptions { host: address, port, grpc_port, interrupt, .. }, progress) = (&host.options, &host.progress);
    let bind = async |port: u16| {
        let bound =
            TcpListener::bind((*address, port)).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        bound.map_err(|error| {
            Error::unavailable(format!("cannot listen on {address}, port {port}: {error}"))
                .fix("choose another port or address")
        })
    };
    let (web, shard) = (bind(*port).await?, if let Some(port) = grpc_port { Some(bind(*port).await?) } else { None });
    interrupt.arm();
    shard.iter().for_each(|(address, _)| progress.notice(&format!("gRPC is listening on http://{address}")));
    progress.notice(&format!("HTTP is listening on http://{}", web.0));
    let grpc = async {
        if let Some((address, listener)) = shard { grpc::serve(host.clone(), address, listener).await } else { Ok(()) }
    };
    let overdue = async {
        interrupt.requested().await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        ended = async { tokio::try_join!(http::serve(host.clone(), web.1), grpc) } => ended.map(drop),
        () = overdue => {
            progress.warning(&format!("requests that were still in flight after {} s were cut off", DRAIN.as_secs()));
            Ok(())
        }
    }
}

/// The engine looks for each stop sequence after every token, so one client must not bring it many.
fn check_stops(stops: &[String]) -> Result<()> {
    const MOST: usize = 64;
    const LONGEST: usize = 1024;
    match stops.len() <= MOST && stops.iter().all(|stop| stop.len() <= LONGEST) {
        true => Ok(()),
        false => Err(Error::input("`stop` has too many sequences, or too long a one")
            .fix(format!("send at most {MOST}, of up to {LONGEST} bytes"))),
    }
}
