//! The results that one case of one variant has so far. The runner adds each repeat, and the schedule reads them.

use super::phase_outcome::PhaseOutcome;
use crate::{
    analysis::{CaseLoad, CasePlan, IssueScope, Saturation, StatsOptions, Trial, ValidityIssue},
    case_key::CaseKey,
};

/// An embedded engine that lost more than this share of its CPU time to other processes was not measured fairly.
const MAX_CONTENTION: f64 = 0.1;

pub(super) struct CaseProgress {
    /// The position of the case's load among the spec's loads, or among the steps of its search.
    pub load_index: usize,
    pub variant_index: usize,
    name: String,
    variant_name: Option<String>,
    pub load: CaseLoad,
    pub completed_repeats: u32,
    /// The merged outcome of all phases of all completed repeats.
    pub outcome: PhaseOutcome,
    /// The verdict on a search's case, once all its repeats have run.
    pub trial: Option<Trial>,
    /// With adaptive repeats, whether the gates asked for another when they were last judged.
    pub needs_more_repeats: bool,
    /// It is set if the variant's higher loads are to be skipped.
    pub saturation: Option<Saturation>,
}

impl CaseProgress {
    pub fn new(
        load_index: usize,
        variant_index: usize,
        variant_name: Option<String>,
        load: CaseLoad,
        options: StatsOptions,
    ) -> Self {
        Self {
            load_index,
            variant_index,
            name: load.pace.name(),
            variant_name,
            load,
            completed_repeats: 0,
            outcome: PhaseOutcome::empty(load, options),
            trial: None,
            needs_more_repeats: false,
            saturation: None,
        }
    }

    pub fn key(&self) -> CaseKey<'_> {
        CaseKey::new(&self.name, self.variant_name.as_deref())
    }

    pub fn has_all_repeats(&self) -> bool {
        self.completed_repeats >= self.load.repeats
    }

    pub fn add_repeat(&mut self, outcome: PhaseOutcome) {
        self.outcome.merge(outcome);
        self.completed_repeats += 1;
        self.check_contention();
    }

    /// The contention is that of all repeats so far, so its issue replaces an earlier one.
    fn check_contention(&mut self) {
        if let Some(share) = self.outcome.contention.lost_fraction()
            && share > MAX_CONTENTION
        {
            let reason = format!(
                "other processes took {:.0}% of the engine's processor time, so it looks slower than it is; run again on a quiet machine",
                100.0 * share
            );
            let issues = &mut self.outcome.validity_issues;
            issues.retain(|issue| issue.scope != IssueScope::Machine);
            issues.push(ValidityIssue::new(IssueScope::Machine, reason));
        }
    }

    /// Returns the case as the manifest stores it.
    pub fn to_manifest_entry(&self) -> CasePlan {
        let mut plan = CasePlan::new(self.key(), self.load);
        plan.client = self.outcome.client_lag.client_load();
        plan.saturation = self.saturation.clone();
        for issue in &self.outcome.validity_issues {
            plan.add_issue(issue.clone());
        }
        plan
    }
}
