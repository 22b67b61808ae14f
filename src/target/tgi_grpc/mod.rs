//! A TGI model shard as a target. inferlab is its router, so the wait for room in the shard is part of TTFT.

mod router;

use std::time::Duration;

use http::HeaderMap;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tonic::{
    Code, Status,
    metadata::MetadataMap,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

use self::router::{Router, Ticket};
use super::{CacheResetOutcome, CacheResetRequest, Sink, Target, check_all, credentials};
use crate::{
    error::{Error, Result, root_cause},
    progress::Progress,
    random::RandomStream,
    request::{Event, Prompt},
    secrets::hide,
    spec::{Endpoint, RequestSettings, Settings},
    text::{Tokenizer, printable},
    wire::grpc::{
        LARGEST_MESSAGE, PREFIXES_CLEARED,
        generate::v1::{text_generation_service_client::TextGenerationServiceClient, *},
    },
    workload::Entry,
};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// TGI's shards cut every prompt to `truncate`, and have no value that means never.
const NO_TRUNCATION: u32 = i32::MAX as u32;

type Client = TextGenerationServiceClient<InterceptedService<Channel, WithHeaders>>;

#[derive(Clone)]
struct WithHeaders(HeaderMap);

impl Interceptor for WithHeaders {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        *request.metadata_mut() = MetadataMap::from_headers(self.0.clone());
        Ok(request)
    }
}

pub(crate) struct TgiGrpcTarget {
    client: Client,
    tickets: mpsc::UnboundedSender<Ticket>,
    settings: RequestSettings,
    seed: u64,
    patience: Duration,
    /// The tokens that it can hold at once, if it says.
    pool: Option<u32>,
    /// The text of the token that the shard puts in front of every prompt.
    start_token: Option<String>,
}

/// A failed call, in words.
fn explain(status: &Status) -> String {
    format!(
        "{:?}: {}",
        status.code(),
        std::error::Error::source(status).map_or_else(|| status.message().into(), root_cause)
    )
}

impl TgiGrpcTarget {
    /// Waits for the shard and warms it up, as a router does when it starts.
    pub async fn connect(spec: &Settings, endpoint: &Endpoint, progress: &dyn Progress) -> Result<Self> {
        let headers = credentials::headers(endpoint)?;
        let patience = spec.timeouts.connect.0;
        let url = endpoint.url.trim();
        let channel =
            tonic::transport::Endpoint::from_shared(url.replacen("grpc://", "http://", 1)).map_err(|error| {
                Error::input(format!("target.url: {}", root_cause(&error)))
                    .fix("write one such as http://127.0.0.1:8001")
            })?;
        let channel = channel.connect_timeout(patience).connect_lazy();
        let mut client = TextGenerationServiceClient::with_interceptor(channel, WithHeaders(headers))
            .max_decoding_message_size(LARGEST_MESSAGE);
        let failed = |call: &str, status: &Status| {
            let fix = match status.code() {
                Code::Unauthenticated => "set `target.api_key_env` to a variable that holds a valid key",
                _ => "check that a shard is running at `target.url`; `target.wait_ready` sets how long to wait for it",
            };
            Error::unavailable(format!("{call} on {url}: {}", printable(&hide(&explain(status))))).fix(fix)
        };

        let (deadline, mut has_said) =
            (Instant::now() + endpoint.wait_ready.map_or(Duration::ZERO, |span| span.0), false);
        while let Err(status) = within(patience, client.health(HealthRequest {})).await {
            if Instant::now() >= deadline || status.code() == Code::Unauthenticated {
                return Err(failed("Health", &status));
            }
            if !std::mem::replace(&mut has_said, true) {
                progress.notice(&format!("waiting for {url} to become ready"));
            }
            sleep(POLL_EVERY).await;
        }
        let shards = within(patience, client.service_discovery(ServiceDiscoveryRequest {}))
            .await
            .map_or(1, |reply| reply.get_ref().urls.len());
        if shards > 1 {
            return Err(Error::input(format!(
                "the model at {url} is split over {shards} shards, and `tgi_grpc` drives one"
            ))
            .fix("use `kind: tgi` on its router"));
        }
        let trial = request(&RequestSettings::default(), "Hello", 1, 0);
        let warmup = WarmupRequest { batch: Some(Batch { id: 0, requests: vec![trial], size: 1, max_tokens: 8 }) };
        let pool = match within(spec.timeouts.first_token.0, client.warmup(warmup)).await {
            Ok(reply) => reply.get_ref().max_supported_total_tokens,
            // Older shards lack the call, and a busy one is warm.
            Err(status) if matches!(status.code(), Code::Unimplemented | Code::ResourceExhausted) => None,
            Err(status) => return Err(failed("Warmup", &status)),
        };
        let (tickets, queue) = mpsc::unbounded_channel();
        tokio::spawn(Router::new(client.clone(), pool).run(queue));
        Ok(Self { client, tickets, settings: spec.request.clone(), seed: spec.seed, patience, pool, start_token: None })
    }

