//! Turns the accumulated records of one case into its summary.

use super::{
    capacity,
    format::{CasePlan, CaseSummary, SelectionSummary},
    stats::{CaseStats, MetricsAccumulator, SelectionStats},
    validity::{self, LagBounds},
};
use crate::metric::ratio;

/// Returns the figures of a case, with the validity issues and warnings that its own records give rise to.
pub(crate) fn summarize_case(plan: &CasePlan, stats: &CaseStats) -> CaseSummary {
    let listed_repeats = if plan.load.repeats > 1 { plan.load.repeats } else { 0 };
    let mut case = CaseSummary {
        name: plan.name.clone(),
        variant: plan.variant.clone(),
        point: None,
        load: plan.load,
        pooled: stats.pooled_figures(),
        repeats: (0..listed_repeats).map(|repeat| stats.repeat_figures(repeat)).collect(),
        breakdowns: stats.breakdowns(),
        selections: Vec::new(),
        selected_failures: stats.selected_failures.clone(),
        highest_good_ratio: None,
        ramp: stats.ramp_parts().map(capacity::ramp_figures),
        saturation: plan.saturation.clone(),
        reconnects: stats.pooled.reconnects,
        errors: stats.pooled.errors.clone(),
        client: plan.client,
        server: None,
        findings: Vec::new(),
        validity_issues: Vec::new(),
        warnings: Vec::new(),
    };

    let issues_in_records = validity::find_issues(&case, stats);
    for issue in plan.validity_issues.iter().cloned().chain(issues_in_records) {
        case.add_issue(issue);
    }
    case.warnings.extend(validity::find_warnings(&case, &stats.anomalies));
    case.warnings.extend(capacity::ramp_warning(&case));
    case.warnings.extend(case.saturation.as_ref().map(capacity::saturation_warning));

    case.highest_good_ratio = highest_good_ratio(&case, &stats.pooled);
    case.selections = stats.selections.iter().map(|selection| summarize_selection(&case, selection)).collect();
    case
}

/// Returns the figures of the requests that a gate selects. They are checked again, because what is wrong with one
/// replica or model may be too small a part of the case to show there.
fn summarize_selection(case: &CaseSummary, stats: &SelectionStats) -> SelectionSummary {
    let mut selection = SelectionSummary {
        selector: stats.selector.clone(),
        pooled: stats.pooled_figures(&case.pooled),
        repeats: stats.repeat_figures(&case.repeats),
        highest_good_ratio: None,
        validity_issues: Vec::new(),
    };
    let as_case = case.narrowed_to(&selection);
    selection.validity_issues = validity::find_selection_issues(&as_case, stats);
    selection.highest_good_ratio = highest_good_ratio(&as_case, &stats.pooled);
    selection
}

fn highest_good_ratio(case: &CaseSummary, accumulator: &MetricsAccumulator) -> Option<f64> {
    let lag = LagBounds::of(case);
    let max_good = accumulator.slo()?.max_good_requests(lag.delayed_requests, lag.from_due_ms);
    ratio(max_good as f64, case.pooled.requests.sampled() as f64)
}
