//! Carries out the spec's `cache` policy, and keeps the account of what it achieved.

use tokio::runtime::Runtime;

use crate::{
    analysis::{CacheSummary, Doubt, Scope},
    error::{Error, Result},
    progress::Progress,
    spec::{CachePolicy, Settings},
    target::{Clearing, Target},
    text::{name_of, printable},
    workload::Population,
};

pub(super) struct Keeper {
    pub policy: CachePolicy,
    /// The entries share prefixes on purpose, so turning the cache off is no way to clear it.
    keep_sharing: bool,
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
        target: &impl Target,
        runtime: &Runtime,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let shares = population.shares_prefixes();
        let keep_sharing = shares && matches!(spec.cache, Some(CachePolicy::Fresh | CachePolicy::Primed));
        let clearing = match spec.cache {
            Some(CachePolicy::Uncontrolled) => Clearing::Untouched("nothing was done".into()),
            _ => runtime.block_on(target.clear_cache(keep_sharing)),
        };
        let policy = match (spec.cache, &clearing) {
            (Some(policy @ (CachePolicy::Cold | CachePolicy::Primed)), Clearing::Untouched(reason)) => {
                return Err(Error::unavailable(format!(
                    "`cache: {}` needs a verified reset, but {}",
                    name_of(policy),
                    printable(reason)
                ))
                .fix("use `cache: fresh`, or set `target.server` if the dialect was not detected"));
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
        Ok(Self { policy, keep_sharing, unused: Some(clearing.clone()), achieved: clearing })
    }

    /// Whether the measured entries must meet a cache that the warm-up has not touched.
    pub fn is_strict(&self) -> bool {
        matches!(self.policy, CachePolicy::Cold | CachePolicy::Primed)
    }

    /// Clears the cache if the policy says so. The doubt is that of a strict policy which failed.
    pub fn clear(&mut self, target: &impl Target, runtime: &Runtime) -> (Clearing, Option<Doubt>) {
        let clearing = self.unused.take().unwrap_or_else(|| match self.policy {
            CachePolicy::Uncontrolled => self.achieved.clone(),
            _ => runtime.block_on(target.clear_cache(self.keep_sharing)),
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
            Clearing::Absent => "the target has no prefix cache",
            Clearing::Untouched(reason) => reason,
        };
        CacheSummary {
            policy: self.policy,
            cleared: !matches!(self.achieved, Clearing::Untouched(_)),
            detail: detail.into(),
        }
    }
}
