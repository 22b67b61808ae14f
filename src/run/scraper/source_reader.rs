//! Reads one source of metrics during one phase, and makes its samples.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    analysis::{SampleStage, ServerSample},
    random::low_discrepancy,
    target::{CounterGrowth, MetricsSource},
};

/// Every reading takes a little of the server's time, so there is only one in each such interval.
const INTERVAL: Duration = Duration::from_secs(1);

/// Returns when an interval is read. The place within it varies, since readings at a fixed period would always meet a
/// periodic load in the same state. The first is in the middle of its interval.
fn reading_time(interval: u32) -> Duration {
    let place = (0.5 + low_discrepancy(interval.into())).fract();
    INTERVAL * interval + INTERVAL.mul_f64(place)
}

pub(super) struct SourceReader {
    source: MetricsSource,
    /// A sample with only the fields that all samples of this source and phase share.
    blank: ServerSample,
    /// The moment from which the records' times are counted.
    origin: Instant,
    counters: CounterGrowth,
    samples: Vec<ServerSample>,
    /// The latest reading after the phase. It is kept apart, since a later one may replace it.
    pub end: Option<ServerSample>,
}

impl SourceReader {
    pub fn new(source: MetricsSource, blank: ServerSample, origin: Instant) -> Self {
        Self { source, blank, origin, counters: CounterGrowth::default(), samples: Vec::new(), end: None }
    }

    pub async fn read_start(&mut self, deadline: Instant) {
        if self.source.is_remote() {
            let sample = self.read_before(SampleStage::Start, deadline).await;
            self.samples.push(sample);
        }
    }

    /// Reads once in each interval from `start`, and never returns. A slow answer makes it skip intervals, so that the
    /// server never has two readings to answer.
    pub async fn read_steadily(&mut self, start: Instant) {
        for interval in 0.. {
            let due = start + reading_time(interval);
            if due < Instant::now() {
                continue;
            }
            sleep_until(due).await;
            let sample = self.read(SampleStage::During).await;
            self.samples.push(ServerSample { interval: Some(interval), ..sample });
        }
    }

    /// Reads the counters after the phase. Without a reading from before it, they would tell nothing.
    pub async fn read_end(&mut self, deadline: Instant) {
        if !self.samples.first().is_some_and(|first| first.stage == SampleStage::Start && first.error.is_none()) {
            return;
        }
        let sample = self.read_before(SampleStage::End, deadline).await;
        if sample.error.is_none() || self.end.is_none() {
            self.end = Some(sample);
        }
    }

    pub fn into_samples(self) -> impl Iterator<Item = ServerSample> {
        self.samples.into_iter().chain(self.end)
    }

    async fn read_before(&mut self, stage: SampleStage, deadline: Instant) -> ServerSample {
        match timeout_at(deadline, self.read(stage)).await {
            Ok(sample) => sample,
            Err(_) => self.failed(stage, "no answer in the time between two phases".into()),
        }
    }

    async fn read(&mut self, stage: SampleStage) -> ServerSample {
        match self.source.read().await {
            Ok(reading) => {
                let counters = self.counters.add(&reading);
                ServerSample { counters, gauges: reading.gauges, ..self.empty_sample(stage) }
            }
            Err(cause) => self.failed(stage, cause),
        }
    }

    fn failed(&self, stage: SampleStage, cause: String) -> ServerSample {
        ServerSample { error: Some(cause), ..self.empty_sample(stage) }
    }

    fn empty_sample(&self, stage: SampleStage) -> ServerSample {
        let time_ns = self.origin.elapsed().as_nanos() as u64;
        ServerSample { stage, time_ns, restarts: self.counters.restarts, ..self.blank.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_meet_a_periodic_load_as_often_as_it_is_busy() {
        for period_ms in [100, 200, 250, 500, 1000, 2000] {
            let is_busy = |interval: &u32| reading_time(*interval).as_millis() % period_ms < period_ms * 4 / 10;
            let busy_readings = (0..100).filter(is_busy).count();
            assert!((35..=45).contains(&busy_readings), "{period_ms} ms: {busy_readings}");
        }
    }
}
