//! Keeps the cached batches between calls. Their requests keep their memory in the engine meanwhile.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use tonic::Status;

use super::member::BatchMember;
use crate::wire::grpc::generate::v1::CachedBatch;

enum BatchEntry {
    /// The batch waits for its next call.
    Idle { members: Vec<BatchMember>, last_used: Instant },
    /// A call has taken the members, and is working on them.
    Busy,
}

#[derive(Default)]
pub(super) struct BatchTable {
    entries: HashMap<u64, BatchEntry>,
}

impl BatchTable {
    /// Returns the number of batches, both idle and busy.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Marks the id of a new batch as busy.
    pub fn reserve(&mut self, id: u64) -> Result<(), Status> {
        if self.entries.contains_key(&id) {
            return Err(Status::already_exists(format!("there is a batch {id} already")));
        }
        self.entries.insert(id, BatchEntry::Busy);
        Ok(())
    }

    /// Takes the members of one or more batches, which become one busy batch with the first id.
    pub fn concatenate(&mut self, ids: &[u64]) -> Result<Vec<BatchMember>, Status> {
        let batches = ids.iter().map(|&id| self.members(id)).collect::<Result<Vec<_>, _>>()?;
        check_distinct_ids("request", batches.into_iter().flatten().map(|member| member.id))?;
        let members = ids.iter().flat_map(|&id| self.take_members(id)).collect();
        self.entries.insert(ids[0], BatchEntry::Busy);
        Ok(members)
    }

    /// Stores a batch until its next call.
    pub fn store(&mut self, id: u64, members: Vec<BatchMember>) {
        self.entries.insert(id, BatchEntry::Idle { members, last_used: Instant::now() });
    }

    /// Keeps only these requests of a batch, in this order. A batch that is left empty is removed.
    pub fn filter(&mut self, id: u64, request_ids: &[u64]) -> Result<CachedBatch, Status> {
        let members = self.members(id)?;
        for &request_id in request_ids {
            if !members.iter().any(|member| member.id == request_id) {
                return Err(Status::invalid_argument(format!("batch {id} has no request {request_id}")));
            }
        }
        let mut members = self.take_members(id);
        members.retain(|member| request_ids.contains(&member.id));
        members.sort_by_key(|member| request_ids.iter().position(|&request_id| request_id == member.id));
        let description = describe_batch(id, &members);
        if !members.is_empty() {
            self.store(id, members);
        }
        Ok(description)
    }

    /// Removes an idle batch, which cancels its requests.
    pub fn remove(&mut self, id: u64) -> Result<(), Status> {
        self.members(id)?;
        self.entries.remove(&id);
        Ok(())
    }

    pub fn remove_if_busy(&mut self, id: u64) {
        if let Some(BatchEntry::Busy) = self.entries.get(&id) {
            self.entries.remove(&id);
        }
    }

    pub fn remove_all_idle(&mut self) {
        self.entries.retain(|_, entry| matches!(entry, BatchEntry::Busy));
    }

    pub fn remove_expired(&mut self, idle_timeout: Duration) {
        self.entries.retain(|_, entry| match entry {
            BatchEntry::Idle { last_used, .. } => last_used.elapsed() < idle_timeout,
            BatchEntry::Busy => true,
        });
    }

    /// Returns the members of an idle batch, or an error if the batch is busy or unknown.
    fn members(&self, id: u64) -> Result<&[BatchMember], Status> {
        match self.entries.get(&id) {
            Some(BatchEntry::Idle { members, .. }) => Ok(members),
            Some(BatchEntry::Busy) => Err(Status::aborted(format!("another call is working on batch {id}"))),
            None => Err(Status::not_found(format!(
                "there is no batch {id}: it finished, was joined or cleared, or expired"
            ))),
        }
    }

    /// Removes a batch that is known to be idle, and returns its members.
    fn take_members(&mut self, id: u64) -> Vec<BatchMember> {
        match self.entries.remove(&id) {
            Some(BatchEntry::Idle { members, .. }) => members,
            Some(BatchEntry::Busy) | None => Vec::new(),
        }
    }
}

pub(super) fn describe_batch(id: u64, members: &[BatchMember]) -> CachedBatch {
    let max_tokens: usize = members.iter().map(|member| member.max_total_tokens).sum();
    CachedBatch {
        id,
        request_ids: members.iter().map(|member| member.id).collect(),
        size: members.len() as u32,
        max_tokens: max_tokens.try_into().unwrap_or(u32::MAX),
    }
}

/// Checks that there is at least one id and that none is repeated. `noun` says what the ids identify.
pub(super) fn check_distinct_ids(noun: &str, ids: impl Iterator<Item = u64>) -> Result<(), Status> {
    let mut seen = HashSet::new();
    for id in ids {
        if !seen.insert(id) {
            return Err(Status::invalid_argument(format!("{noun} {id} is named twice")));
        }
    }
    if seen.is_empty() {
        return Err(Status::invalid_argument(format!("there must be at least one {noun}")));
    }
    Ok(())
}
