//! The order of a run: its repeats, cases and variants, or the steps of its search.

use super::{
    arms::VariantTargets,
    measure::Measurement,
    prepare::{Workload, case_load},
    recorder::Recorder,
    shard::Timetable,
};
use crate::{
    analysis::{self, CaseLoad, CasePlan, CaseStats, Manifest},
    drive::ClientLagMonitor,
    error::Result,
    interrupt::Interrupt,
    progress::Progress,
    results::{ResultsFolder, folder::MANIFEST},
    spec::{Pace, RequestSettings, Search, Settings},
    text::name_of,
};

pub(super) struct Runner<'a> {
    pub spec: &'a Settings,
    /// The `request` of each variant.
    pub settings: Vec<RequestSettings>,
    pub workload: &'a Workload,
    pub folder: &'a ResultsFolder,
    pub progress: &'a dyn Progress,
    pub interrupt: &'a Interrupt,
    pub arms: VariantTargets,
    pub recorder: Recorder<'a>,
    pub timetable: Option<Timetable>,
    pub manifest: Manifest,
    /// One for each of the manifest's cases.
    pub accounts: Vec<(CaseStats, ClientLagMonitor)>,
}

/// One case of one variant.
#[derive(Clone, Copy)]
struct CaseRun {
    /// Among the spec's cases, or the search's steps.
    case: usize,
    variant: usize,
    /// Among the manifest's cases.
    account: usize,
}

impl Runner<'_> {
    pub fn run(mut self) -> Result<(Manifest, Vec<CaseStats>)> {
        match &self.spec.load.search {
            Some(search) => self.search(search)?,
            None => self.sweep()?,
        }
        self.manifest.records = (!self.interrupt.is_requested()).then_some(self.recorder.count);
        self.save()?;
        Ok((self.manifest, self.accounts.into_iter().map(|(account, _)| account).collect()))
    }

    fn sweep(&mut self) -> Result<()> {
        let mut cases = Vec::new();
        for (index, case) in self.spec.load.cases().iter().enumerate() {
            let load = case_load(self.spec, case);
            cases.push((0..self.arms.all.len()).map(|variant| self.enter(index, variant, load)).collect::<Vec<_>>());
        }
        self.save()?;
        (0..self.spec.load.repeats())
            .try_for_each(|repeat| cases.iter().try_for_each(|turns| self.repeat(turns, repeat)))
    }

    /// Each variant has a search of its own. They take their steps together.
    fn search(&mut self, search: &Search) -> Result<()> {
        let mut tried = vec![Vec::new(); self.arms.all.len()];
        for (step, case) in self.spec.load.cases().iter().enumerate() {
            let mut turns = Vec::new();
            for (variant, tried) in tried.iter().enumerate().filter(|_| !self.interrupt.is_requested()) {
                if let (Some(rate), Pace::Open { arrival, max_concurrency, .. }) =
                    (analysis::next_rate(search, tried), case.pace)
                {
                    let pace = Pace::Open { rate, arrival, max_concurrency };
                    turns.push(self.enter(step, variant, CaseLoad { pace, ..case_load(self.spec, case) }));
                }
            }
            self.save()?;
            (0..self.spec.load.repeats()).try_for_each(|repeat| self.repeat(&turns, repeat))?;
            for CaseRun { variant, account, .. } in turns.into_iter().filter(|_| !self.interrupt.is_requested()) {
                if let Some(trial) = analysis::rate_verdict(&self.manifest, account, &self.accounts[account].0) {
                    let CasePlan { name, variant: own, .. } = &self.manifest.cases[account];
                    self.progress.notice(&format!(
                        "{}: {}",
                        analysis::label(name, own.as_deref()),
                        name_of(trial.verdict)
                    ));
                    tried[variant].push(trial);
                }
            }
        }
        Ok(())
    }

    fn enter(&mut self, case: usize, variant: usize, load: CaseLoad) -> CaseRun {
        let own = &self.arms.all[variant].variant;
        let load = CaseLoad { stream: own.spec.request.stream, grammar: own.spec.request.grammar.is_some(), ..load };
        let plan = CasePlan::new(&load.pace.name(), own.name.as_deref(), load);
        let is_compared = self.arms.all.len() > 1 || self.manifest.has_baseline;
        self.accounts
            .push((CaseStats::new(&plan, self.manifest.slo).keeping(is_compared, false), ClientLagMonitor::default()));
        self.manifest.cases.push(plan);
        CaseRun { case, variant, account: self.accounts.len() - 1 }
    }

    /// Every other repeat takes the variants backwards (A B, B A), so that a machine's drift falls on all alike.
    fn repeat(&mut self, turns: &[CaseRun], repeat: u32) -> Result<()> {
        let rounds = &self.workload.population.rounds;
        let first = repeat as usize * (rounds.len() / self.spec.load.repeats() as usize);
        for position in 0..turns.len() {
            if self.interrupt.is_requested() {
                break;
            }
            let turn = turns[if repeat.is_multiple_of(2) { position } else { turns.len() - 1 - position }];
            let ((lane, keeper), (account, watch)) = (self.arms.ready(turn.variant)?, &mut self.accounts[turn.account]);
            let measurement = Measurement {
                workload: self.workload,
                spec: self.spec,
                settings: &self.settings[turn.variant],
                progress: self.progress,
                interrupt: self.interrupt,
                recorder: &mut self.recorder,
                timetable: self.timetable.as_mut(),
                lane,
                keeper,
                plan: &mut self.manifest.cases[turn.account],
                account,
                watch,
            };
            measurement.run(&rounds[first + turn.case])?;
            self.arms.all[turn.variant].observe();
            self.save()?;
        }
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        self.manifest.variants = self.arms.all.iter().map(|arm| arm.summary()).collect();
        self.folder.write_json(MANIFEST, &self.manifest)
    }
}
