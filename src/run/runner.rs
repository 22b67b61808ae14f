//! The main loop of a run. It asks the schedule for the next step, carries that out, and saves the manifest.

use std::mem;

use super::{
    cache_controller::CacheController,
    case_progress::CaseProgress,
    phase_runner::{ActiveCase, PhaseRunner},
    profiling::profiler_issue,
    round::run_round,
    schedule::{NewCase, NextStep, RunSchedule},
    variant_targets::VariantTargets,
};
use crate::{
    analysis::{
        self, Baseline, CaseStats, IssueScope, Manifest, Saturation, StatsOptions, TargetSummary, ValidityIssue,
        VariantSummary,
    },
    error::{ErrorKind, Result},
    results::ResultsFolder,
    text::serialized_name,
};

pub(super) struct Runner<'a> {
    pub folder: &'a ResultsFolder,
    /// Stores the manifest in the results folder.
    pub save_manifest: &'a mut dyn FnMut(&Manifest) -> Result<()>,
    /// The manifest as it is before the first case. Each save copies it, and fills in the cases and the variants.
    pub initial_manifest: Manifest,
    pub baseline: Option<&'a Baseline>,
    pub phase_runner: PhaseRunner<'a>,
    pub targets: VariantTargets,
    /// Each variant has a cache controller.
    pub caches: Vec<CacheController<'a>>,
    pub cases: Vec<CaseProgress>,
}

