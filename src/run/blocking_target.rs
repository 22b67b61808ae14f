//! Wraps a target and its async runtime in blocking calls, so that one run can hold targets of different types.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use tokio::{runtime::Runtime, time::Instant};

use super::{feed::FeedBuilder, phase_spec::PhaseSpec, workload::Workload};
use crate::{
    contention::Contention,
    drive::{ClientLagMonitor, Feed, LoadDriver, PhaseEnd, PhaseRun, RequestState, pace_by_thread},
    engine::EngineFacts,
    error::Result,
    interrupt::Interrupt,
    record::Phase,
    spec::Settings,
    target::{CacheResetOutcome, CacheResetRequest, MetricsSource, ProfilerAction, Target},
};

/// Connections are opened this long before a phase starts. If it were much longer, the server might close them again.
const CONNECT_LEAD_TIME: Duration = Duration::from_secs(1);

/// Receives the requests of a phase as they end. It runs on a thread of its own, until the channel closes.
pub(super) type RequestConsumer<'a> = &'a mut (dyn FnMut(mpsc::Receiver<RequestState>) -> Result<()> + Send);

/// What the sending of a phase showed about the client.
pub(super) struct SendReport {
    pub end: PhaseEnd,
    /// How long after its `start_at` the phase began.
    pub start_delay: Duration,
    /// The number of entries that were not prepared when they were due.
    pub late_entries: usize,
    /// The lag is observed during a measured phase on a remote target.
    pub client_lag: ClientLagMonitor,
    /// The contention is observed during a measured phase on the embedded engine.
    pub contention: Contention,
}

/// The methods of [`Target`] that a run needs, without its request type.
pub(super) trait BlockingTarget {
    fn clear_cache(&self, request: &CacheResetRequest) -> CacheResetOutcome;

    /// Prepares and sends a phase, and returns when `consumer` has received all its requests.
    fn send_phase(&self, phase: &PhaseSpec, workload: &Workload, consumer: RequestConsumer) -> Result<SendReport>;

    fn metrics_sources(&self) -> Vec<MetricsSource>;

    fn control_profiler(&self, action: ProfilerAction) -> Result<()>;

    fn close_idle_connections(&self);

    fn engine_facts(&self) -> Option<EngineFacts>;
}

pub(super) struct TargetRuntime<T> {
    driver: Arc<LoadDriver<T>>,
    spec: Settings,
    runtime: Runtime,
}

impl<T: Target> TargetRuntime<T> {
    pub fn boxed(target: T, runtime: Runtime, spec: &Settings, interrupt: &Interrupt) -> Box<dyn BlockingTarget> {
        let driver = LoadDriver {
            target: Arc::new(target),
            timeouts: spec.timeouts,
            seed: spec.seed,
            interrupt: interrupt.clone(),
            pacer: pace_by_thread,
        };
        Box::new(Self { driver: Arc::new(driver), spec: spec.clone(), runtime })
    }

    fn open_connections(&self, count: usize, start_at: Option<Instant>) {
        let LoadDriver { target, interrupt, .. } = &*self.driver;
        if let Some(open_at) = start_at.and_then(|start_at| start_at.checked_sub(CONNECT_LEAD_TIME)) {
            interrupt.sleep_until(open_at);
        }
        self.runtime.block_on(async {
            tokio::select! {
                () = target.open_connections(count) => {}
                () = interrupt.requested() => {}
            }
        });
    }

    /// Waits for the start and sends the phase. During a measured phase, it observes what could distort the figures.
    fn drive(&self, phase: PhaseRun<T>, start_at: Option<Instant>) -> SendReport {
        let mut start_delay = Duration::ZERO;
        if let Some(start_at) = start_at {
            self.driver.interrupt.sleep_until(start_at);
            start_delay = start_at.elapsed();
        }
        let mut client_lag = ClientLagMonitor::default();
        let mut contention = Contention::default();
        let is_measured = phase.id.phase == Phase::Measured;
        let feed = phase.feed.clone();
        let sending = self.driver.drive(phase);
        let end = if !is_measured {
            self.runtime.block_on(sending)
        } else if T::IS_REMOTE {
            self.runtime.block_on(client_lag.during(sending))
        } else {
            contention.measure(|| self.runtime.block_on(sending))
        };
        SendReport { end, start_delay, late_entries: feed.late_count(), client_lag, contention }
    }
}

impl<T: Target> BlockingTarget for TargetRuntime<T> {
    fn clear_cache(&self, request: &CacheResetRequest) -> CacheResetOutcome {
        self.runtime.block_on(self.driver.target.clear_cache(request))
    }

    fn send_phase(&self, phase: &PhaseSpec, workload: &Workload, consumer: RequestConsumer) -> Result<SendReport> {
        let (sender, ended_requests) = mpsc::channel();
        let target = &*self.driver.target;
        let feed = Arc::new(Feed::new(phase.entry_count));
        let prepared = PhaseRun {
            id: phase.id,
            pace: phase.pace,
            limits: phase.limits.clone(),
            share: phase.share,
            feed: feed.clone(),
            ended_requests: sender,
        };
        let builder =
            FeedBuilder { target, spec: &self.spec, workload, phase, first_wave: prepared.initial_connections() };
        let mut start_order = prepared.start_order();
        builder.fill(&feed, &mut start_order)?;
        prepared.build_first_turns(target)?;
        self.open_connections(prepared.initial_connections(), phase.start_at);

        let interrupt = &self.driver.interrupt;
        thread::scope(|scope| {
            let consumer_thread = scope.spawn(|| {
                let consumed = consumer(ended_requests);
                if consumed.is_err() {
                    // There is no use in sending requests whose records cannot be written.
                    interrupt.request();
                }
                consumed
            });
            let feed_thread = scope.spawn(|| {
                let filled = panic::catch_unwind(AssertUnwindSafe(|| builder.keep_filled(&feed, start_order)));
                if !matches!(filled, Ok(Ok(()))) {
                    interrupt.request();
                }
                feed.close();
                filled.unwrap_or_else(|panic| panic::resume_unwind(panic))
            });
            let report = panic::catch_unwind(AssertUnwindSafe(|| self.drive(prepared, phase.start_at)));
            feed.close();
            let report = report.unwrap_or_else(|panic| panic::resume_unwind(panic));
            for helper in [consumer_thread, feed_thread] {
                helper.thread().unpark();
                helper.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?;
            }
            Ok(report)
        })
    }

    fn metrics_sources(&self) -> Vec<MetricsSource> {
        self.driver.target.metrics_sources()
    }

    fn control_profiler(&self, action: ProfilerAction) -> Result<()> {
        self.runtime.block_on(self.driver.target.control_profiler(action, self.spec.timeouts.request.0))
    }

    fn close_idle_connections(&self) {
        self.driver.target.close_idle_connections();
    }

    fn engine_facts(&self) -> Option<EngineFacts> {
        self.driver.target.engine_facts()
    }
}
