//! The cached batches. Their requests keep their memory in the engine, and wait there for the next call.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::Instant,
};

use tonic::Status;

use super::{
    member::{BatchMember, ReplySettings},
    status,
};
use crate::{
    serve::{
        host::{Host, Served, lock},
        loaded::Loaded,
    },
    wire::grpc::generate::v1::{Batch, CachedBatch, Generation, Request},
};

/// By id, with the time of their last call. `None` stands for one that a call is working on.
type Cached = HashMap<u64, Option<(Vec<BatchMember>, Instant)>>;

pub(super) struct Batches {
    host: Arc<Host>,
    cached: Mutex<Cached>,
}

/// A call's hold on a batch's id. If the call fails or is dropped, the batch is gone.
struct Claim<'a> {
    batches: &'a Batches,
    id: u64,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.batches.change(|cached| cached.retain(|id, batch| *id != self.id || batch.is_some()));
    }
}

type Stepped = Result<(Vec<Generation>, Option<CachedBatch>), Status>;

fn describe(id: u64, members: &[BatchMember]) -> CachedBatch {
    let max_tokens = members.iter().map(|member| member.most_tokens).sum::<usize>().try_into().unwrap_or(u32::MAX);
    CachedBatch {
        id,
        request_ids: members.iter().map(|member| member.id).collect(),
        size: members.len() as u32,
        max_tokens,
    }
}

fn refuse_repeats(what: &str, mut ids: impl Iterator<Item = u64>) -> Result<(), Status> {
    let mut seen = HashSet::new();
    match (ids.find(|id| !seen.insert(*id)), seen.is_empty()) {
        (Some(id), _) => Err(Status::invalid_argument(format!("{what} {id} is named twice"))),
        (None, true) => Err(Status::invalid_argument(format!("there must be at least one {what}"))),
        (None, false) => Ok(()),
    }
}

fn members(cached: &Cached, id: u64) -> Result<&[BatchMember], Status> {
    match cached.get(&id) {
        Some(Some((members, _))) => Ok(members),
        Some(None) => Err(Status::aborted(format!("another call is working on batch {id}"))),
        None => {
            Err(Status::not_found(format!("there is no batch {id}: it finished, was joined or cleared, or expired")))
        }
    }
}

impl Batches {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, cached: Mutex::default() }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Cached) -> T) -> T {
        let mut cached = lock(&self.cached);
        let result = change(&mut cached);
        self.host.counters.cached_batches.store(cached.len() as u64, Relaxed);
        result
    }

    /// Frees the abandoned batches, and says how many others there are.
    pub fn sweep(&self) -> usize {
        self.change(|cached| {
            cached.retain(|_, batch| {
                batch.as_ref().is_none_or(|(_, used)| used.elapsed() < self.host.options.idle_timeout)
            });
            cached.len()
        })
    }

    pub fn clear(&self, id: Option<u64>) -> Result<(), Status> {
        self.change(|cached| {
            id.map_or(Ok(()), |id| members(cached, id).map(drop))?;
            cached.retain(|other, batch| batch.is_none() || id.is_some_and(|id| id != *other));
            Ok(())
        })
    }

    pub fn filter(&self, id: u64, keep: &[u64]) -> Result<CachedBatch, Status> {
        self.change(|cached| {
            let known = describe(id, members(cached, id)?).request_ids;
            if let Some(stranger) = keep.iter().find(|wanted| !known.contains(wanted)) {
                return Err(Status::invalid_argument(format!("batch {id} has no request {stranger}")));
            }
            let mut members = cached.remove(&id).flatten().map(|(members, _)| members).unwrap_or_default();
            members.retain(|member| keep.contains(&member.id));
            members.sort_by_key(|member| keep.iter().position(|kept| *kept == member.id));
            let description = describe(id, &members);
            cached.extend((!members.is_empty()).then(|| (id, Some((members, Instant::now())))));
            Ok(description)
        })
    }

    /// Gives each request its first token, one request at a time, and keeps none.
    pub async fn try_out(&self, model: &Arc<Loaded>, requests: Vec<Request>) -> Result<(), Status> {
        for mut request in requests {
            request.stopping_parameters.get_or_insert_default().max_new_tokens = 1;
            self.admit(model, vec![request]).await?.remove(0).next().await?;
        }
        Ok(())
    }

    pub async fn prefill(&self, model: &Arc<Loaded>, Batch { id, requests, .. }: Batch) -> Stepped {
        refuse_repeats("request", requests.iter().map(|request| request.id))?;
        if self.change(|cached| cached.contains_key(&id) || cached.insert(id, None).is_some()) {
            return Err(Status::already_exists(format!("there is a batch {id} already")));
        }
        let claim = Claim { batches: self, id };
        self.collect(claim, self.admit(model, requests).await?).await
    }

    pub async fn decode(&self, ids: &[u64]) -> Stepped {
        refuse_repeats("batch", ids.iter().copied())?;
        let joined: Vec<BatchMember> = self.change(|cached| {
            let parts = ids.iter().map(|&id| members(cached, id)).collect::<Result<Vec<_>, _>>()?;
            refuse_repeats("request", parts.into_iter().flatten().map(|member| member.id))?;
            let joined = ids.iter().filter_map(|id| cached.remove(id)?).flat_map(|(members, _)| members).collect();
            cached.insert(ids[0], None);
            Ok::<_, Status>(joined)
        })?;
        let claim = Claim { batches: self, id: ids[0] };
        // After a reload, the requests of one batch can be on several models.
        for part in joined.chunk_by(|one, other| Arc::ptr_eq(&one.served.model, &other.served.model)) {
            part[0].served.model.engine.resume(part.iter().map(|member| &member.served.generation)).map_err(status)?;
        }
        self.collect(claim, joined).await
    }

    async fn admit(&self, model: &Arc<Loaded>, requests: Vec<Request>) -> Result<Vec<BatchMember>, Status> {
        let (count, most) = (requests.len(), model.engine.front.settings.max_batch);
        let full = || {
            Status::resource_exhausted(format!(
                "there is no room for {count} more requests now; the engine holds {most} at most, within its cache"
            ))
        };
        if count > most {
            return Err(full());
        }
        let reader = model.clone();
        let read = tokio::task::spawn_blocking(move || {
            requests.into_iter().map(|request| ReplySettings::read(request, &reader)).collect()
        });
        let read: Result<(Vec<ReplySettings>, Vec<_>), Status> =
            read.await.map_err(|error| Status::internal(error.to_string()))?;
        let (plans, requests) = read?;
        let generations = model.engine.hold(requests).await.map_err(status)?.ok_or_else(full)?;
        let member = |(plan, generation): (ReplySettings, _)| {
            BatchMember::new(Served::new(&self.host, model, plan.prompt.len(), generation), plan)
        };
        Ok(plans.into_iter().zip(generations).map(member).collect())
    }

    /// Waits for one token of each request, and caches those that go on.
    async fn collect(&self, claim: Claim<'_>, members: Vec<BatchMember>) -> Stepped {
        let (mut generations, mut kept) = (Vec::new(), Vec::new());
        for mut member in members {
            let generation = member.next().await?;
            kept.extend(generation.generated_text.is_none().then_some(member));
            generations.push(generation);
        }
        let batch = (!kept.is_empty()).then(|| describe(claim.id, &kept));
        self.change(|cached| cached.extend(batch.as_ref().map(|batch| (batch.id, Some((kept, Instant::now()))))));
        Ok((generations, batch))
    }
}
