//! Carries out the spec's `cache` policy, and keeps the account of what it achieved.

use super::{lane::BlockingTarget, prepare::Workload};
use crate::{
    analysis::{CacheSummary, IssueScope, ValidityIssue},
    error::{Error, Result},
    progress::Progress,
    request::{Message, Prompt},
    spec::{CachePolicy, Settings},
    target::{CacheResetOutcome, CacheResetRequest},
    text::{name_of, printable},
    workload::Entry,
};

/// What a run is, as far as its caches are concerned.
#[derive(Clone, Copy)]
pub(super) struct CacheRole {
    /// False on a shard that leaves resets to shard 0.
    pub resets: bool,
    pub is_sharded: bool,
    /// Outputs are compared with a reference's, so both must get the same prompts.
    pub compares_outputs: bool,
}

pub(super) struct CacheController {
    pub policy: CachePolicy,
    order: CacheResetRequest,
    /// The outcome of the trial reset at start-up. The first case uses it instead of resetting again.
    startup_reset: Option<CacheResetOutcome>,
    /// The first failure, else the latest success.
    achieved: CacheResetOutcome,
    is_sharded: bool,
    /// Whether the spec lets generated prompts be salted, and has any.
    may_salt: bool,
    /// Whether a salt would make every part of every request new.
    salt_covers_all: bool,
    /// This variant's salt, from which that of each case and repeat follows.
    pub salt: u64,
    has_salted: bool,
}

fn has_media(entry: &Entry) -> bool {
    matches!(&entry.prompt, Prompt::Chat(messages) if messages.iter().any(Message::has_media))
}

impl CacheController {
    /// Tries the policy once, so that one which cannot be carried out stops the run before it starts.
    pub fn new(
        spec: &Settings,
        workload: &Workload,
        lane: &dyn BlockingTarget,
        role: CacheRole,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let entries = &workload.population.entries;
        let shares = workload.population.shares_prefixes();
        let order = CacheResetRequest {
            keep_sharing: shares && matches!(spec.cache, Some(CachePolicy::Fresh | CachePolicy::Primed)),
            has_images: workload.gallery.is_some() || entries.iter().any(has_media),
            resets: role.resets,
            salt: None,
        };
        let clearing = match spec.cache {
            Some(CachePolicy::Uncontrolled) => CacheResetOutcome::Untouched("nothing was done".into()),
            _ => lane.clear_cache(&order),
        };
        let may_salt = matches!(spec.cache, None | Some(CachePolicy::Fresh))
            && !role.compares_outputs
            && entries.iter().any(|entry| entry.facts.is_generated);
        // Images of noise follow from their prompt, and so change with it. Pictures from a folder do not.
        let salt_covers_all = entries.iter().all(|entry| entry.facts.is_generated)
            && spec.source.images().is_none_or(|images| images.source.is_none());
        let policy = match (spec.cache, &clearing) {
            (Some(policy @ (CachePolicy::Cold | CachePolicy::Primed)), CacheResetOutcome::Untouched(reason)) => {
                return Err(Error::unavailable(format!(
                    "`cache: {}` needs a verified reset, but {}",
                    name_of(policy),
                    printable(reason)
                ))
                .fix("use `cache: fresh`, or set `target.server` to the server's dialect if that has a reset"));
            }
            (Some(CachePolicy::Primed), CacheResetOutcome::Absent) => {
                return Err(Error::input("`cache: primed` has nothing to prime: this target has no prefix cache")
                    .fix("use `cache: cold`, or turn `prefix_cache` on"));
            }
            (Some(policy), _) => policy,
            (None, CacheResetOutcome::Untouched(_)) if may_salt && salt_covers_all => CachePolicy::Uncontrolled,
            (None, CacheResetOutcome::Untouched(reason)) => {
                progress.warning(&format!(
                    "the cache is uncontrolled, as {}; repeated prompts may look faster than they are",
                    printable(reason)
                ));
                CachePolicy::Uncontrolled
            }
            (None, _) => CachePolicy::Cold,
        };
        if shares && clearing == CacheResetOutcome::Disabled {
            progress.warning("this server can only turn its cache off, so shared prefixes are not reused; use `cache: fresh` to measure them");
        }
        Ok(Self {
            policy,
            order,
            startup_reset: Some(clearing.clone()),
            achieved: clearing,
            is_sharded: role.is_sharded,
            may_salt,
            salt_covers_all,
            salt: 0,
            has_salted: false,
        })
    }

    /// The first round clears the cache again.
    pub fn distrust_trial(&mut self) {
        self.startup_reset = None;
    }

    /// Whether the measured entries must meet a cache that the warm-up has not touched.
    pub fn is_strict(&self) -> bool {
        matches!(self.policy, CachePolicy::Cold | CachePolicy::Primed)
    }

    /// Whether prompts are salted, as things stand.
    pub fn salts(&self) -> bool {
        self.salts_after(&self.achieved)
    }

    pub fn salts_after(&self, clearing: &CacheResetOutcome) -> bool {
        let is_verified = match clearing {
            CacheResetOutcome::Disabled | CacheResetOutcome::Absent => true,
            // Only shard 0 knows whether its reset worked, and all shards must send alike.
            CacheResetOutcome::Reset => !self.is_sharded,
            // A gateway may drop `cache_salt` without a word.
            CacheResetOutcome::Salted(_) | CacheResetOutcome::Delegated | CacheResetOutcome::Untouched(_) => false,
        };
        self.may_salt && !is_verified
    }

    /// Clears the cache if the policy says so. The doubt is that of a strict policy which failed.
    pub fn clear(
        &mut self,
        lane: &dyn BlockingTarget,
        cache_salt: Option<String>,
    ) -> (CacheResetOutcome, Option<ValidityIssue>) {
        let clearing = self.startup_reset.take().unwrap_or_else(|| match self.policy {
            CachePolicy::Uncontrolled => self.achieved.clone(),
            _ => lane.clear_cache(&CacheResetRequest { salt: cache_salt, ..self.order.clone() }),
        });
        if !matches!(self.achieved, CacheResetOutcome::Untouched(_)) {
            self.achieved = clearing.clone();
        }
        self.has_salted |= self.salts_after(&clearing);
        let doubt = match &clearing {
            CacheResetOutcome::Untouched(reason) if self.is_strict() => Some(ValidityIssue {
                scope: IssueScope::Cache,
                reason: format!("the cache could not be reset ({reason}); run again, or use `cache: fresh`"),
            }),
            _ => None,
        };
        (clearing, doubt)
    }

    pub fn summary(&self) -> CacheSummary {
        let how = match &self.achieved {
            CacheResetOutcome::Reset => "the target confirmed each reset",
            CacheResetOutcome::Salted(_) => "each case had a new cache_salt",
            CacheResetOutcome::Disabled => "requests set cache_prompt to false",
            CacheResetOutcome::Delegated => "it was left to shard 0",
            CacheResetOutcome::Absent => "the target has no prefix cache",
            CacheResetOutcome::Untouched(reason) => reason,
        };
        let is_salted = self.has_salted || self.salts();
        CacheSummary {
            policy: self.policy,
            cleared: !matches!(self.achieved, CacheResetOutcome::Untouched(_) | CacheResetOutcome::Delegated),
            detail: if is_salted { format!("{how}; generated prompts were salted") } else { how.into() },
            salt: is_salted.then(|| format!("{:016x}", self.salt)),
            by_cache_salt: matches!(self.achieved, CacheResetOutcome::Salted(_)),
            all_salted: is_salted && self.salt_covers_all,
        }
    }
}
