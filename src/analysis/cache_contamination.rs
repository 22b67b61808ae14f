//! Notices when a prefix cache may have favoured one repeat, run or variant over another.

use super::{CacheSummary, CaseSummary, Figures, IssueScope, TargetSummary};
use crate::spec::{CachePolicy, Pace};

/// Two runs of the same prompts have about the same share of them cached.
const CACHED_RATIO_TOLERANCE: f64 = 0.05;
/// A smaller gain in TTFT than this is noise.
const SMALLEST_GAIN_MS: f64 = 2.0;
/// The shares of an earlier TTFT below which a later run, and a later repeat or case, look warm.
const WARM_RUN: f64 = 0.9;
const WARM_REPEAT: f64 = 0.75;

/// A case, with the target that it was sent to.
#[derive(Clone, Copy)]
pub(super) struct CaseOnTarget<'a> {
    pub case: &'a CaseSummary,
    pub target: &'a TargetSummary,
    pub cache: &'a CacheSummary,
}

/// Doubts a case whose later repeats were much quicker than its first, on a server that may have kept the prompts.
pub(super) fn check_repeats(case: &mut CaseSummary, cache: &CacheSummary) {
    let [first, later @ ..] = &case.repeats[..] else { return };
    // A server that counts its cached tokens is judged by those.
    let may_be_warm =
        cache.may_be_warm() && cache.policy != CachePolicy::Fresh && case.pooled.metrics.cached_ratio.is_none();
    if may_be_warm && later.iter().all(|repeat| has_gained(first, repeat, WARM_REPEAT)) {
        let reason = "the later repeats sent the same prompts as the first and were much quicker, so they look cached; use `cache: fresh`, or turn the server's prefix cache off";
        case.add_doubt(IssueScope::Cache, reason.into());
    }
}

/// Why a case and its reference did different work, if their servers cached different shares of the prompts.
pub(super) fn other_cached_share(own: CaseOnTarget, reference: CaseOnTarget) -> Option<String> {
    let now = own.case.pooled.metrics.cached_ratio?;
    let before = reference.case.pooled.metrics.cached_ratio?;
    // The embedded engine's cache holds only what this run put there, so a difference is the engine's own merit.
    let are_remote = own.target.url.is_some() || reference.target.url.is_some();
    (are_remote && (now - before).abs() > CACHED_RATIO_TOLERANCE).then(|| {
        format!(
            "{:.0}% of the prompt tokens were cached, and {:.0}% in the reference, so the two did different work; give both the same cache",
            100.0 * now,
            100.0 * before
        )
    })
}

/// Why a case looks warmed by its reference, if it does.
pub(super) fn warmed_by_reference(own: CaseOnTarget, reference: CaseOnTarget) -> Option<String> {
    (may_share_cache(own, reference) && has_gained(&reference.case.pooled, &own.case.pooled, WARM_RUN)).then(|| {
        "the reference sent the same prompts to the same server, whose cache could not be cleared, so the gain in TTFT may be the cache's; restart the server before each run and make the baseline again, or use a `random` source".into()
    })
}

/// Why a case looks warmed by another case of its run, if it does.
pub(super) fn warmed_by_case(own: CaseOnTarget, other: CaseOnTarget) -> Option<String> {
    // A lighter load is quicker without any cache.
    let is_no_lighter = match (own.case.load.pace, other.case.load.pace) {
        (Pace::Closed { concurrency }, Pace::Closed { concurrency: other }) => concurrency >= other,
        (Pace::Open { rate, .. }, Pace::Open { rate: other, .. }) => rate >= other,
        _ => true,
    };
    let has_same_prompts = own.case.name == other.case.name || own.cache.policy != CachePolicy::Fresh;
    let looks_warm = is_no_lighter && has_gained(&other.case.pooled, &own.case.pooled, WARM_REPEAT);
    (has_same_prompts && looks_warm && may_share_cache(own, other)).then(|| {
        format!(
            "{} sent the same prompts to the same server, whose cache could not be cleared, and was much slower, so this case looks cached; turn the server's prefix cache off, or use a `random` source",
            other.case.label()
        )
    })
}

/// What to say of a case that may have been warm, although nothing shows it.
pub(super) fn warning(own: CaseOnTarget, reference: CaseOnTarget) -> Option<String> {
    (may_share_cache(own, reference) && !own.cache.cleared).then(|| {
        "the reference sent the same prompts to the same server, whose cache could not be cleared; unless the server was restarted since, or has no prefix cache, this case looks faster than it is".into()
    })
}

/// Whether a case may have met the reference's prompts in a cache, with no counts to tell.
fn may_share_cache(own: CaseOnTarget, reference: CaseOnTarget) -> bool {
    own.case.pooled.metrics.cached_ratio.is_none()
        && own.cache.may_be_warm()
        && own.target.is_same_server(reference.target)
}

/// Whether the median time to the first token, or without a stream to the reply, fell below `share` of what it was.
fn has_gained(before: &Figures, after: &Figures, share: f64) -> bool {
    let median = |figures: &Figures| Some(figures.metrics.ttft_ms.or(figures.metrics.latency_ms)?.p50);
    median(before)
        .zip(median(after))
        .is_some_and(|(before, after)| after < share * before && before - after > SMALLEST_GAIN_MS)
}
