//! Decides when the sources are read: before a phase, steadily during it, and after it until the counters are complete.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until},
};

use super::source_reader::SourceReader;
use crate::{
    analysis::{Counter, Gauge, SampleStage, ServerSample, SourceKind},
    case_key::CaseKey,
    drive::PhaseId,
    error::Result,
    record::Phase,
    run::{runtime::new_runtime, timetable::Timetable},
    target::MetricsSource,
};

/// The first reading has this long, before the phase's clock starts.
const START_TIME_LIMIT: Duration = Duration::from_secs(1);
/// After the phase, the server has this long to count its last requests.
const END_TIME_LIMIT: Duration = Duration::from_secs(2);
/// A shard that is behind its timetable still gives the last reading this long.
const MIN_END_TIME: Duration = Duration::from_millis(50);
const END_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Says which phase the sources are read for.
pub(in crate::run) struct ScrapePlan<'a> {
    pub case: CaseKey<'a>,
    pub id: PhaseId,
    /// The moment from which the records' times are counted.
    pub origin: Instant,
    /// A shard's timetable, in which the phase has been reserved.
    pub timetable: Option<&'a Timetable>,
    /// The start that this timetable gives the phase.
    pub start_at: Option<Instant>,
}

/// The thread that reads the sources during one phase. Dropping this ends it.
pub(in crate::run) struct PhaseScraper {
    thread: JoinHandle<Vec<ServerSample>>,
    phase_end: oneshot::Sender<Ending>,
    /// The time by which a shard must be ready for its next phase.
    shard_deadline: Option<Instant>,
}

/// What the last reading waits for.
struct Ending {
    deadline: Instant,
    successful_requests: u64,
    /// The other shards may still have requests in flight.
    waits_until_idle: bool,
}

struct ScrapeTask {
    readers: Vec<SourceReader>,
    is_measured: bool,
    first_read_at: Instant,
    first_read_deadline: Instant,
}

impl PhaseScraper {
    /// Starts to read, and returns when the phase may begin. Returns `None` if there is nothing to read.
    ///
    /// A warm-up is followed too, so that the server has counted all of it before the measured requests begin.
    pub fn start(mut sources: Vec<MetricsSource>, plan: ScrapePlan) -> Result<Option<Self>> {
        let is_measured = plan.id.phase == Phase::Measured;
        // Each shard has an embedded engine of its own, so the gauges of one would be too low.
        sources.retain(|source| source.is_remote() || (is_measured && plan.timetable.is_none()));
        if sources.is_empty() || !matches!(plan.id.phase, Phase::Warmup | Phase::Measured) {
            return Ok(None);
        }
        let new_reader = |source: &MetricsSource| {
            let source_count = sources.iter().filter(|other| other.kind == source.kind).count();
            SourceReader::new(source.clone(), blank_sample(&plan, source, source_count), plan.origin)
        };
        let time_limit = plan.timetable.map_or(START_TIME_LIMIT, |timetable| START_TIME_LIMIT.min(timetable.gap / 4));
        let first_read_deadline = plan.start_at.unwrap_or_else(|| Instant::now() + time_limit);
        let task = ScrapeTask {
            readers: sources.iter().map(new_reader).collect(),
            is_measured,
            first_read_at: first_read_deadline.checked_sub(time_limit).unwrap_or(first_read_deadline),
            first_read_deadline,
        };

        let runtime = new_runtime(1)?;
        let (ready, first_read_done) = mpsc::channel();
        let (phase_end, ending) = oneshot::channel();
        let thread = thread::spawn(move || {
            let samples = runtime.block_on(task.run(ready, ending));
            // The lookup of a host's name may still hang.
            runtime.shutdown_background();
            samples
        });
        // A shard starts when its timetable says, whether or not the first reading is done.
        if plan.start_at.is_none() {
            let _ = first_read_done.recv();
        }
        Ok(Some(Self { thread, phase_end, shard_deadline: plan.timetable.and_then(Timetable::middle_of_gap) }))
    }

    /// Takes the last reading, and returns the samples of a measured phase.
    pub fn finish(self, successful_requests: u64) -> Vec<ServerSample> {
        let now = Instant::now();
        let latest = now + END_TIME_LIMIT;
        let deadline = self.shard_deadline.map_or(latest, |deadline| deadline.clamp(now + MIN_END_TIME, latest));
        let waits_until_idle = self.shard_deadline.is_some();
        let _ = self.phase_end.send(Ending { deadline, successful_requests, waits_until_idle });
        join(self.thread)
    }

    /// Returns the samples so far, without a last reading.
    pub fn abort(self) -> Vec<ServerSample> {
        drop(self.phase_end);
        join(self.thread)
    }
}

fn join(thread: JoinHandle<Vec<ServerSample>>) -> Vec<ServerSample> {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn blank_sample(plan: &ScrapePlan, source: &MetricsSource, source_count: usize) -> ServerSample {
    ServerSample {
        case: plan.case.name.into(),
        variant: plan.case.variant.map(String::from),
        point: plan.case.point.cloned(),
        repeat: plan.id.repeat,
        url: source.label(),
        source: source.kind,
        source_count,
        stage: SampleStage::Start,
        interval: None,
        time_ns: 0,
        gauges: BTreeMap::new(),
        counters: BTreeMap::new(),
        restarts: 0,
        error: None,
    }
}

impl ScrapeTask {
    async fn run(mut self, ready: mpsc::Sender<()>, ending: oneshot::Receiver<Ending>) -> Vec<ServerSample> {
        let ending = tokio::select! {
            biased;
            ending = ending => ending.ok(),
            () = self.read_until_cancelled(ready) => None,
        };
        if let Some(ending) = ending {
            self.read_until_complete(&ending).await;
        }
        if !self.is_measured {
            return Vec::new();
        }
        let mut samples = Vec::from_iter(self.readers.into_iter().flat_map(SourceReader::into_samples));
        samples.sort_by_key(|sample| sample.time_ns);
        samples
    }

    async fn read_until_cancelled(&mut self, ready: mpsc::Sender<()>) {
        sleep_until(self.first_read_at).await;
        let deadline = self.first_read_deadline;
        join_all(self.readers.iter_mut().map(|reader| reader.read_start(deadline))).await;
        let _ = ready.send(());
        if self.is_measured {
            let start = Instant::now();
            join_all(self.readers.iter_mut().map(|reader| reader.read_steadily(start))).await;
        }
        pending().await
    }

    /// A server may count a request some time after it has sent the end of the reply.
    async fn read_until_complete(&mut self, ending: &Ending) {
        loop {
            join_all(self.readers.iter_mut().map(|reader| reader.read_end(ending.deadline))).await;
            if !self.is_server_behind(ending) || Instant::now() + END_POLL_INTERVAL >= ending.deadline {
                return;
            }
            sleep(END_POLL_INTERVAL).await;
        }
    }

    fn is_server_behind(&self, ending: &Ending) -> bool {
        let ends = self.readers.iter().filter_map(|reader| reader.end.as_ref());
        let ends = Vec::from_iter(ends.filter(|sample| sample.source == SourceKind::Server));
        if ends.iter().any(|sample| sample.source_count != ends.len()) {
            return false;
        }
        let counts = ends.iter().filter_map(|sample| sample.counters.get(&Counter::Requests).copied());
        let counted = counts.reduce(|sum, count| sum + count);
        let is_busy = |sample: &&ServerSample| sample.gauges.get(&Gauge::Running).is_some_and(|&count| count > 0.0);
        counted.is_some_and(|counted| counted < ending.successful_requests as f64)
            || (ending.waits_until_idle && ends.iter().any(is_busy))
    }
}