    /// Refuses the run if the shard could never take one of its entries.
    pub fn admit(&mut self, entries: &[Entry], tokenizer: &Tokenizer) -> Result<()> {
        self.start_token = tokenizer.start_token_text();
        check_all(entries, |number, entry| {
            match (self.prepare(entry, number, &CacheResetOutcome::Absent)?.1, self.pool) {
                (tokens, Some(pool)) if tokens > pool => Err(Error::input(format!(
                    "{tokens} prompt and output tokens do not fit the shard's cache of {pool}"
                ))
                .fix("use shorter lengths")),
                _ => Ok(()),
            }
        })
    }
}

async fn within<T>(patience: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    tokio::time::timeout(patience, call).await.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in time")))
}

/// The router gives it its id.
fn request(settings: &RequestSettings, text: &str, max_new_tokens: u32, seed: u64) -> Request {
    // A shard samples as soon as any of these is not neutral.
    let do_sample = settings.temperature > 0.0;
    let sampled = |value: Option<f64>| value.filter(|_| do_sample).unwrap_or(1.0) as f32;
    let parameters = NextTokenChooserParameters {
        temperature: sampled(Some(settings.temperature)),
        top_k: settings.top_k.filter(|_| do_sample).map_or(0, |count| count.0),
        top_p: sampled(settings.top_p),
        typical_p: sampled(settings.typical_p),
        do_sample,
        seed,
        repetition_penalty: settings.repetition_penalty.unwrap_or(1.0) as f32,
        watermark: false,
    };
    let stop_sequences = settings.stop().unwrap_or_default().to_vec();
    let stopping = StoppingCriteriaParameters { max_new_tokens, stop_sequences, ignore_eos_token: settings.ignore_eos };
    Request {
        inputs: text.into(),
        truncate: NO_TRUNCATION,
        parameters: Some(parameters),
        stopping_parameters: Some(stopping),
        ..Request::default()
    }
}

impl Target for TgiGrpcTarget {
    /// With the tokens that it can grow to.
    type Request = (Request, u32);

    const IS_REMOTE: bool = true;

    fn prepare(&self, entry: &Entry, number: usize, _: &CacheResetOutcome) -> Result<Self::Request> {
        let Prompt::Text(text) = &entry.prompt else {
            return Err(Error::input("a `tgi_grpc` target takes no messages").fix("use `prompt: rendered_chat`"));
        };
        // The shard adds the start token, so a rendered chat must not bring its own.
        let text = self.start_token.as_ref().and_then(|start| text.strip_prefix(start)).unwrap_or(text);
        let seed = RandomStream::new(self.seed, "request", &[number as u64]).next_u64();
        let mut request = request(&self.settings, text, entry.output_length, seed);
        for (key, value) in entry.extra.iter().flat_map(|extra| extra.iter()).filter(|(_, value)| !value.is_null()) {
            let stopping = request.stopping_parameters.get_or_insert_default();
            match (&**key, value.as_bool()) {
                ("ignore_eos", Some(ignores)) => stopping.ignore_eos_token = ignores,
                // It holds by itself when nothing can end the request early.
                ("min_tokens", _) if stopping.ignore_eos_token && stopping.stop_sequences.is_empty() => {}
                _ => {
                    return Err(Error::input(format!(
                        "a `tgi_grpc` target cannot honour an entry's `{}`",
                        printable(key)
                    ))
                    .fix("set it under `request`"));
                }
            }
        }
        Ok((request, entry.facts.input_length.saturating_add(entry.output_length)))
    }

    async fn clear_cache(&self, _: &CacheResetRequest) -> CacheResetOutcome {
        match within(self.patience, self.client.clone().clear_cache(ClearCacheRequest { id: None })).await {
            Ok(reply) if reply.metadata().contains_key(PREFIXES_CLEARED) => CacheResetOutcome::Reset,
            Ok(_) => {
                CacheResetOutcome::Untouched("the shard did not say that ClearCache emptied its prefix cache".into())
            }
            Err(status) => CacheResetOutcome::Untouched(hide(&format!("ClearCache gave {}", explain(&status)))),
        }
    }

    async fn send(&self, (request, tokens): &Self::Request, sink: &impl Sink) {
        let (events, mut received) = mpsc::unbounded_channel();
        let mut flow = sink(Instant::now(), Event::Sent);
        // Without the router, the reply ends at once, and without a finish reason.
        let _ = self.tickets.send(Ticket { request: request.clone(), tokens: *tokens, events, text: String::new() });
        while flow.is_continue()
            && let Some((at, event)) = received.recv().await
        {
            flow = sink(at, event);
        }
    }
}
