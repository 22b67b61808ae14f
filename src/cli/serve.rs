//! `inferlab serve`, which hosts the embedded engine over HTTP and gRPC until it is interrupted.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use inferlab::{Progress, ServeOptions};

use super::{
    engine_flags::EngineFlags,
    exit::{CommandResult, Exit},
    progress::StderrProgress,
    signals,
};

const MIN_IDLE_TIMEOUT: Duration = Duration::from_millis(1);
const MAX_IDLE_TIMEOUT: Duration = Duration::from_hours(365 * 24);

/// Serve the embedded engine on OpenAI's routes, and on TGI's gRPC shard protocol.
#[derive(clap::Args)]
#[command(mut_arg("model_path", |model| model.required_unless_present("models_dir")))]
pub struct ServeArgs {
    /// The address to listen on. Any but a loopback one needs --api-key-env.
    #[arg(long, value_name = "ADDRESS", default_value_t = ServeOptions::default().host, value_parser = parse_address)]
    host: IpAddr,
    /// The HTTP port. 0 takes any that is free.
    #[arg(long, value_name = "N", default_value_t = ServeOptions::default().port)]
    port: u16,
    /// Serve gRPC too, on this port.
    #[arg(long, value_name = "N")]
    grpc_port: Option<u16>,
    /// Let /admin/models/load take models from this folder. With it, the server may start without one.
    #[arg(long, value_name = "DIR")]
    models_dir: Option<PathBuf>,
    /// The environment variable with the key that clients must send as a bearer token.
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// Take requests from web pages of this origin, such as http://localhost:3000, or * for any. May be repeated.
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// Answer to this host name as well as to loopback, or * for any. May be repeated.
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// HTTP requests that may wait beyond --max-batch. More get status 429.
    #[arg(long, value_name = "N", default_value_t = ServeOptions::default().max_queue)]
    max_queue: usize,
    /// How long a client may take over a request, or leave a stream unread or a gRPC batch unused.
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_timeout)]
    idle_timeout: Duration,
    #[command(flatten)]
    engine: EngineFlags,
}

fn parse_address(text: &str) -> Result<IpAddr, &'static str> {
    text.replace("localhost", "127.0.0.1").parse().or(Err("write an IP address, such as 127.0.0.1 or 0.0.0.0"))
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(timeout) if (MIN_IDLE_TIMEOUT..=MAX_IDLE_TIMEOUT).contains(&timeout) => Ok(timeout),
        _ => Err("write a time from 1ms to 365d, such as 30s"),
    }
}

pub fn execute(args: ServeArgs) -> CommandResult {
    let config = args.engine.load_config_if_given()?;
    let mut options = ServeOptions::default();
    options.host = args.host;
    options.port = args.port;
    options.grpc_port = args.grpc_port;
    options.models_dir = args.models_dir;
    options.api_key_env = args.api_key_env;
    options.allow_origins = args.allow_origin;
    options.allow_hosts = args.allow_host;
    options.max_queue = args.max_queue;
    options.idle_timeout = args.idle_timeout;

    let notice = "stopping: finishing the requests in flight";
    if let Err(error) = signals::install_handlers(options.interrupt.clone(), notice) {
        StderrProgress.warning(&format!("a signal will end the server without a drain: {error}"));
    }
    inferlab::serve(config.as_ref(), &options, StderrProgress)?;
    Ok(Exit::Passed)
}
