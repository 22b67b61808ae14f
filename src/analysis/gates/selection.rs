//! Narrows a case and its reference to the requests that a gate's `where` selects.

use super::comparison::{Reference, ReferenceCase};
use crate::{
    analysis::{format::CaseSummary, validity::cache_contamination},
    spec::Gate,
};

/// Calls `judge` with the requests that a gate judges, and with the same requests of the reference.
///
/// Returns `None` if the gate is for another case or variant, or names what this case's target does not have.
pub(super) fn with_selected<T>(
    gate: &Gate,
    case: &CaseSummary,
    reference: Reference,
    judge: impl FnOnce(&CaseSummary, Reference) -> T,
) -> Option<T> {
    if !gate.applies_to(case.key()) {
        return None;
    }
    let Some(selector) = gate.request_selector() else { return Some(judge(case, reference)) };
    let selected = case.select(&selector)?;
    let Reference::Case(whole_reference) = reference else { return Some(judge(&selected, reference)) };

    let selected_runs: Option<Vec<CaseSummary>> = whole_reference.runs().map(|run| run.select(&selector)).collect();
    let Some((latest, earlier)) = selected_runs.as_deref().and_then(<[_]>::split_last) else {
        let reason = format!("the reference's target has no {selector}; compare with one that has");
        let reference = if gate.max_regression.is_some() { Reference::Incomparable(&reason) } else { reference };
        return Some(judge(&selected, reference));
    };
    let mut runs = earlier.iter().chain([latest]);
    let own_mismatch = runs.find_map(|run| cache_contamination::remote_cached_ratio_mismatch(&selected, run));
    let cache_mismatch = own_mismatch.as_deref().or(whole_reference.cache_mismatch);
    let earlier = &Vec::from_iter(earlier);
    let reference = Reference::Case(ReferenceCase { case: latest, earlier, cache_mismatch, ..whole_reference });
    Some(judge(&selected, reference))
}
