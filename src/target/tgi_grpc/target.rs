//! A TGI shard as a [`Target`]: it checks and prepares entries, and queues them with the router.

use std::time::Duration;

use tokio::{sync::mpsc, time::Instant};

use super::{
    client::{self, ConnectedShard, describe_status, with_timeout},
    request::{GrpcRequest, apply_extra_field, build_message},
    router::{RoutedRequest, Router},
};
use crate::{
    error::{Error, Result},
    progress::Progress,
    random::RandomStream,
    request::{Event, Prompt},
    secrets::redact,
    spec::{Endpoint, RequestSettings, Settings},
    target::{
        cache_reset::{CacheResetOutcome, CacheResetRequest},
        check::check_all,
        interface::{Sink, Target},
    },
    text::Tokenizer,
    wire::grpc::{PREFIXES_CLEARED, generate::v1::ClearCacheRequest},
    workload::Entry,
};

pub(crate) struct TgiGrpcTarget {
    shard: ConnectedShard,
    router_queue: mpsc::UnboundedSender<RoutedRequest>,
    settings: RequestSettings,
    /// The spec's seed, from which each request's sampling seed is derived.
    seed: u64,
    connect_timeout: Duration,
    /// The text of the token that the shard puts in front of every prompt.
    start_token: Option<String>,
}

impl TgiGrpcTarget {
    /// Connects to the shard, and starts the router on the current runtime.
    pub async fn connect(
        spec: &Settings,
        endpoint: &Endpoint,
        tokenizer: &Tokenizer,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let shard = client::connect(spec, endpoint, progress).await?;
        let (router_queue, receiver) = mpsc::unbounded_channel();
        tokio::spawn(Router::new(shard.client.clone(), shard.capacity_tokens).run(receiver));
        Ok(Self {
            shard,
            router_queue,
            settings: spec.request.clone(),
            seed: spec.seed,
            connect_timeout: spec.timeouts.connect.0,
            start_token: tokenizer.bos_token_text(),
        })
    }

    /// Refuses the run if the shard could never take one of the entries.
    pub fn check_entries(&self, entries: &[Entry]) -> Result<()> {
        check_all(entries, |line, entry| {
            let tokens = self.prepare(entry, line, &CacheResetOutcome::Absent)?.max_total_tokens;
            if let Some(capacity) = self.shard.capacity_tokens
                && tokens > capacity
            {
                let cause = format!("{tokens} prompt and output tokens do not fit the shard's cache of {capacity}");
                return Err(Error::input(cause).fix("use shorter lengths"));
            }
            Ok(())
        })
    }
}

impl Target for TgiGrpcTarget {
    type Request = GrpcRequest;

    const IS_REMOTE: bool = true;

    fn prepare(&self, entry: &Entry, line: usize, _: &CacheResetOutcome) -> Result<GrpcRequest> {
        let Prompt::Text(text) = &entry.prompt else {
            return Err(Error::input("a `tgi_grpc` target takes no messages").fix("use `prompt: rendered_chat`"));
        };
        // The shard adds the start token, so a rendered chat must not bring its own.
        let text = self.start_token.as_ref().and_then(|start| text.strip_prefix(start)).unwrap_or(text);
        let seed = RandomStream::new(self.seed, "request", &[line as u64]).next_u64();
        let mut message = build_message(&self.settings, text, entry.output_length, seed);
        for (key, value) in entry.details.extra.as_deref().into_iter().flatten() {
            apply_extra_field(&mut message, key, value)?;
        }
        Ok(GrpcRequest { message, max_total_tokens: entry.metadata.input_length.saturating_add(entry.output_length) })
    }

    async fn clear_cache(&self, _: &CacheResetRequest) -> CacheResetOutcome {
        let mut client = self.shard.client.clone();
        match with_timeout(self.connect_timeout, client.clear_cache(ClearCacheRequest { id: None })).await {
            Ok(reply) if reply.metadata().contains_key(PREFIXES_CLEARED) => CacheResetOutcome::Reset,
            Ok(_) => {
                CacheResetOutcome::Untouched("the shard did not say that ClearCache emptied its prefix cache".into())
            }
            Err(status) => {
                CacheResetOutcome::Untouched(redact(&format!("ClearCache gave {}", describe_status(&status))))
            }
        }
    }

    async fn send(&self, request: &GrpcRequest, sink: &impl Sink) {
        let (sender, mut events) = mpsc::unbounded_channel();
        let mut flow = sink(Instant::now(), Event::Sent);
        // If the router has stopped, the channel closes at once, and the reply ends without a finish reason.
        let _ = self.router_queue.send(RoutedRequest::new(request.clone(), sender));
        while flow.is_continue()
            && let Some((at, event)) = events.recv().await
        {
            flow = sink(at, event);
        }
    }
}
