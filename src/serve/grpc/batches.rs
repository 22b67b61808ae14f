//! Runs the protocol's batches on the engine, one token per call.

use std::sync::{Arc, Mutex};

use tonic::Status;

use super::{
    batch_table::{BatchTable, check_distinct_ids, describe_batch},
    member::BatchMember,
    request::{ReplySettings, convert_request},
    status::to_status,
};
use crate::{
    engine,
    mutex::lock,
    serve::{loaded_model::LoadedModel, metered_generation::MeteredGeneration, state::ServerState},
    wire::grpc::generate::v1::{Batch, CachedBatch, Generation, Request},
};

pub(super) struct BatchRunner {
    state: Arc<ServerState>,
    table: Mutex<BatchTable>,
}

/// The result of a prefill or a decode.
pub(super) struct BatchOutput {
    /// There is one token for each request.
    pub generations: Vec<Generation>,
    /// The requests that have not finished, if there are any.
    pub batch: Option<CachedBatch>,
}

/// Removes a busy batch when dropped, so that a call which fails or is cancelled leaves no batch behind.
struct BusyBatchGuard<'a> {
    runner: &'a BatchRunner,
    id: u64,
}

impl Drop for BusyBatchGuard<'_> {
    fn drop(&mut self) {
        self.runner.with_table(|table| table.remove_if_busy(self.id));
    }
}

impl BatchRunner {
    pub fn new(state: Arc<ServerState>) -> Self {
        Self { state, table: Mutex::default() }
    }

    /// Generates the first token of each request, one request at a time, and keeps none of them.
    pub async fn warm_up(&self, model: &Arc<LoadedModel>, requests: Vec<Request>) -> Result<(), Status> {
        for mut request in requests {
            request.stopping_parameters.get_or_insert_default().max_new_tokens = 1;
            let mut members = self.admit(model, vec![request]).await?;
            members[0].next_generation().await?;
        }
        Ok(())
    }

    /// Starts a batch, and generates the first token of each of its requests.
    pub async fn prefill(&self, model: &Arc<LoadedModel>, batch: Batch) -> Result<BatchOutput, Status> {
        check_distinct_ids("request", batch.requests.iter().map(|request| request.id))?;
        self.with_table(|table| table.reserve(batch.id))?;
        let guard = BusyBatchGuard { runner: self, id: batch.id };
        let members = self.admit(model, batch.requests).await?;
        self.collect_tokens(guard, members).await
    }

    /// Joins batches under the first id, and generates one more token for each of their requests.
    pub async fn decode(&self, batch_ids: &[u64]) -> Result<BatchOutput, Status> {
        check_distinct_ids("batch", batch_ids.iter().copied())?;
        let members = self.with_table(|table| table.concatenate(batch_ids))?;
        let guard = BusyBatchGuard { runner: self, id: batch_ids[0] };
        // After a reload, the requests of one batch can be on several models.
        for group in members.chunk_by(|left, right| Arc::ptr_eq(&left.tokens.model, &right.tokens.model)) {
            let engine = &group[0].tokens.model.engine;
            engine.resume(group.iter().map(|member| &member.tokens.generation)).map_err(to_status)?;
        }
        self.collect_tokens(guard, members).await
    }

    pub fn filter(&self, batch_id: u64, request_ids: &[u64]) -> Result<CachedBatch, Status> {
        self.with_table(|table| table.filter(batch_id, request_ids))
    }

    pub fn remove(&self, batch_id: u64) -> Result<(), Status> {
        self.with_table(|table| table.remove(batch_id))
    }

    pub fn remove_all_idle(&self) {
        self.with_table(BatchTable::remove_all_idle);
    }

    /// Frees the abandoned batches, and returns how many batches are left.
    pub fn remove_expired(&self) -> usize {
        self.with_table(|table| {
            table.remove_expired(self.state.options.idle_timeout);
            table.count()
        })
    }

    /// Changes the table under its lock, and keeps the gauge of cached batches up to date.
    fn with_table<T>(&self, change: impl FnOnce(&mut BatchTable) -> T) -> T {
        let mut table = lock(&self.table);
        let result = change(&mut table);
        self.state.metrics.cached_batches.set(table.count() as i64);
        result
    }

    /// Submits all of the requests to the engine, or none of them.
    async fn admit(&self, model: &Arc<LoadedModel>, requests: Vec<Request>) -> Result<Vec<BatchMember>, Status> {
        let count = requests.len();
        let max_batch = model.engine.frontend.settings.max_batch;
        let no_room = || {
            Status::resource_exhausted(format!(
                "there is no room for {count} more requests now; the engine holds {max_batch} at most, within its cache"
            ))
        };
        if count > max_batch {
            return Err(no_room());
        }
        let (reply_settings, engine_requests) = convert_requests(model.clone(), requests).await?;
        let admitted = model.engine.submit_stepped(engine_requests).await.map_err(to_status)?;
        let generations = admitted.ok_or_else(no_room)?;

        let mut members = Vec::new();
        for (settings, generation) in reply_settings.into_iter().zip(generations) {
            let tokens = MeteredGeneration::new(&self.state, model, settings.prompt.len(), generation);
            members.push(BatchMember::new(tokens, settings));
        }
        Ok(members)
    }

    /// Waits for one token of each request, and caches the requests that have not finished.
    async fn collect_tokens(
        &self,
        guard: BusyBatchGuard<'_>,
        members: Vec<BatchMember>,
    ) -> Result<BatchOutput, Status> {
        let mut generations = Vec::new();
        let mut unfinished = Vec::new();
        for mut member in members {
            let generation = member.next_generation().await?;
            if generation.generated_text.is_none() {
                unfinished.push(member);
            }
            generations.push(generation);
        }
        if unfinished.is_empty() {
            return Ok(BatchOutput { generations, batch: None });
        }
        let batch = describe_batch(guard.id, &unfinished);
        self.with_table(|table| table.store(guard.id, unfinished));
        Ok(BatchOutput { generations, batch: Some(batch) })
    }
}

/// Converts requests on a blocking thread, because tokenizing them would hold up every connection.
async fn convert_requests(
    model: Arc<LoadedModel>,
    requests: Vec<Request>,
) -> Result<(Vec<ReplySettings>, Vec<engine::Request>), Status> {
    let convert_all =
        move || requests.into_iter().map(|request| convert_request(request, &model.engine.frontend)).collect();
    tokio::task::spawn_blocking(convert_all).await.map_err(|error| Status::internal(error.to_string()))?
}
