//! Gives each case its server's figures and its findings, unless something else would explain what they show.

use super::{
    cache_misses,
    evidence::{Evidence, MIN_REQUESTS},
    kv_cache_full, prefill_stalls, queueing, replica_imbalance,
};
use crate::{
    analysis::{
        format::{CaseSummary, Finding, FindingKind, IssueScope, Manifest, ServerFigures, Summary, VariantSummary},
        server::ServerView,
        stats::CaseStats,
    },
    spec::CachePolicy,
    wire::dialect::CacheResetMethod,
};

/// Returns the finding's message, if the evidence shows its cause.
type Finder = fn(Evidence) -> Option<String>;

const FINDERS: [(FindingKind, Finder); 5] = [
    (FindingKind::Queueing, queueing::find),
    (FindingKind::KvCacheFull, kv_cache_full::find),
    (FindingKind::CacheMisses, cache_misses::find),
    (FindingKind::ReplicaImbalance, replica_imbalance::find),
    (FindingKind::PrefillStalls, prefill_stalls::find),
];

pub(in crate::analysis) fn explain_cases(summary: &mut Summary, manifest: &Manifest, stats: &[CaseStats]) {
    // The server's figures cover the requests of all shards, and one shard has only its own records.
    let has_all_records = !summary.is_partial();
    for (case, stats) in summary.cases.iter_mut().zip(stats) {
        let server = ServerView::new(case, stats);
        case.warnings.extend_from_slice(&server.warnings);
        if has_all_records {
            let variant = manifest.variants.iter().find(|variant| variant.owns(case.key()));
            let is_cache_turned_off = variant.is_some_and(|variant| turns_cache_off(variant, case));
            case.findings = find_all(Evidence { case, stats, server: &server, is_cache_turned_off });
            if let Some(evidence) = &server.other_traffic {
                case.warnings.push(format!("{evidence}, so its figures probably include other clients' requests"));
            }
        }
        case.server = Some(server.figures).filter(|figures| *figures != ServerFigures::default());
    }
}

pub(super) fn find_all(evidence: Evidence) -> Vec<Finding> {
    let Evidence { case, server, .. } = evidence;
    if case.pooled.requests.ok < MIN_REQUESTS || server.other_traffic.is_some() {
        return Vec::new();
    }
    let are_times_distorted = case.has_issue(IssueScope::Latencies) || case.has_issue(IssueScope::Profiled);
    let depends_on_times =
        |kind| matches!(kind, FindingKind::Queueing | FindingKind::ReplicaImbalance | FindingKind::PrefillStalls);
    let finders = FINDERS.into_iter().filter(|&(kind, _)| !(are_times_distorted && depends_on_times(kind)));
    finders.filter_map(|(kind, find)| Some(Finding { kind, message: find(evidence)? })).collect()
}

/// Under `cache: cold`, a server without a reset route is asked not to use its cache. Sessions keep theirs.
fn turns_cache_off(variant: &VariantSummary, case: &CaseSummary) -> bool {
    let method = variant.target.server.map(|dialect| dialect.profile().capabilities.cache_reset);
    matches!(method, Some(CacheResetMethod::DisablePerRequest))
        && variant.cache.policy == CachePolicy::Cold
        && !case.load.counts_sessions
}
