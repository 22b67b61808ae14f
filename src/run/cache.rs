//! Carries out the spec's `cache` policy, and keeps the account of what it achieved.

use super::lane::Lane;
use crate::{
    analysis::{CacheSummary, Doubt, Scope},
    error::{Error, Result},
    progress::Progress,
    spec::{CachePolicy, Settings},
    target::{ClearOrder, Clearing},
    text::{name_of, printable},
    workload::Population,
};

pub(super) struct Keeper {
    pub policy: CachePolicy,
    order: ClearOrder,
    /// The clearing that was tried first, until it is used.
    unused: Option<Clearing>,
    /// The first failure, else the latest success.
    achieved: Clearing,
}

impl Keeper {
    /// Tries the policy once, so that one which cannot be carried out stops the run before it starts.
    pub fn new(
        spec: &Settings,
        population: &Population,
        lane: &dyn Lane,
        resets: bool,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let shares = population.shares_prefixes();
        let keep_sharing = shares && matches!(spec.cache, Some(CachePolicy::Fresh | CachePolicy::Primed));
        let order = ClearOrder { keep_sharing, resets, salt: None };
        let clearing = match spec.cache {
            Some(CachePolicy::Uncontrolled) => Clearing::Untouched("nothing was done".into()),
            _ => lane.clear_cache(&order),
        };
        let policy = match (spec.cache, &clearing) {
            (Some(policy @ (CachePolicy::Cold | CachePolicy::Primed)), Clearing::Untouched(reason)) => {
                return Err(Error::unavailable(format!(
                    "`cache: {}` needs a verified reset, but {}",
                    name_of(policy),
                    printable(reason)
                ))
                .fix("use `cache: fresh`, or set `target.server` to the server's dialect if that has a reset"));
            }
            (Some(CachePolicy::Primed), Clearing::Absent) => {
                return Err(Error::input("`cache: primed` has nothing to prime: this target has no prefix cache")
                    .fix("use `cache: cold`, or turn `prefix_cache` on"));
            }
            (Some(policy), _) => policy,
            (None, Clearing::Untouched(reason)) => {
                progress.warning(&format!(
                    "the cache is uncontrolled, as {}; repeated prompts may look faster than they are",
                    printable(reason)
                ));
                CachePolicy::Uncontrolled
            }
            (None, _) => CachePolicy::Cold,
        };
        if shares && clearing == Clearing::Disabled {
            progress.warning("this server can only turn its cache off, so shared prefixes are not reused; use `cache: fresh` to measure them");
        }
        Ok(Self { policy, order, unused: Some(clearing.clone()), achieved: clearing })
    }

    /// The first round clears the cache again.
    pub fn distrust_trial(&mut self) {
        self.unused = None;
    }

    /// Whether the measured entries must meet a cache that the warm-up has not touched.
    pub fn is_strict(&self) -> bool {
        matches!(self.policy, CachePolicy::Cold | CachePolicy::Primed)
    }

    /// Clears the cache if the policy says so. The doubt is that of a strict policy which failed.
    pub fn clear(&mut self, lane: &dyn Lane, salt: Option<String>) -> (Clearing, Option<Doubt>) {
        let clearing = self.unused.take().unwrap_or_else(|| match self.policy {
            CachePolicy::Uncontrolled => self.achieved.clone(),
            _ => lane.clear_cache(&ClearOrder { salt, ..self.order.clone() }),
        });
        if !matches!(self.achieved, Clearing::Untouched(_)) {
            self.achieved = clearing.clone();
        }
        let doubt = match &clearing {
            Clearing::Untouched(reason) if self.is_strict() => Some(Doubt {
                scope: Scope::All,
                reason: format!("the cache could not be reset ({reason}); run again, or use `cache: fresh`"),
            }),
            _ => None,
        };
        (clearing, doubt)
    }

    pub fn summary(&self) -> CacheSummary {
        let detail = match &self.achieved {
            Clearing::Reset => "the target confirmed each reset",
            Clearing::Salted(_) => "each case had a new cache_salt",
            Clearing::Disabled => "requests set cache_prompt to false",
            Clearing::Delegated => "it was left to shard 0",
            Clearing::Absent => "the target has no prefix cache",
            Clearing::Untouched(reason) => reason,
        };
        CacheSummary {
            policy: self.policy,
            cleared: !matches!(self.achieved, Clearing::Untouched(_) | Clearing::Delegated),
            detail: detail.into(),
        }
    }
}
