//! A target with its own runtime, behind calls that block, so that one run can hold targets of several kinds.

use std::{
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use rayon::prelude::*;
use tokio::{
    runtime::{Builder, Runtime},
    time::Instant,
};

use crate::{
    analysis::ClientLoad,
    drive::{ClientLagMonitor, LoadDriver, PhaseId, PhaseLimits, PhaseRun, RequestState, ShardShare, pace_by_thread},
    engine::EngineFacts,
    error::{Error, Result},
    interrupt::Interrupt,
    spec::{Pace, Settings},
    target::{CacheResetOutcome, CacheResetRequest, Target},
    workload::Entry,
};

/// Connections that are opened much earlier than this may be closed again as idle.
const OPEN_AHEAD: Duration = Duration::from_secs(1);

/// Gives an entry with its prompt salted.
pub(super) type Salting<'a> = dyn Fn(&Entry) -> Result<Entry> + Sync + 'a;

/// One phase of one case.
pub(super) struct PhaseSpec<'a> {
    pub label: PhaseId,
    pub pace: Pace,
    pub extent: PhaseLimits,
    /// This machine's entries, each with its line in the population.
    pub entries: &'a [(usize, &'a Entry)],
    pub share: ShardShare,
    pub clearing: &'a CacheResetOutcome,
    /// Changes each entry just before its request is made.
    pub salt: Option<&'a Salting<'a>>,
    /// Default: as soon as all is ready.
    pub start: Option<Instant>,
    pub watch: Option<&'a mut ClientLagMonitor>,
}

impl<'a> PhaseSpec<'a> {
    /// All of them, from this machine, at once.
    pub fn new(label: PhaseId, pace: Pace, entries: &'a [(usize, &'a Entry)], clearing: &'a CacheResetOutcome) -> Self {
        let extent = PhaseLimits { entries: entries.len(), ..PhaseLimits::default() };
        Self { label, pace, extent, entries, share: ShardShare::WHOLE, clearing, salt: None, start: None, watch: None }
    }
}

/// It runs on a thread of its own, until the phase has ended.
pub(super) type Consumer<'a> = &'a mut (dyn FnMut(mpsc::Receiver<RequestState>) -> Result<()> + Send);

pub(super) struct Sent {
    /// The entries ran out before the duration did.
    pub ran_out: bool,
    /// How long after its `start` it began.
    pub late: Duration,
}

pub(super) trait BlockingTarget {
    fn clear_cache(&self, order: &CacheResetRequest) -> CacheResetOutcome;
    fn send(&self, batch: PhaseSpec, consumer: Consumer) -> Result<Sent>;
    /// Lets go of the server, for another variant to use.
    fn rest(&self);
    fn facts(&self) -> Option<EngineFacts>;
    fn client_load(&self, watch: &ClientLagMonitor) -> Option<ClientLoad>;
}

struct TargetRuntime<T> {
    driver: Arc<LoadDriver<T>>,
    runtime: Runtime,
}

pub(super) fn runtime(threads: usize) -> Result<Runtime> {
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder
        .worker_threads(threads)
        .enable_all()
        .build()
        .map_err(|error| Error::unavailable(format!("cannot start the async runtime: {error}")))
}

pub(super) fn new(
    target: impl Target,
    runtime: Runtime,
    spec: &Settings,
    interrupt: &Interrupt,
) -> Box<dyn BlockingTarget> {
    let (timeouts, seed, interrupt) = (spec.timeouts, spec.seed, interrupt.clone());
    Box::new(TargetRuntime {
        driver: Arc::new(LoadDriver { target, timeouts, seed, interrupt, pacer: pace_by_thread }),
        runtime,
    })
}

impl<T: Target> BlockingTarget for TargetRuntime<T> {
    fn clear_cache(&self, order: &CacheResetRequest) -> CacheResetOutcome {
        self.runtime.block_on(self.driver.target.clear_cache(order))
    }

    fn send(&self, batch: PhaseSpec, consumer: Consumer) -> Result<Sent> {
        let (Self { driver, runtime }, (sender, traces)) = (self, mpsc::channel());
        let PhaseSpec { label, pace, extent, entries, share, clearing, salt, start, watch } = batch;
        let requests = entries.par_iter().map(|&(number, entry)| match salt.filter(|_| entry.facts.is_generated) {
            Some(salt) => driver.target.prepare(&salt(entry)?, number, clearing),
            None => driver.target.prepare(entry, number, clearing),
        });
        let requests = requests.collect::<Result<_>>()?;
        let leg = PhaseRun { label, pace, extent, requests, share, traces: sender };
        start
            .and_then(|start| start.checked_sub(OPEN_AHEAD))
            .into_iter()
            .for_each(|at| driver.interrupt.sleep_until(at));
        runtime.block_on(async {
            tokio::select! {
                () = driver.target.open(leg.streams()) => {}
                () = driver.interrupt.requested() => {}
            }
        });
        thread::scope(|scope| {
            let writer = scope.spawn(|| consumer(traces).inspect_err(|_| _ = driver.interrupt.request()));
            start.into_iter().for_each(|at| driver.interrupt.sleep_until(at));
            let late = start.map_or(Duration::ZERO, |start| start.elapsed());
            let ran_out = match watch {
                Some(watch) if T::IS_REMOTE => runtime.block_on(watch.during(driver.drive(leg))),
                Some(watch) => watch.contention.during(|| runtime.block_on(driver.drive(leg))),
                None => runtime.block_on(driver.drive(leg)),
            };
            writer.thread().unpark();
            writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| Sent { ran_out, late })
        })
    }

    fn rest(&self) {
        self.driver.target.rest();
    }

    fn facts(&self) -> Option<EngineFacts> {
        self.driver.target.facts()
    }

    fn client_load(&self, watch: &ClientLagMonitor) -> Option<ClientLoad> {
        watch.load(self.runtime.metrics().num_workers())
    }
}
