//! Carries out a variant's [`CachePlan`] during the run, and remembers what it achieved.

use super::{blocking_target::BlockingTarget, cache_plan::CachePlan};
use crate::{
    analysis::{CacheSummary, IssueScope, ValidityIssue},
    random::RandomStream,
    spec::CachePolicy,
    target::{CacheResetOutcome, CacheResetRequest},
    workload::Round,
};

/// Whether the trial reset at start-up also serves as the first case's reset.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StartupReset {
    Reuse,
    Discard,
}

/// The points in a round at which the cache is reset. The values are part of the salt's derivation.
#[derive(Clone, Copy)]
pub(super) enum ResetPoint {
    RoundStart = 0,
    AfterWarmup = 1,
}

/// The state of the cache for the phases that follow one reset.
pub(super) struct CacheState {
    pub reset: CacheResetOutcome,
    /// The salt for generated prompts, unless the cache is surely empty.
    pub prompt_salt: Option<u64>,
    /// This is set if the policy requires a reset, and the reset failed.
    pub issue: Option<ValidityIssue>,
}

pub(super) struct CacheController<'a> {
    pub plan: &'a CachePlan,
    /// The variant's salt, from which that of each case and repeat is derived.
    salt: u64,
    /// The outcome of the trial reset at start-up, until the first case uses it instead of resetting again.
    startup_reset: Option<CacheResetOutcome>,
    /// The first reset that failed, or else the latest one.
    worst_reset: CacheResetOutcome,
    has_salted: bool,
}

impl<'a> CacheController<'a> {
    pub fn new(plan: &'a CachePlan, salt: u64, startup_reset: StartupReset) -> Self {
        Self {
            plan,
            salt,
            startup_reset: (startup_reset == StartupReset::Reuse).then(|| plan.startup_reset.clone()),
            worst_reset: plan.startup_reset.clone(),
            has_salted: false,
        }
    }

    /// Resets the cache if the policy says so. `shared_cache_salt` is the `cache_salt` on which all shards agree.
    pub fn reset(
        &mut self,
        target: &dyn BlockingTarget,
        round: &Round,
        point: ResetPoint,
        shared_cache_salt: Option<String>,
    ) -> CacheState {
        let reset = match self.startup_reset.take() {
            Some(reset) => reset,
            None if self.plan.policy == CachePolicy::Uncontrolled => self.worst_reset.clone(),
            None => {
                target.clear_cache(&CacheResetRequest { salt: shared_cache_salt, ..self.plan.reset_request.clone() })
            }
        };
        if !matches!(self.worst_reset, CacheResetOutcome::Untouched(_)) {
            self.worst_reset = reset.clone();
        }

        let mut prompt_salt = None;
        if self.plan.salts_after(&reset) {
            let stream_key = [round.case as u64, round.repeat.into(), point as u64];
            prompt_salt = Some(RandomStream::new(self.salt, "round", &stream_key).next_u64());
            self.has_salted = true;
        }
        let issue = match &reset {
            CacheResetOutcome::Untouched(cause) if self.plan.requires_reset() => {
                let reason = format!("the cache could not be reset ({cause}); run again, or use `cache: fresh`");
                Some(ValidityIssue::new(IssueScope::Cache, reason))
            }
            _ => None,
        };
        CacheState { reset, prompt_salt, issue }
    }

    pub fn summary(&self) -> CacheSummary {
        let method = match &self.worst_reset {
            CacheResetOutcome::Reset => "the target confirmed each reset",
            CacheResetOutcome::Salted(_) => "each case had a new cache_salt",
            CacheResetOutcome::Disabled => "requests set cache_prompt to false",
            CacheResetOutcome::Delegated => "it was left to shard 0",
            CacheResetOutcome::Absent => "the target has no prefix cache",
            CacheResetOutcome::Untouched(reason) => reason,
        };
        let is_salted = self.has_salted || self.plan.salts_after(&self.worst_reset);
        CacheSummary {
            policy: self.plan.policy,
            cleared: !matches!(self.worst_reset, CacheResetOutcome::Untouched(_) | CacheResetOutcome::Delegated),
            detail: if is_salted { format!("{method}; generated prompts were salted") } else { method.into() },
            salt: is_salted.then(|| format!("{:016x}", self.salt)),
            by_cache_salt: matches!(self.worst_reset, CacheResetOutcome::Salted(_)),
            all_salted: is_salted && self.plan.salt_covers_all,
        }
    }
}
