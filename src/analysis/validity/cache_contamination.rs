//! Detects when a server's prefix cache may have favoured one repeat, case, variant or run over another.

use crate::{
    analysis::format::{CacheSummary, CaseSummary, Figures, IssueScope, Summary, TargetSummary, ValidityIssue},
    spec::{CachePolicy, Pace},
};

/// The cached shares of two runs of the same prompts may differ by this much.
const CACHED_RATIO_TOLERANCE: f64 = 0.05;
/// The ideal share is partly an estimate, which a cache that started empty may exceed by this much.
const MAX_EXCESS_OVER_IDEAL: f64 = 0.01;
/// A smaller gain in TTFT than this is noise.
const MIN_GAIN_MS: f64 = 2.0;
/// A case looks cached if its TTFT is below this share of its reference's.
const CACHED_SHARE_OF_REFERENCE: f64 = 0.9;
/// A repeat or a case looks cached if its TTFT is below this share of an earlier one's in the same run.
const CACHED_SHARE_WITHIN_RUN: f64 = 0.75;

/// A case, with the target that it was sent to and the state of that target's cache.
#[derive(Clone, Copy)]
pub(crate) struct CaseOnTarget<'a> {
    pub case: &'a CaseSummary,
    pub target: &'a TargetSummary,
    pub cache: &'a CacheSummary,
}

impl<'a> CaseOnTarget<'a> {
    /// Returns the case at `index` among a summary's cases.
    pub fn new(summary: &'a Summary, index: usize) -> Self {
        let case = &summary.cases[index];
        Self { case, target: summary.target_of(case), cache: summary.cache_of(case) }
    }
}

/// Returns an issue if the later repeats of a case were much quicker than the first, on a server that may have cached them.
pub(crate) fn warmed_by_first_repeat(case: &CaseSummary, cache: &CacheSummary) -> Option<ValidityIssue> {
    let [first, later @ ..] = &case.repeats[..] else { return None };
    let has_same_prompts = cache.policy != CachePolicy::Fresh;
    // A server that counts its cached tokens is judged by those counts instead.
    let lacks_counts = case.pooled.metrics.cached_ratio.is_none();
    let looks_cached = later.iter().all(|repeat| is_quicker(repeat, first, CACHED_SHARE_WITHIN_RUN));
    (cache.may_be_warm() && has_same_prompts && lacks_counts && looks_cached).then(|| {
        cache_issue(
            "the later repeats sent the same prompts as the first and were much quicker, so they look cached; use `cache: fresh`, or turn the server's prefix cache off",
        )
    })
}

/// Returns an issue if a case was quicker than its reference, which may have left the prompts in the server's cache.
pub(crate) fn warmed_by_reference(current: CaseOnTarget, reference: CaseOnTarget) -> Option<ValidityIssue> {
    let looks_cached = is_quicker(&current.case.pooled, &reference.case.pooled, CACHED_SHARE_OF_REFERENCE);
    (may_share_cache(current, reference) && looks_cached).then(|| {
        cache_issue(
            "the reference sent the same prompts to the same server, whose cache could not be cleared, so the gain in TTFT may be the cache's; restart the server before each run and make the baseline again, or use a `random` source",
        )
    })
}

/// Returns an issue if a case was much quicker than an earlier case of its run that sent the same prompts.
pub(crate) fn warmed_by_earlier_case(current: CaseOnTarget, earlier: CaseOnTarget) -> Option<ValidityIssue> {
    // A lighter load is quicker without any cache.
    let is_lighter = match (current.case.load.pace, earlier.case.load.pace) {
        (Pace::Closed { concurrency }, Pace::Closed { concurrency: earlier }) => concurrency < earlier,
        (Pace::Open { rate, .. }, Pace::Open { rate: earlier, .. }) => rate < earlier,
        (Pace::Trace { trace, .. }, Pace::Trace { trace: earlier, .. }) => trace.speed < earlier.speed,
        _ => false,
    };
    let has_same_prompts =
        current.case.key().has_same_load(earlier.case.key()) || current.cache.policy != CachePolicy::Fresh;
    let looks_cached = !is_lighter && is_quicker(&current.case.pooled, &earlier.case.pooled, CACHED_SHARE_WITHIN_RUN);
    (has_same_prompts && looks_cached && may_share_cache(current, earlier)).then(|| {
        cache_issue(format!(
            "{} sent the same prompts to the same server, whose cache could not be cleared, and was much slower, so this case looks cached; turn the server's prefix cache off, or use a `random` source",
            earlier.case.key()
        ))
    })
}

