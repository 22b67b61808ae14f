//! Continuous batching over `Prefill` and `Decode`: admit what fits, advance all, and drop what has ended.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    time::Instant,
};
use tonic::{Code, Status};

use super::{Client, explain};
use crate::{
    request::{Event, Failure, FailureKind, Usage},
    wire::grpc::generate::v1::*,
};

/// A shard that is full of other clients' requests is asked again this often.
const RETRY_EVERY: Duration = Duration::from_millis(20);
const RETRY_WHILE_RUNNING: Duration = Duration::from_secs(1);
/// A `Prefill` stalls every running request, so it takes at most this many tokens, or one request.
const MOST_PREFILL_TOKENS: u32 = 4096;

/// A request, and where its events go. A closed channel cancels it.
pub(super) struct Ticket {
    pub request: Request,
    /// Its prompt and its longest output.
    pub tokens: u32,
    pub events: UnboundedSender<(Instant, Event)>,
    /// The text so far.
    pub text: String,
}

impl Ticket {
    fn tell(&self, at: Instant, event: Event) {
        let _ = self.events.send((at, event));
    }

    fn fail(&self, kind: FailureKind, message: String) {
        self.tell(Instant::now(), Event::Failed(Failure::new(kind, message)));
    }
}

pub(super) struct Router {
    client: Client,
    pool: u64,
    next_id: u64,
    waiting: VecDeque<Ticket>,
    running: HashMap<u64, Ticket>,
    batches: Vec<CachedBatch>,
    /// The shard had no room. It is not asked again until fewer than this many are running, or a moment has passed.
    full: Option<(usize, Instant)>,
}

fn kind(status: &Status) -> FailureKind {
    // Only an error of the connection has a source.
    if std::error::Error::source(status).is_some() { FailureKind::Transport } else { FailureKind::Server }
}

impl Router {
    pub fn new(client: Client, pool: Option<u32>) -> Self {
        // Other routers may use the same shard.
        let (next_id, (waiting, running, batches)) = (RandomState::new().hash_one(()) >> 1, Default::default());
        Self { client, pool: pool.map_or(u64::MAX, u64::from), next_id, waiting, running, batches, full: None }
    }