impl Runner<'_> {
    /// Follows the schedule until it ends or the run is interrupted. Returns the manifest, and each case's statistics.
    pub fn run(mut self, schedule: &dyn RunSchedule) -> Result<(Manifest, Vec<CaseStats>)> {
        let interrupt = self.phase_runner.interrupt;
        loop {
            match schedule.next_step(&self.cases) {
                NextStep::AddCases(cases) => cases.into_iter().for_each(|case| self.add_case(case)),
                NextStep::RunRepeat { case_index } => self.run_repeat_on_live_server(case_index)?,
                NextStep::AddRepeat { case_indices } => {
                    case_indices.into_iter().for_each(|index| self.cases[index].load.repeats += 1);
                }
                NextStep::Finish => break,
            }
            if interrupt.is_requested() {
                break;
            }
            // A run that is killed can be reported on as far as its latest manifest goes.
            let manifest = self.manifest();
            (self.save_manifest)(&manifest)?;
        }

        // Only a run that was not interrupted stores its number of records, which is how a reader knows it is complete.
        let record_count = (!interrupt.is_requested()).then_some(self.phase_runner.recorder.record_count);
        let manifest = Manifest { records: record_count, ..self.manifest() };
        (self.save_manifest)(&manifest)?;
        Ok((manifest, self.cases.into_iter().map(|case| case.outcome.stats).collect()))
    }

    fn stats_options(&self) -> StatsOptions {
        let has_reference = self.phase_runner.run.variants.len() > 1 || self.initial_manifest.has_baseline;
        StatsOptions {
            slo: self.initial_manifest.slo,
            class_slos: self.initial_manifest.class_slos.clone(),
            selectors: StatsOptions::selectors_of(self.initial_manifest.all_gates()),
            keep_outputs: has_reference,
            ..StatsOptions::default()
        }
    }

    fn add_case(&mut self, NewCase { load_index, variant_index, pace }: NewCase) {
        let run = self.phase_runner.run;
        let load = run.case_load(load_index, variant_index, pace);
        let variant_name = run.variants[variant_index].variant.name.clone();
        let mut case = CaseProgress::new(load_index, variant_index, variant_name, load, self.stats_options());
        case.outcome.validity_issues.extend(profiler_issue(&run.variants[variant_index].variant.settings));
        self.cases.push(case);
    }

    /// Runs a case's next repeat, after launching its server if need be. If a launched server ends by itself, so does
    /// the run: its manifest stays that of an unfinished run, which never passes.
    fn run_repeat_on_live_server(&mut self, case_index: usize) -> Result<()> {
        let variant_index = self.cases[case_index].variant_index;
        let variant = &self.phase_runner.run.variants[variant_index].variant;
        match self.targets.launch(variant_index, variant, self.phase_runner.progress) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            launched => launched?,
        }
        let repeated = self.run_repeat(case_index);
        let Some(loss) = self.targets.launcher.check_lost() else { return repeated };

        let case = &mut self.cases[case_index];
        case.outcome.validity_issues.push(ValidityIssue::new(IssueScope::ServerLost, loss.cause));
        // An interrupted run ends anyway, and writes its results.
        if self.phase_runner.interrupt.is_requested() {
            return repeated;
        }
        let error = loss.error.at(case.key());
        let manifest = self.manifest();
        (self.save_manifest)(&manifest)?;
        Err(error
            .fix(format!("read the log; `inferlab report {}` shows what was measured", self.folder.path.display())))
    }

    /// Runs the next round of a case, which is one of its repeats. An interrupted round adds what it has measured.
    fn run_repeat(&mut self, case_index: usize) -> Result<()> {
        let run = self.phase_runner.run;
        let stats_options = self.stats_options();
        let case = &mut self.cases[case_index];
        let variant_index = case.variant_index;

        let target = self.targets.activate(variant_index, &run.variants[variant_index].variant)?;
        let settings = &run.variants[variant_index].variant.settings;
        let active_case =
            ActiveCase { key: case.key(), load: case.load, stats_options: &stats_options, settings, target };
        let round = run.round(case.load_index, case.completed_repeats);
        let outcome = run_round(&mut self.phase_runner, active_case, &mut self.caches[variant_index], round)?;
        case.add_repeat(outcome);
        self.targets.update_engine_facts(variant_index);

        let is_finished = case.has_all_repeats() && !self.phase_runner.interrupt.is_requested();
        if is_finished && self.initial_manifest.search.is_some() {
            self.judge_search_case(case_index);
        } else if is_finished && run.settings().load.stop_when_saturated {
            self.check_saturation(case_index);
        } else if is_finished && run.settings().load.repeat_range().is_some() {
            self.judge_need_for_repeats();
        }
        Ok(())
    }

    /// Once every case has run all its repeats so far, notes which need more. The schedule then adds those.
    fn judge_need_for_repeats(&mut self) {
        if !self.cases.iter().all(CaseProgress::has_all_repeats) {
            return;
        }
        let manifest = self.manifest();
        // The analysis reads the statistics as one slice, and they are too large to copy.
        let options = self.stats_options();
        let take_stats =
            |case: &mut CaseProgress| mem::replace(&mut case.outcome.stats, CaseStats::new(case.load, options.clone()));
        let stats: Vec<CaseStats> = self.cases.iter_mut().map(take_stats).collect();
        let summary = analysis::summarize_run(&manifest, &stats, self.baseline);
        for ((case, stats), summarized) in self.cases.iter_mut().zip(stats).zip(&summary.cases) {
            case.outcome.stats = stats;
            case.needs_more_repeats = analysis::needs_more_repeats(summarized, &summary, &manifest);
        }
    }

    /// Notes whether a case saturated its variant, which makes the schedule skip that variant's higher loads.
    fn check_saturation(&mut self, case_index: usize) {
        let case = &self.cases[case_index];
        let higher_loads = self.phase_runner.run.settings().load.cases().into_iter().skip(case.load_index + 1);
        let skipped: Vec<String> = higher_loads.map(|load| load.name).collect();
        if skipped.is_empty() {
            return;
        }
        let previous = self.cases[..case_index].iter().rfind(|other| other.variant_index == case.variant_index);
        let summarize = |case: &CaseProgress| analysis::summarize_case(&case.to_manifest_entry(), &case.outcome.stats);
        let reason =
            analysis::explain_saturation(&summarize(case), &case.outcome.stats, previous.map(summarize).as_ref());
        self.cases[case_index].saturation = reason.map(|reason| Saturation { reason, skipped });
    }

    /// Gives a search's case its verdict, from which the schedule chooses the next load.
    fn judge_search_case(&mut self, case_index: usize) {
        let manifest = self.manifest();
        let case = &mut self.cases[case_index];
        case.trial = analysis::judge_search_case(&manifest, case_index, &case.outcome.stats);
        if let Some(trial) = case.trial {
            self.phase_runner.progress.notice(&format!("{}: {}", case.key(), serialized_name(trial.verdict)));
        }
    }

    /// Builds the manifest of the run so far.
    fn manifest(&self) -> Manifest {
        let variants = self.phase_runner.run.variants.iter().enumerate().map(|(index, resolved)| {
            let mut target = TargetSummary { loaded: self.targets.engine_facts(index), ..resolved.target.clone() };
            self.targets.launcher.complete_summary(&resolved.variant.settings, &mut target);
            VariantSummary {
                name: resolved.variant.name.clone(),
                target,
                cache: self.caches[index].summary(),
                cost: resolved.variant.settings.cost,
            }
        });
        Manifest {
            variants: variants.collect(),
            cases: self.cases.iter().map(CaseProgress::to_manifest_entry).collect(),
            ..self.initial_manifest.clone()
        }
    }
}