/// Returns whether a case may have found its prompts in a cache that `earlier` filled, at another point of a sweep.
pub(crate) fn shares_uncleared_cache(current: CaseOnTarget, earlier: CaseOnTarget) -> bool {
    may_share_cache(current, earlier) && !current.cache.cleared
}

/// Returns whether a case was so much quicker than one of an earlier point of its sweep that it looks cached.
pub(crate) fn looks_warmed_by_earlier_point(current: CaseOnTarget, earlier: CaseOnTarget) -> bool {
    let has_same_load = current.case.name == earlier.case.name;
    let is_warmed_like_a_variant = has_same_load && warmed_by_reference(current, earlier).is_some();
    // Whatever their loads, the first cases of two points send the start of the same population.
    let any_load = CacheSummary { policy: CachePolicy::Uncontrolled, ..current.cache.clone() };
    is_warmed_like_a_variant || warmed_by_earlier_case(CaseOnTarget { cache: &any_load, ..current }, earlier).is_some()
}

/// Returns why a case and its reference did different work, if their servers cached different shares of the prompts.
pub(crate) fn cached_ratio_mismatch(current: CaseOnTarget, reference: CaseOnTarget) -> Option<String> {
    // The embedded engine's cache holds only what its own run put there, so a difference is the engine's own merit.
    let has_remote_target = current.target.url.is_some() || reference.target.url.is_some();
    remote_cached_ratio_mismatch(current.case, reference.case).filter(|_| has_remote_target)
}

/// Does the same for requests that are known to have gone to a server.
pub(crate) fn remote_cached_ratio_mismatch(current: &CaseSummary, reference: &CaseSummary) -> Option<String> {
    let current_ratio = current.pooled.metrics.cached_ratio?;
    let reference_ratio = reference.pooled.metrics.cached_ratio?;
    // How much of its own history a session finds cached is what a run of sessions measures.
    if current.load.counts_sessions && reuses_only_its_own(current) && reuses_only_its_own(reference) {
        return None;
    }
    ((current_ratio - reference_ratio).abs() > CACHED_RATIO_TOLERANCE).then(|| {
        format!(
            "{:.0}% of the prompt tokens were cached, and {:.0}% in the reference, so the two did different work; give both the same cache",
            100.0 * current_ratio,
            100.0 * reference_ratio
        )
    })
}

/// Returns whether the case's own requests explain all that the server took from its cache.
fn reuses_only_its_own(case: &CaseSummary) -> bool {
    let metrics = &case.pooled.metrics;
    let ratios = metrics.cached_ratio.zip(metrics.ideal_cached_ratio);
    ratios.is_some_and(|(cached, ideal)| cached <= ideal + MAX_EXCESS_OVER_IDEAL)
}

/// Returns a warning if the reference may have warmed the cache for a case, although the figures do not show it.
pub(crate) fn shared_cache_warning(current: CaseOnTarget, reference: CaseOnTarget) -> Option<String> {
    (may_share_cache(current, reference) && !current.cache.cleared).then(|| {
        "the reference sent the same prompts to the same server, whose cache could not be cleared; unless the server was restarted since, or has no prefix cache, this case looks faster than it is".into()
    })
}

fn cache_issue(reason: impl Into<String>) -> ValidityIssue {
    ValidityIssue::new(IssueScope::Cache, reason)
}

/// Returns whether a case may have found the other's prompts in a cache, on a server that reports no cached tokens.
fn may_share_cache(current: CaseOnTarget, other: CaseOnTarget) -> bool {
    current.case.pooled.metrics.cached_ratio.is_none()
        && current.cache.may_be_warm()
        && current.target.is_same_server(other.target)
}

/// Returns whether the later median TTFT is below `share` of the earlier one. Without streaming, latency is compared.
fn is_quicker(later: &Figures, earlier: &Figures, share: f64) -> bool {
    let median_ms = |figures: &Figures| Some(figures.metrics.ttft_ms.or(figures.metrics.latency_ms)?.p50);
    let (Some(later_ms), Some(earlier_ms)) = (median_ms(later), median_ms(earlier)) else { return false };
    later_ms < share * earlier_ms && earlier_ms - later_ms > MIN_GAIN_MS
}
