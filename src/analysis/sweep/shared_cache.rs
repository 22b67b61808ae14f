//! Finds the cases of a point whose prompts the server may have cached at another point, or in a dropped attempt.

use super::join::JudgedPoint;
use crate::analysis::{
    format::{IssueScope, SweepManifest},
    validity::cache_contamination::{CaseOnTarget, looks_warmed_by_earlier_point, shares_uncleared_cache},
};

const FIX: &str = "turn the server's prefix cache off, or use a `random` source with the default `cache`";

pub(super) enum CacheFinding {
    /// The figures cannot be trusted.
    Doubt(String),
    /// The cache may have been warm, although the figures do not show it.
    Warning(String),
}

/// Returns an item for each case of the `current` point, which is one of `all`.
pub(super) fn find(sweep: &SweepManifest, all: &[JudgedPoint], current: &JudgedPoint) -> Vec<Option<CacheFinding>> {
    let earlier_points: Vec<&JudgedPoint> =
        all.iter().filter(|other| started_before(other, current) && may_share_prompts(other, current)).collect();
    let started_at = &current.summary.environment.started_at;
    let earlier_attempts = sweep.dropped_attempts.iter().filter(|attempt| attempt.started_at <= *started_at);
    let attempted_targets: Vec<_> = earlier_attempts.flat_map(|attempt| &attempt.targets).collect();
    let check_case = |index| {
        let case = CaseOnTarget::new(&current.summary, index);
        if !case.cache.may_be_warm() || case.case.has_issue(IssueScope::Cache) {
            return None;
        }
        // A dropped attempt left no figures with which this case could be compared.
        if attempted_targets.iter().any(|target| shares_uncleared_cache(case, CaseOnTarget { target, ..case })) {
            return Some(CacheFinding::Doubt(format!(
                "an unfinished attempt at a point may have sent the same prompts to the same server, whose cache could not be cleared; {FIX}"
            )));
        }
        compare_with_earlier_points(sweep, case, &earlier_points)
    };
    (0..current.summary.cases.len()).map(check_case).collect()
}

fn compare_with_earlier_points(
    sweep: &SweepManifest,
    case: CaseOnTarget,
    earlier_points: &[&JudgedPoint],
) -> Option<CacheFinding> {
    let mut is_cache_shared = false;
    for point in earlier_points {
        for index in 0..point.summary.cases.len() {
            let earlier = CaseOnTarget::new(&point.summary, index);
            if looks_warmed_by_earlier_point(case, earlier) {
                return Some(CacheFinding::Doubt(format!(
                    "{} may have sent the same prompts to the same server, whose cache could not be cleared, and was slower, so this case looks cached; {FIX}",
                    earlier.case.key().at_point(Some(&sweep.points[point.index].point))
                )));
            }
            is_cache_shared = is_cache_shared || shares_uncleared_cache(case, earlier);
        }
    }
    is_cache_shared.then(|| {
        CacheFinding::Warning(
            "an earlier point may have sent the same prompts to the same server, whose cache could not be cleared; unless the server has no prefix cache, this case looks faster than it is".into(),
        )
    })
}

/// A resumed sweep may run a point after those that follow it in the spec.
fn started_before(first: &JudgedPoint, second: &JudgedPoint) -> bool {
    let order = first.summary.environment.started_at.cmp(&second.summary.environment.started_at);
    order.then(first.index.cmp(&second.index)).is_lt()
}

/// Populations with different digests can still have prompts or prefixes in common, unless their sources differ too.
fn may_share_prompts(first: &JudgedPoint, second: &JudgedPoint) -> bool {
    let first_source = first.summary.population.source_sha256.as_ref();
    let second_source = second.summary.population.source_sha256.as_ref();
    first_source.is_none() || second_source.is_none() || first_source == second_source
}
