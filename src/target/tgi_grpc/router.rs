//! Continuous batching over a TGI shard's `Prefill` and `Decode` calls. Each round admits the waiting requests that
//! fit, advances all running requests by one token, and removes those that have ended.

use std::{
    collections::{HashMap, VecDeque},
    error::Error as _,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    time::Instant,
};
use tonic::{Code, Status};

use super::{
    client::{ShardClient, describe_status},
    request::GrpcRequest,
};
use crate::{
    request::{Event, Failure, FailureKind, Finish, Usage},
    wire::grpc::generate::v1::{
        Batch, CachedBatch, ClearCacheRequest, DecodeRequest, DecodeResponse, FilterBatchRequest, FinishReason,
        Generation, PrefillRequest, PrefillResponse, Request,
    },
};

/// A shard that is full of other clients' requests is asked again after this long.
const RETRY_DELAY_WHEN_IDLE: Duration = Duration::from_millis(20);
/// The delay is longer while requests of our own run. They show when they free a slot, and asking would slow them.
const RETRY_DELAY_WHEN_RUNNING: Duration = Duration::from_secs(1);
/// A `Prefill` stalls every running request, so it takes at most this many tokens, or else a single request.
const MAX_PREFILL_TOKENS: u64 = 4096;

/// A request in the router's care. Closing its channel of events cancels it.
pub(super) struct RoutedRequest {
    request: GrpcRequest,
    events: UnboundedSender<(Instant, Event)>,
    /// The text that has been generated so far.
    text: String,
}

impl RoutedRequest {
    pub fn new(request: GrpcRequest, events: UnboundedSender<(Instant, Event)>) -> Self {
        Self { request, events, text: String::new() }
    }

    fn max_total_tokens(&self) -> u64 {
        self.request.max_total_tokens.into()
    }

    fn is_cancelled(&self) -> bool {
        self.events.is_closed()
    }

    fn emit(&self, at: Instant, event: Event) {
        let _ = self.events.send((at, event));
    }

    fn fail(&self, status: &Status) {
        // Only an error of the connection has a source.
        let kind = if status.source().is_some() { FailureKind::Transport } else { FailureKind::Server };
        self.emit(Instant::now(), Event::Failed(Failure::new(kind, describe_status(status))));
    }

    /// Emits the events of one generated token.
    fn emit_generation(&mut self, at: Instant, generation: Generation) {
        // The whole text of the last generation also has what the shard held back until a special token ended it.
        let rest_of_text = generation.generated_text.as_ref().and_then(|end| end.text.strip_prefix(&self.text));
        let text = match rest_of_text {
            Some(rest) => rest.to_owned(),
            None if generation.token_is_special => String::new(),
            None => generation.token_text,
        };
        self.text += &text;
        self.emit(at, Event::Text(text));
        if let Some(end) = generation.generated_text {
            self.emit(at, Event::Usage(Usage { output: Some(end.generated_tokens.into()), ..Usage::default() }));
            let name = FinishReason::try_from(end.finish_reason).map_or("error", |reason| reason.as_str_name());
            let reason = name.trim_start_matches("FINISH_REASON_").to_lowercase();
            self.emit(at, Event::Finished(Finish::from_common_reason(reason)));
        }
    }
}

/// The state in which the shard last refused a request for lack of room.
#[derive(Clone, Copy)]
struct ShardFull {
    running_requests: usize,
    at: Instant,
}

pub(super) struct Router {
    client: ShardClient,
    capacity_tokens: u64,
    last_id: u64,
    waiting: VecDeque<RoutedRequest>,
    running: HashMap<u64, RoutedRequest>,
    /// The shard's batches that hold the running requests.
    batches: Vec<CachedBatch>,
    /// While this is set, the shard gets no new request until one has ended or the retry delay has passed.
    shard_full: Option<ShardFull>,
}

impl Router {
    pub fn new(client: ShardClient, capacity_tokens: Option<u32>) -> Self {
        Self {
            client,
            capacity_tokens: capacity_tokens.map_or(u64::MAX, u64::from),
            // The ids start at a random number, because other routers may use the same shard.
            last_id: RandomState::new().hash_one(()) >> 1,
            waiting: VecDeque::new(),
            running: HashMap::new(),
            batches: Vec::new(),
            shard_full: None,
        }
    }

