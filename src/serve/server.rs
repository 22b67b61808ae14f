//! Starts the HTTP and gRPC servers, and shuts them down after an interrupt.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use tokio::net::TcpListener;

use super::{
    allow_list::AllowList, api_key::ApiKey, grpc, http, loaded_model::LoadedModel, metrics::ServerMetrics,
    model_slot::ModelSlot, options::ServeOptions, path_sandbox::PathSandbox, state::ServerState,
};
use crate::{
    engine::EngineConfig,
    error::{Error, Result},
    progress::Progress,
};

/// Requests in flight may go on for this long after an interrupt.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Loads the model, if one is given, and then serves until interrupted. `progress` is told the addresses.
pub fn serve(
    config: Option<&EngineConfig>,
    options: &ServeOptions,
    progress: impl Progress + Send + 'static,
) -> Result<()> {
    let api_key = options.api_key_env.as_deref().map(ApiKey::from_env).transpose()?;
    if api_key.is_none() && !options.host.to_canonical().is_loopback() {
        return Err(Error::input(format!(
            "listening on {} would open the engine to the network without a key",
            options.host
        ))
        .fix("put a key in an environment variable, and name that with --api-key-env"));
    }
    let allow_list = AllowList::new(options)?;
    let sandbox = options.models_dir.as_deref().map(PathSandbox::new).transpose()?;
    let model = config.map(|config| LoadedModel::load(config, &progress)).transpose()?;
    crate::machine::raise_file_limit();
    let state = Arc::new(ServerState {
        options: options.clone(),
        api_key,
        allow_list,
        sandbox,
        progress: Box::new(progress),
        metrics: ServerMetrics::new(),
        http_in_flight: Default::default(),
        load_lock: Arc::default(),
        models: ModelSlot::new(model),
    });

    // One thread serves all connections, as the engine needs the cores. Tokenizing and loading use blocking threads.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Error::unavailable(format!("cannot start the async runtime: {error}")))?;
    runtime.block_on(listen(&state))
}

async fn listen(state: &Arc<ServerState>) -> Result<()> {
    let options = &state.options;
    let http_socket = BoundSocket::bind(options.host, options.port).await?;
    let grpc_socket = match options.grpc_port {
        Some(port) => Some(BoundSocket::bind(options.host, port).await?),
        None => None,
    };
    options.interrupt.enable_graceful_shutdown();
    if let Some(socket) = &grpc_socket {
        state.progress.notice(&format!("gRPC is listening on http://{}", socket.address));
    }
    state.progress.notice(&format!("HTTP is listening on http://{}", http_socket.address));

    let http_server = async {
        http::serve(state.clone(), http_socket.listener).await;
        Ok(())
    };
    let grpc_server = async {
        match grpc_socket {
            Some(socket) => grpc::serve(state.clone(), socket.address, socket.listener).await,
            None => Ok(()),
        }
    };
    let both_servers = async { tokio::try_join!(http_server, grpc_server) };
    let drain_deadline = async {
        options.interrupt.requested().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        outcome = both_servers => outcome.map(drop),
        () = drain_deadline => {
            let seconds = DRAIN_TIMEOUT.as_secs();
            state.progress.warning(&format!("requests that were still in flight after {seconds} s were cut off"));
            Ok(())
        }
    }
}

struct BoundSocket {
    listener: TcpListener,
    /// The listener's address, with the port that the system chose if none was given.
    address: SocketAddr,
}

impl BoundSocket {
    async fn bind(host: IpAddr, port: u16) -> Result<Self> {
        let explain = |error: io::Error| {
            Error::unavailable(format!("cannot listen on {host}, port {port}: {error}"))
                .fix("choose another port or address")
        };
        let listener = TcpListener::bind((host, port)).await.map_err(explain)?;
        let address = listener.local_addr().map_err(explain)?;
        Ok(Self { listener, address })
    }
}
