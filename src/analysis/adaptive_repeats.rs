//! Decides which cases of a run need another repeat, and warns if a baseline is too noisy for its gates.

use super::{
    format::{CaseSummary, Manifest, Summary, VariantSummary},
    gates::{BaselineFitness, baseline_fitness},
};

/// Returns whether another repeat could decide one of a case's gates, or make it a better baseline for one.
pub(crate) fn needs_more_repeats(case: &CaseSummary, summary: &Summary, manifest: &Manifest) -> bool {
    if summary.gates.iter().any(|gate| gate.needs_more_repeats && gate.measured.case_key() == case.key()) {
        return true;
    }
    if !manifest.is_made_as_baseline() {
        return false;
    }
    // Without a regression gate, nothing says how precise the baseline must be.
    if manifest.all_gates().all(|gate| gate.max_regression.is_none()) {
        return !case.has_many_failures();
    }
    fitness_for_each_gate(case, summary, manifest).iter().any(|fitness| fitness.needs_more_repeats)
}

/// Adds the warnings of a run that is made as a baseline.
pub(super) fn add_baseline_warnings(summary: &mut Summary, manifest: &Manifest) {
    if !manifest.is_made_as_baseline() || !manifest.is_complete() {
        return;
    }
    for index in 0..summary.cases.len() {
        let fitness = fitness_for_each_gate(&summary.cases[index], summary, manifest);
        summary.cases[index].warnings.extend(fitness.into_iter().filter_map(|fitness| fitness.warning));
    }

    let variants: Vec<_> = manifest.variants.iter().map(VariantSummary::selectable_values).collect();
    if summary.baseline.is_none() && manifest.gates.iter().any(|gate| gate.needs_baseline(&variants)) {
        summary.warnings.push(Summary::UNJUDGED_GATES_WARNING.into());
    }
}

fn fitness_for_each_gate(case: &CaseSummary, summary: &Summary, manifest: &Manifest) -> Vec<BaselineFitness> {
    manifest.all_gates().filter_map(|gate| baseline_fitness(gate, case, summary.cache.policy)).collect()
}