    /// Serves the requests of `queue`, and returns when its sender is dropped.
    pub async fn run(mut self, mut queue: UnboundedReceiver<RoutedRequest>) {
        loop {
            if self.waiting.is_empty() && self.batches.is_empty() {
                let Some(request) = queue.recv().await else { return };
                self.waiting.push_back(request);
            }
            // Yielding lets the streams whose requests have just ended queue their next ones.
            tokio::task::yield_now().await;
            while let Ok(request) = queue.try_recv() {
                self.waiting.push_back(request);
            }
            self.waiting.retain(|request| !request.is_cancelled());

            self.prefill().await;
            self.filter_batches().await;
            if !self.batches.is_empty() {
                self.decode().await;
                self.filter_batches().await;
            } else if !self.waiting.is_empty() && self.shard_full.is_some() {
                tokio::time::sleep(RETRY_DELAY_WHEN_IDLE).await;
            }
        }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn is_shard_still_full(&self) -> bool {
        let delay = if self.running.is_empty() { RETRY_DELAY_WHEN_IDLE } else { RETRY_DELAY_WHEN_RUNNING };
        self.shard_full.is_some_and(|full| self.running.len() >= full.running_requests && full.at.elapsed() < delay)
    }

    /// Returns how many of the first waiting requests fit both the shard's free tokens and one `Prefill`.
    fn count_admissible(&self) -> usize {
        let used_tokens = self.running.values().map(RoutedRequest::max_total_tokens).sum();
        let free_tokens = self.capacity_tokens.saturating_sub(used_tokens);
        let mut total_tokens = 0;
        for (index, request) in self.waiting.iter().enumerate() {
            total_tokens += request.max_total_tokens();
            if total_tokens > free_tokens || (index > 0 && total_tokens > MAX_PREFILL_TOKENS) {
                return index;
            }
        }
        self.waiting.len()
    }

    /// Builds a batch of the first `size` waiting requests, with new ids.
    fn build_batch(&mut self, size: usize) -> Batch {
        let mut batch = Batch { id: self.next_id(), requests: Vec::new(), size: size as u32, max_tokens: 0 };
        for index in 0..size {
            let id = self.next_id();
            let request = &self.waiting[index].request;
            batch.requests.push(Request { id, ..request.message.clone() });
            batch.max_tokens += request.max_total_tokens;
        }
        batch
    }

    /// Offers the shard as many waiting requests as may fit, and half as many each time that it refuses.
    /// It goes on until the shard is full, so that no free slot has to wait for a decode step.
    async fn prefill(&mut self) {
        if self.is_shard_still_full() {
            return;
        }
        let mut admissible = self.count_admissible();
        let mut size = match self.shard_full.take() {
            // A shard that was full probably has room for as many requests as have ended since.
            Some(full) => full.running_requests.saturating_sub(self.running.len()).max(1).min(admissible),
            None => admissible,
        };
        while size > 0 {
            let batch = self.build_batch(size);
            let batch_id = batch.id;
            let request_ids: Vec<u64> = batch.requests.iter().map(|request| request.id).collect();
            let call = self.client.prefill(PrefillRequest { batch: Some(batch) });
            let affected = self.waiting.iter().take(size).chain(self.running.values());
            let Some(reply) = unless_all_cancelled(call, affected).await else {
                return self.release_batch(batch_id);
            };
            match reply.map(tonic::Response::into_inner) {
                Ok(PrefillResponse { generations, batch }) => {
                    self.running.extend(request_ids.iter().copied().zip(self.waiting.drain(..size)));
                    self.deliver(&request_ids, generations, batch);
                    admissible -= size;
                    size = size.min(admissible);
                }
                // With these codes the shard has run nothing. Halving finds what fits, or the request at fault.
                Err(status) if size > 1 && matches!(status.code(), Code::ResourceExhausted | Code::InvalidArgument) => {
                    size /= 2;
                }
                Err(status) if status.code() == Code::ResourceExhausted => {
                    self.shard_full = Some(ShardFull { running_requests: self.running.len(), at: Instant::now() });
                    return;
                }
                Err(status) => {
                    for request in self.waiting.drain(..size) {
                        request.fail(&status);
                    }
                    return self.release_batch(batch_id);
                }
            }
        }
    }

    async fn decode(&mut self) {
        let batches = std::mem::take(&mut self.batches);
        let request_ids: Vec<u64> = self.running.keys().copied().collect();
        let call = self.client.decode(DecodeRequest { batches: batches.clone() });
        let reply = unless_all_cancelled(call, self.running.values()).await;
        match reply.unwrap_or_else(|| Err(nobody_waiting())) {
            Ok(reply) => {
                let DecodeResponse { generations, batch } = reply.into_inner();
                self.deliver(&request_ids, generations, batch);
            }
            Err(status) => batches.iter().for_each(|batch| self.fail_batch(batch, &status)),
        }
    }

    /// Passes on the tokens of a reply, which should have one for each of `request_ids`.
    fn deliver(&mut self, request_ids: &[u64], generations: Vec<Generation>, batch: Option<CachedBatch>) {
        let now = Instant::now();
        for generation in generations {
            let id = generation.request_id;
            let is_last = generation.generated_text.is_some();
            if let Some(request) = self.running.get_mut(&id) {
                request.emit_generation(now, generation);
            }
            if is_last {
                self.running.remove(&id);
            }
        }
        // A request that the shard has lost ends here, without a finish reason.
        let kept_ids = batch.as_ref().map_or(&[][..], |batch| &batch.request_ids);
        self.running.retain(|id, _| !request_ids.contains(id) || kept_ids.contains(id));
        self.batches.extend(batch);
    }

    /// Removes ended and cancelled requests from their batches. TGI's shards keep them until they are told to.
    async fn filter_batches(&mut self) {
        self.running.retain(|_, request| !request.is_cancelled());
        for batch in std::mem::take(&mut self.batches) {
            let mut request_ids = batch.request_ids.clone();
            request_ids.retain(|id| self.running.contains_key(id));
            if request_ids.is_empty() {
                self.release_batch(batch.id);
                continue;
            }
            if request_ids.len() == batch.request_ids.len() {
                self.batches.push(batch);
                continue;
            }
            let call = self.client.filter_batch(FilterBatchRequest { batch_id: batch.id, request_ids });
            let reply = unless_all_cancelled(call, self.running.values()).await;
            match reply.unwrap_or_else(|| Err(nobody_waiting())).map(|reply| reply.into_inner().batch) {
                Ok(Some(filtered)) => self.batches.push(filtered),
                Ok(None) => self.fail_batch(&batch, &Status::internal("FilterBatch gave no batch")),
                Err(status) => self.fail_batch(&batch, &status),
            }
        }
    }

    fn fail_batch(&mut self, batch: &CachedBatch, status: &Status) {
        for id in &batch.request_ids {
            if let Some(request) = self.running.remove(id) {
                request.fail(status);
            }
        }
        self.release_batch(batch.id);
    }

    /// Tells the shard to drop a batch. Nothing waits for the answer, so that a shard which has stopped answering
    /// does not hold up later requests.
    fn release_batch(&self, id: u64) {
        let mut client = self.client.clone();
        tokio::spawn(async move { client.clear_cache(ClearCacheRequest { id: Some(id) }).await });
    }
}

fn nobody_waiting() -> Status {
    Status::cancelled("no request is waiting for the answer")
}

/// Returns the call's result, or `None` if all these requests time out or are cancelled first.
async fn unless_all_cancelled<'a, T>(
    call: impl Future<Output = T>,
    requests: impl Iterator<Item = &'a RoutedRequest>,
) -> Option<T> {
    let requests: Vec<&RoutedRequest> = requests.collect();
    let all_cancelled = async {
        for request in requests {
            request.events.closed().await;
        }
    };
    tokio::select! {
        biased;
        result = call => Some(result),
        () = all_cancelled => None,
    }
}
