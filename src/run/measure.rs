//! Runs every case of every repeat: the cache's clearing, the warm-up, the primer, and the measured requests.

use std::{
    ops::Range,
    sync::{Arc, mpsc},
    thread,
};

use rayon::prelude::*;
use tokio::runtime::Runtime;

use super::{
    cache::Keeper,
    prepare::Workload,
    recorder::{Part, Recorder},
};
use crate::{
    analysis::{Doubt, Scope, Tally},
    drive::{Driver, Label, Leg, Watch},
    error::Result,
    progress::{Progress, Unit},
    record::Phase,
    spec::{CachePolicy, Case, Pace, Settings},
    target::{Clearing, Target},
    workload::{self, Round},
};

pub(super) struct Measurement<'a, T> {
    pub spec: &'a Settings,
    pub workload: &'a Workload,
    pub runtime: &'a Runtime,
    pub progress: &'a dyn Progress,
    pub driver: Arc<Driver<T>>,
    pub recorder: Recorder<'a>,
    pub keeper: &'a mut Keeper,
}

/// What is known of a case so far.
struct Account {
    case: Case,
    tally: Tally,
    watch: Watch,
}

impl Account {
    fn doubt(&mut self, doubt: Option<Doubt>) {
        self.tally.doubts.extend(doubt.filter(|doubt| !self.tally.doubts.contains(doubt)));
    }
}

impl<T: Target> Measurement<'_, T> {
    /// One tally for each case.
    pub fn run(mut self) -> Result<Vec<Tally>> {
        let mut accounts: Vec<_> = self
            .spec
            .load
            .cases()
            .into_iter()
            .map(|case| Account { case, tally: Tally::default(), watch: Watch::default() })
            .collect();
        for round in &self.workload.population.rounds {
            if !self.driver.interrupt.is_requested() {
                self.round(round, &mut accounts[round.case])?;
            }
        }
        let threads = self.runtime.metrics().num_workers();
        let close = |Account { mut tally, watch, .. }| {
            tally.client = watch.load(threads);
            tally
        };
        Ok(accounts.into_iter().map(close).collect())
    }

    fn round(&mut self, round: &Round, account: &mut Account) -> Result<()> {
        let (name, entries) = (account.case.name.clone(), &self.workload.population.entries);
        let part = |range: &Range<usize>| Part { case: &name, entries: &entries[range.clone()], first: range.start };
        let label = |phase| Label { repeat: round.repeat, phase };
        let (mut clearing, mut doubt) = self.keeper.clear(&self.driver.target, self.runtime);
        if !round.warmup.is_empty() {
            self.leg(&part(&round.warmup), label(Phase::Warmup), &clearing, account)?;
            if self.keeper.is_strict() && !self.driver.interrupt.is_requested() {
                (clearing, doubt) = self.keeper.clear(&self.driver.target, self.runtime);
            }
        }
        account.doubt(doubt);
        let measured = part(&round.measured);
        if self.keeper.policy == CachePolicy::Primed
            && let Some((index, primer)) = workload::primer(measured.entries, &self.workload.tokenizer)?
        {
            self.leg(
                &Part { case: &name, entries: &[primer], first: measured.first + index },
                label(Phase::Primer),
                &clearing,
                account,
            )?;
        }
        let ran_out =
            self.leg(&measured, label(Phase::Measured), &clearing, account)? && account.case.requests.is_none();
        let reason = format!(
            "its {} entries ran out before `load.duration` had passed; set `load.requests` to the most that it may need",
            measured.entries.len()
        );
        account.doubt(ran_out.then_some(Doubt { scope: Scope::All, reason }));
        Ok(())
    }

    /// Prepares and sends one phase. True if its entries ran out before the duration did.
    fn leg(
        &mut self,
        part: &Part,
        label: Label,
        clearing: &Clearing,
        Account { case, tally, watch }: &mut Account,
    ) -> Result<bool> {
        let Self { driver, runtime, recorder, .. } = self;
        if driver.interrupt.is_requested() {
            return Ok(false);
        }
        let is_measured = label.phase == Phase::Measured;
        let requests = part
            .entries
            .par_iter()
            .enumerate()
            .map(|(index, entry)| driver.target.prepare(entry, part.first + index, clearing));
        let (sender, traces) = mpsc::channel();
        let leg = Leg {
            label,
            pace: if label.phase == Phase::Primer { Pace::Closed { concurrency: 1 } } else { case.pace },
            duration: case.duration.map(|span| span.0).filter(|_| is_measured),
            requests: requests.collect::<Result<_>>()?,
            timestamps: part.entries.iter().filter_map(workload::Entry::milliseconds).collect(),
            traces: sender,
        };
        runtime.block_on(async {
            tokio::select! {
                () = driver.target.open(leg.streams()) => {}
                () = driver.interrupt.requested() => {}
            }
        });

        let phase = match label.phase {
            Phase::Warmup => " warm-up",
            Phase::Primer => " primer",
            Phase::Measured => "",
        };
        let repeats = self.spec.load.repeats();
        let round = if repeats > 1 { format!(", repeat {} of {repeats}", label.repeat + 1) } else { String::new() };
        let total = (leg.duration.is_none() || case.requests.is_some()).then_some(part.entries.len() as u64);
        let task = self.progress.start(&format!("{}{phase}{round}", case.name), total, Unit::Items);
        thread::scope(|scope| {
            let writer = scope
                .spawn(|| recorder.drain(traces, part, tally, &*task).inspect_err(|_| _ = driver.interrupt.request()));
            let ran_out = match is_measured && T::IS_REMOTE {
                true => runtime.block_on(watch.during(driver.drive(leg))),
                false => runtime.block_on(driver.drive(leg)),
            };
            writer.thread().unpark();
            writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| ran_out)
        })
    }
}
