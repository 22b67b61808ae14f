//! Decides at start-up how a variant keeps its target's prefix cache from flattering the results.

use super::{blocking_target::BlockingTarget, workload::Workload};
use crate::{
    error::{Error, Result},
    progress::Progress,
    request::Message,
    spec::{CachePolicy, Settings},
    target::{CacheResetOutcome, CacheResetRequest},
    text::{escape_for_terminal, serialized_name},
};

/// The properties of a run that limit what it may do about caches.
#[derive(Clone, Copy)]
pub(super) struct CacheConstraints {
    /// This is false on a shard that leaves resets to shard 0.
    pub may_reset: bool,
    pub is_sharded: bool,
    /// Outputs are compared with a reference's, so both runs must send the same prompts.
    pub compares_outputs: bool,
}

pub(super) struct CachePlan {
    /// The spec's policy, or the default that the target allows.
    pub policy: CachePolicy,
    pub reset_request: CacheResetRequest,
    /// The outcome of the trial reset at start-up.
    pub startup_reset: CacheResetOutcome,
    /// Salting would make every part of every request new.
    pub salt_covers_all: bool,
    /// The spec allows generated prompts to be salted, and the population has some.
    may_salt: bool,
    is_sharded: bool,
}

impl CachePlan {
    /// Tries a reset once, so that a policy which cannot be carried out stops the run before it starts.
    pub fn decide(
        spec: &Settings,
        workload: &Workload,
        target: &dyn BlockingTarget,
        constraints: CacheConstraints,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let entries = &workload.population.entries;
        let shares_prefixes = workload.population.shares_prefixes();
        let has_media = entries.iter().flat_map(|entry| entry.prompt.messages()).any(Message::has_media);
        let reset_request = CacheResetRequest {
            // The later turns of a session must find its history in the cache, under every policy.
            keep_sharing: workload.has_sessions()
                || (shares_prefixes && matches!(spec.cache, Some(CachePolicy::Fresh | CachePolicy::Primed))),
            has_images: workload.images.is_some() || has_media,
            may_reset: constraints.may_reset,
            salt: None,
        };
        let startup_reset = match spec.cache {
            Some(CachePolicy::Uncontrolled) => CacheResetOutcome::Untouched("nothing was done".into()),
            _ => target.clear_cache(&reset_request),
        };

        let may_salt = matches!(spec.cache, None | Some(CachePolicy::Fresh))
            && !constraints.compares_outputs
            && entries.iter().any(|entry| entry.metadata.is_generated);
        // Images of noise are derived from their prompt, and so change with it. Pictures from a folder do not.
        let salt_covers_all = entries.iter().all(|entry| entry.metadata.is_generated)
            && spec.source.images().is_none_or(|images| images.source.is_none());

        let policy = match (spec.cache, &startup_reset) {
            (Some(policy), _) => {
                check_policy(policy, &startup_reset)?;
                policy
            }
            (None, CacheResetOutcome::Untouched(reason)) => {
                if !(may_salt && salt_covers_all) {
                    progress.warning(&format!(
                        "the cache is uncontrolled, as {}; repeated prompts may look faster than they are",
                        escape_for_terminal(reason)
                    ));
                }
                CachePolicy::Uncontrolled
            }
            (None, _) => CachePolicy::Cold,
        };
        if shares_prefixes && startup_reset == CacheResetOutcome::Disabled {
            progress.warning(
                "this server can only turn its cache off, so shared prefixes are not reused; use `cache: fresh` to measure them",
            );
        }
        Ok(Self { policy, reset_request, startup_reset, salt_covers_all, may_salt, is_sharded: constraints.is_sharded })
    }

    /// Returns whether the measured entries must meet a cache that the warm-up has not touched.
    pub fn requires_reset(&self) -> bool {
        matches!(self.policy, CachePolicy::Cold | CachePolicy::Primed)
    }

    /// Returns whether prompts are salted even if no later reset fails.
    pub fn salts_from_start(&self) -> bool {
        self.salts_after(&self.startup_reset)
    }

    /// Returns whether prompts are salted after a reset with this outcome. They are unless the cache is surely empty.
    pub fn salts_after(&self, reset: &CacheResetOutcome) -> bool {
        let is_surely_empty = match reset {
            CacheResetOutcome::Disabled | CacheResetOutcome::Absent => true,
            // Only shard 0 knows whether its reset worked, and all shards must send alike.
            CacheResetOutcome::Reset => !self.is_sharded,
            // A gateway may drop `cache_salt` without saying so.
            CacheResetOutcome::Salted(_) => false,
            CacheResetOutcome::Delegated | CacheResetOutcome::Untouched(_) => false,
        };
        self.may_salt && !is_surely_empty
    }
}

/// Refuses a policy that the spec asks for and that the trial reset has shown to be impossible.
fn check_policy(policy: CachePolicy, trial: &CacheResetOutcome) -> Result<()> {
    match (policy, trial) {
        (CachePolicy::Cold | CachePolicy::Primed, CacheResetOutcome::Untouched(reason)) => {
            let cause = format!(
                "`cache: {}` needs a verified reset, but {}",
                serialized_name(policy),
                escape_for_terminal(reason)
            );
            Err(Error::unavailable(cause)
                .fix("use `cache: fresh`, or set `target.server` to the server's dialect if that has a reset"))
        }
        (CachePolicy::Primed, CacheResetOutcome::Absent) => {
            Err(Error::input("`cache: primed` has nothing to prime: this target has no prefix cache")
                .fix("use `cache: cold`, or turn `prefix_cache` on"))
        }
        _ => Ok(()),
    }
}
