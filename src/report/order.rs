//! Puts the cases of a run in the order of their loads. `summary.json` keeps the order in which they were measured.

use super::{configuration::Configuration, data::Report};
use crate::{
    analysis::{Activity, Baseline, CaseStats, CaseSummary, Summary},
    spec::Pace,
};

/// A report whose cases are sorted by point and by load. Its gates and comparisons follow their cases.
pub(super) struct SortedReport<'a> {
    pub summary: Summary,
    /// The samples of each case, in the order of `summary.cases`.
    pub case_stats: Vec<&'a CaseStats>,
    /// The charts over time of each case, in the order of `summary.cases`.
    pub activities: Vec<&'a Activity>,
    pub baseline: Option<&'a Baseline>,
}

impl<'a> SortedReport<'a> {
    pub fn new(report: &'a Report) -> Self {
        let order = sorted_indexes(&report.summary);
        let mut summary = report.summary.clone();
        summary.cases = order.iter().map(|&index| report.summary.cases[index].clone()).collect();

        let mut gates = std::mem::take(&mut summary.gates);
        gates.sort_by_cached_key(|gate| summary.position_of(gate.measured.case_key()));
        summary.gates = gates;
        let mut comparisons = std::mem::take(&mut summary.comparisons);
        comparisons.sort_by_cached_key(|comparison| summary.position_of(comparison.case_key()));
        summary.comparisons = comparisons;

        Self {
            summary,
            case_stats: order.iter().map(|&index| &report.case_stats[index]).collect(),
            activities: order.iter().map(|&index| &report.activities[index]).collect(),
            baseline: report.baseline.as_ref(),
        }
    }
}

/// Returns the number by which loads of one kind are ordered. A ramp is the only load of its configuration.
pub(super) fn load_level(pace: Pace) -> f64 {
    pace.level().unwrap_or_default()
}

fn sorted_indexes(summary: &Summary) -> Vec<usize> {
    // Variants that share their loads stand side by side. Each variant of a search has loads of its own.
    let first_of_group = |case: &CaseSummary| {
        summary.cases.iter().position(|other| match summary.search.is_empty() {
            true => other.point == case.point,
            false => Configuration::of_case(other.key()) == Configuration::of_case(case.key()),
        })
    };
    let groups: Vec<_> = summary.cases.iter().map(first_of_group).collect();
    let pace = |index: usize| summary.cases[index].load.pace;

    let mut indexes: Vec<usize> = (0..summary.cases.len()).collect();
    indexes.sort_by(|&a, &b| {
        let by_kind = pace(a).is_open_loop().cmp(&pace(b).is_open_loop());
        groups[a].cmp(&groups[b]).then(by_kind).then(load_level(pace(a)).total_cmp(&load_level(pace(b))))
    });
    indexes
}
