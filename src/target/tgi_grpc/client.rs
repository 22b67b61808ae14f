//! Connects to a TGI shard and warms it up, as TGI's router does when it starts.

use std::{error::Error as _, time::Duration};

use http::HeaderMap;
use tokio::time::{Instant, sleep};
use tonic::{
    Code, Status,
    metadata::MetadataMap,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

use super::request::build_message;
use crate::{
    error::{Error, Result, root_cause},
    progress::Progress,
    secrets::redact,
    spec::{Endpoint, RequestSettings, Settings},
    target::credentials::{self, KeyHeader},
    text::escape_for_terminal,
    wire::grpc::{
        LARGEST_MESSAGE,
        generate::v1::{
            Batch, HealthRequest, ServiceDiscoveryRequest, WarmupRequest,
            text_generation_service_client::TextGenerationServiceClient,
        },
    },
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) type ShardClient = TextGenerationServiceClient<InterceptedService<Channel, HeaderInterceptor>>;

/// Adds the endpoint's headers to every call.
#[derive(Clone)]
pub(super) struct HeaderInterceptor(HeaderMap);

impl Interceptor for HeaderInterceptor {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        *request.metadata_mut() = MetadataMap::from_headers(self.0.clone());
        Ok(request)
    }
}

pub(super) struct ConnectedShard {
    pub client: ShardClient,
    /// The number of tokens that the shard can hold at once, if it says.
    pub capacity_tokens: Option<u32>,
}

pub(super) async fn connect(spec: &Settings, endpoint: &Endpoint, progress: &dyn Progress) -> Result<ConnectedShard> {
    let interceptor = HeaderInterceptor(credentials::headers(endpoint, &[KeyHeader::Bearer])?);
    let timeout = spec.timeouts.connect.0;
    let url = endpoint.urls()[0].trim();
    let address = tonic::transport::Endpoint::from_shared(url.replacen("grpc://", "http://", 1)).map_err(|error| {
        Error::input(format!("target.url: {}", root_cause(&error))).fix("write one such as http://127.0.0.1:8001")
    })?;
    let channel = address.connect_timeout(timeout).connect_lazy();
    let mut client =
        TextGenerationServiceClient::with_interceptor(channel, interceptor).max_decoding_message_size(LARGEST_MESSAGE);

    wait_until_healthy(&mut client, endpoint, timeout, progress).await?;

    let discovery = with_timeout(timeout, client.service_discovery(ServiceDiscoveryRequest {})).await;
    let shards = discovery.map_or(1, |reply| reply.get_ref().urls.len());
    if shards > 1 {
        let cause = format!("the model at {url} is split over {shards} shards, and `tgi_grpc` drives one");
        return Err(Error::input(cause).fix("use `kind: tgi` on its router"));
    }

    let requests = vec![build_message(&RequestSettings::default(), "Hello", 1, 0)];
    let warmup = WarmupRequest { batch: Some(Batch { id: 0, requests, size: 1, max_tokens: 8 }) };
    let capacity_tokens = match with_timeout(spec.timeouts.first_token.0, client.warmup(warmup)).await {
        Ok(reply) => reply.get_ref().max_supported_total_tokens,
        // Older shards lack the call, and a busy one is already warm.
        Err(status) if matches!(status.code(), Code::Unimplemented | Code::ResourceExhausted) => None,
        Err(status) => return Err(call_error("Warmup", url, &status)),
    };
    Ok(ConnectedShard { client, capacity_tokens })
}

async fn wait_until_healthy(
    client: &mut ShardClient,
    endpoint: &Endpoint,
    timeout: Duration,
    progress: &dyn Progress,
) -> Result<()> {
    let url = endpoint.urls()[0].trim();
    let deadline = Instant::now() + endpoint.wait_ready.map_or(Duration::ZERO, |span| span.0);
    let mut has_waited = false;
    while let Err(status) = with_timeout(timeout, client.health(HealthRequest {})).await {
        if Instant::now() >= deadline || status.code() == Code::Unauthenticated {
            return Err(call_error("Health", url, &status));
        }
        if !has_waited {
            progress.notice(&format!("waiting for {url} to become ready"));
            has_waited = true;
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

fn call_error(call: &str, url: &str, status: &Status) -> Error {
    let fix = match status.code() {
        Code::Unauthenticated => "set `target.api_key_env` to a variable that holds a valid key",
        _ => "check that a shard is running at `target.url`; `target.wait_ready` sets how long to wait for it",
    };
    Error::unavailable(format!("{call} on {url}: {}", escape_for_terminal(&redact(&describe_status(status))))).fix(fix)
}

/// Returns the code and the cause of a failed call.
pub(super) fn describe_status(status: &Status) -> String {
    let cause = status.source().map_or_else(|| status.message().into(), root_cause);
    format!("{:?}: {cause}", status.code())
}

pub(super) async fn with_timeout<T>(
    timeout: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    tokio::time::timeout(timeout, call).await.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in time")))
}
