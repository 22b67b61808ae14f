//! Turns the accumulated records of one case into its summary.

use super::{
    format::{CasePlan, CaseSummary},
    stats::{Breakdown, CaseStats},
    validity::{self, LagBounds},
};
use crate::metric::ratio;

/// Returns the figures of a case, with the validity issues and warnings that its own records give rise to.
pub(crate) fn summarize_case(plan: &CasePlan, stats: &CaseStats) -> CaseSummary {
    let listed_repeats = if plan.load.repeats > 1 { plan.load.repeats } else { 0 };
    let mut case = CaseSummary {
        name: plan.name.clone(),
        variant: plan.variant.clone(),
        load: plan.load,
        pooled: stats.pooled_figures(),
        repeats: (0..listed_repeats).map(|repeat| stats.figures_of(Breakdown::Repeat(repeat))).collect(),
        highest_good_ratio: None,
        reconnects: stats.pooled.reconnects,
        errors: stats.pooled.errors.clone(),
        client: plan.client,
        validity_issues: Vec::new(),
        warnings: Vec::new(),
    };

    let issues_in_records = validity::find_issues(&case, stats);
    for issue in plan.validity_issues.iter().cloned().chain(issues_in_records) {
        case.add_issue(issue);
    }
    case.warnings.extend(validity::find_warnings(&case, &stats.anomalies));

    if let Some(slo) = &stats.pooled.slo {
        let lag = LagBounds::of(&case);
        let max_good = slo.max_good_requests(lag.delayed_requests, lag.from_due_ms);
        case.highest_good_ratio = ratio(max_good as f64, case.pooled.requests.attempted as f64);
    }
    case
}