    /// Returns when the target is dropped.
    pub async fn run(mut self, mut queue: UnboundedReceiver<Ticket>) {
        loop {
            if self.waiting.is_empty() && self.batches.is_empty() {
                let Some(ticket) = queue.recv().await else { return };
                self.waiting.push_back(ticket);
            }
            // Streams whose requests have just ended get the chance to send their next ones.
            tokio::task::yield_now().await;
            self.waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()));
            self.waiting.retain(|ticket| !ticket.events.is_closed());
            self.prefill().await;
            self.filter().await;
            if !self.batches.is_empty() {
                self.decode().await;
                self.filter().await;
            } else if !self.waiting.is_empty() && self.full.is_some() {
                tokio::time::sleep(RETRY_EVERY).await;
            }
        }
    }

    fn id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    /// Offers the longest run of waiting requests that may fit, and half as many each time that the shard says no.
    /// It goes on until the shard is full, so that no free slot has to wait for a step.
    async fn prefill(&mut self) {
        // Its own requests say when they free a slot, and asking meanwhile would slow them. Other clients' do not.
        let patience = if self.running.is_empty() { RETRY_EVERY } else { RETRY_WHILE_RUNNING };
        if self.full.is_some_and(|(running, since)| self.running.len() >= running && since.elapsed() < patience) {
            return;
        }
        let room = self.pool.saturating_sub(self.running.values().map(|ticket| u64::from(ticket.tokens)).sum());
        let totals = self
            .waiting
            .iter()
            .scan(0, |total, ticket| Some(*total + u64::from(ticket.tokens)).inspect(|sum| *total = *sum));
        let mut left = totals
            .enumerate()
            .take_while(|&(index, total)| total <= room && (index == 0 || total <= MOST_PREFILL_TOKENS.into()))
            .count();
        // A shard that was full probably has room for just as many as have ended since.
        let mut count =
            self.full.take().map_or(left, |(running, _)| running.saturating_sub(self.running.len()).max(1)).min(left);
        while count > 0 {
            let (id, ids): (u64, Vec<u64>) = (self.id(), (0..count).map(|_| self.id()).collect());
            let requests =
                self.waiting.iter().zip(&ids).map(|(ticket, &id)| Request { id, ..ticket.request.clone() }).collect();
            let max_tokens = self.waiting.iter().take(count).map(|ticket| ticket.tokens).sum();
            let batch = Some(Batch { id, requests, size: count as u32, max_tokens });
            let (mut client, offered) =
                (self.client.clone(), self.waiting.iter().take(count).chain(self.running.values()));
            let Some(reply) = unless_abandoned(client.prefill(PrefillRequest { batch }), offered).await else {
                return self.forget(id);
            };
            match reply.map(tonic::Response::into_inner) {
                Ok(PrefillResponse { generations, batch }) => {
                    self.running.extend(ids.iter().copied().zip(self.waiting.drain(..count)));
                    self.deliver(&ids, generations, batch);
                    left -= count;
                    count = count.min(left);
                }
                // Neither has run anything. Halving finds what fits, or the one request that is at fault.
                Err(status)
                    if count > 1 && matches!(status.code(), Code::ResourceExhausted | Code::InvalidArgument) =>
                {
                    count /= 2
                }
                Err(status) if status.code() == Code::ResourceExhausted => {
                    return self.full = Some((self.running.len(), Instant::now()));
                }
                Err(status) => {
                    self.waiting.drain(..count).for_each(|ticket| ticket.fail(kind(&status), explain(&status)));
                    return self.forget(id);
                }
            }
        }
    }

    async fn decode(&mut self) {
        let (batches, mut client) = (std::mem::take(&mut self.batches), self.client.clone());
        let ids: Vec<u64> = self.running.keys().copied().collect();
        match unless_abandoned(client.decode(DecodeRequest { batches: batches.clone() }), self.running.values()).await {
            Some(Ok(reply)) => {
                let DecodeResponse { generations, batch } = reply.into_inner();
                self.deliver(&ids, generations, batch);
            }
            Some(Err(status)) => self.give_up(&batches, &status),
            None => self.give_up(&batches, &Status::cancelled("no request is waiting for the answer")),
        }
    }

    /// Passes on a reply that should have a token for each of `ids`.
    fn deliver(&mut self, ids: &[u64], generations: Vec<Generation>, batch: Option<CachedBatch>) {
        let now = Instant::now();
        for Generation { request_id, token_text, token_is_special, generated_text, .. } in generations {
            let Some(ticket) = self.running.get_mut(&request_id) else { continue };
            // The whole text also has what was held back until a special token ended it.
            let rest = generated_text.as_ref().and_then(|end| end.text.strip_prefix(&ticket.text)).map(String::from);
            let text = rest.unwrap_or(if token_is_special { String::new() } else { token_text });
            ticket.text += &text;
            ticket.tell(now, Event::Output(text));
            if let Some(end) = generated_text {
                let reason = FinishReason::try_from(end.finish_reason).map_or("error", |reason| reason.as_str_name());
                ticket.tell(now, Event::Usage(Usage { output: Some(end.generated_tokens.into()), ..Usage::default() }));
                ticket.tell(now, Event::Finished(reason.trim_start_matches("FINISH_REASON_").to_lowercase()));
                self.running.remove(&request_id);
            }
        }
        // One that the shard has lost ends here, without a finish reason.
        let kept = batch.as_ref().map_or(&[][..], |batch| &batch.request_ids);
        self.running.retain(|id, _| !ids.contains(id) || kept.contains(id));
        self.batches.extend(batch);
    }

    /// Takes the requests that have ended or were cancelled out of their batches. TGI's shards wait for this.
    async fn filter(&mut self) {
        self.running.retain(|_, ticket| !ticket.events.is_closed());
        for batch in std::mem::take(&mut self.batches) {
            let request_ids: Vec<u64> =
                batch.request_ids.iter().copied().filter(|id| self.running.contains_key(id)).collect();
            if request_ids.is_empty() {
                self.forget(batch.id);
            } else if request_ids.len() == batch.request_ids.len() {
                self.batches.push(batch);
            } else {
                let call = self.client.filter_batch(FilterBatchRequest { batch_id: batch.id, request_ids });
                match unless_abandoned(call, self.running.values())
                    .await
                    .unwrap_or_else(|| Err(Status::cancelled("nobody is waiting")))
                {
                    Ok(reply) if reply.get_ref().batch.is_some() => self.batches.extend(reply.into_inner().batch),
                    Ok(_) => self.give_up(&[batch], &Status::internal("FilterBatch gave no batch")),
                    Err(status) => self.give_up(&[batch], &status),
                }
            }
        }
    }

    fn give_up(&mut self, batches: &[CachedBatch], status: &Status) {
        for batch in batches {
            batch
                .request_ids
                .iter()
                .filter_map(|id| self.running.remove(id))
                .for_each(|ticket| ticket.fail(kind(status), explain(status)));
            self.forget(batch.id);
        }
    }

    /// Nothing waits for the answer: a shard that has stopped answering must not hold up the requests to come.
    fn forget(&self, id: u64) {
        let mut client = self.client.clone();
        tokio::spawn(async move { client.clear_cache(ClearCacheRequest { id: Some(id) }).await });
    }
}

/// The call's result, unless all these requests time out or are cancelled first.
async fn unless_abandoned<'a, T>(
    call: impl Future<Output = T>,
    tickets: impl Iterator<Item = &'a Ticket>,
) -> Option<T> {
    let tickets: Vec<&Ticket> = tickets.collect();
    let abandoned = async {
        for ticket in tickets {
            ticket.events.closed().await;
        }
    };
    tokio::select! {
        biased;
        result = call => Some(result),
        () = abandoned => None,
    }
}
