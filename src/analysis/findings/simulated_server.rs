//! A simulated server that batches requests step by step, with faults that can be turned on.

use std::collections::VecDeque;

use crate::{
    analysis::{
        Counter, Gauge, SampleStage, ServerSample,
        server::tests::{SECOND_NS, record, sample},
    },
    random::RandomStream,
    record::{Record, RequestedLengths},
};

const MILLISECOND_NS: u64 = 1_000_000;
const OUTPUT_TOKENS: usize = 50;

#[derive(Clone, Copy)]
pub(super) struct SimulatedServer {
    pub seed: u64,
    pub requests: usize,
    /// Requests arrive at random, this far apart on average.
    pub arrival_gap_ms: f64,
    pub prompt_tokens: u64,
    pub slots: usize,
    /// The number of requests that fill the KV cache.
    pub cache_requests: usize,
    pub step_ms: u64,
    /// The time that reading a prompt adds to a step, during which no stream gets a token.
    pub prefill_ms: u64,
    /// The share of the steps in which the server stops for `FREEZE_MS`, for no reason that a request gave.
    pub freeze_share: f64,
    /// The share of each prompt that it has in common with the others, and the share that the cache holds.
    pub shared_ratio: f64,
    pub cached_ratio: f64,
}

/// What a run against the server stores.
pub(super) struct Simulation {
    pub records: Vec<Record>,
    pub samples: Vec<ServerSample>,
    pub mean_queue_ms: f64,
}

struct RunningRequest {
    sent_ns: u64,
    chunks_ns: Vec<u64>,
}

impl SimulatedServer {
    pub const FREEZE_MS: u64 = 100;
    pub const HEALTHY: Self = Self {
        seed: 0,
        requests: 200,
        arrival_gap_ms: 200.0,
        prompt_tokens: 1000,
        slots: 64,
        cache_requests: 64,
        step_ms: 10,
        prefill_ms: 15,
        freeze_share: 0.0,
        shared_ratio: 0.8,
        cached_ratio: 0.78,
    };

    pub fn run(self) -> Simulation {
        let mut random = RandomStream::new(self.seed, "simulation", &[]);
        let arrivals_ns = self.arrivals_ns(&mut random);
        let mut unstarted = VecDeque::from(arrivals_ns.clone());
        let mut running: Vec<RunningRequest> = Vec::new();
        let mut records = Vec::new();
        let mut samples = vec![sample(SampleStage::Start, 0)];
        let mut next_sample_ns = SECOND_NS / 2;
        let mut queue_ns = 0;
        let mut now_ns = 0;
        while records.len() < self.requests {
            let mut step_ms = self.step_ms;
            while running.len() < self.slots.min(self.cache_requests)
                && let Some(sent_ns) = unstarted.pop_front_if(|sent_ns| *sent_ns <= now_ns)
            {
                queue_ns += now_ns - sent_ns;
                step_ms += self.prefill_ms;
                running.push(RunningRequest { sent_ns, chunks_ns: Vec::new() });
            }
            if random.unit_interval() < self.freeze_share {
                step_ms += Self::FREEZE_MS;
            }
            now_ns += step_ms * MILLISECOND_NS;
            while next_sample_ns < now_ns {
                let waiting = unstarted.partition_point(|&sent_ns| sent_ns <= next_sample_ns);
                samples.push(self.gauges(next_sample_ns, waiting, running.len()));
                next_sample_ns += SECOND_NS;
            }

            running.iter_mut().for_each(|request| request.chunks_ns.push(now_ns));
            for request in running.extract_if(.., |request| request.chunks_ns.len() == OUTPUT_TOKENS) {
                let sent = arrivals_ns.partition_point(|&sent_ns| sent_ns <= request.sent_ns);
                let ended = records.partition_point(|record: &Record| record.done_ns <= request.sent_ns);
                records.push(Record { in_flight: (sent - ended) as u32, ..self.record(&request) });
            }
        }
        samples.push(self.counters(now_ns, queue_ns));
        Simulation { records, samples, mean_queue_ms: queue_ns as f64 / 1e6 / self.requests as f64 }
    }

    fn arrivals_ns(self, random: &mut RandomStream) -> Vec<u64> {
        let mut time_ns = 0;
        let arrive = |_| {
            time_ns += (-(1.0 - random.unit_interval()).ln() * self.arrival_gap_ms * 1e6) as u64;
            time_ns
        };
        (0..self.requests).map(arrive).collect()
    }

    fn record(self, request: &RunningRequest) -> Record {
        let part_of_prompt = |ratio: f64| (ratio * self.prompt_tokens as f64) as u64;
        let plain = record(request.sent_ns, &request.chunks_ns);
        let shared_tokens = part_of_prompt(self.shared_ratio);
        Record {
            requested: RequestedLengths { input_tokens: self.prompt_tokens, shared_tokens, ..plain.requested },
            input_tokens: self.prompt_tokens,
            cached_tokens: Some(part_of_prompt(self.cached_ratio)),
            ideal_cached_tokens: Some(shared_tokens),
            ..plain
        }
    }

    fn gauges(self, time_ns: u64, waiting: usize, running: usize) -> ServerSample {
        let usage = running as f64 / self.cache_requests as f64;
        let gauges = [
            (Gauge::QueueDepth, waiting as f64),
            (Gauge::Running, running as f64),
            (Gauge::KvCacheUsage, usage),
            (Gauge::FullestKvCacheUsage, usage),
        ];
        ServerSample { gauges: gauges.into(), ..sample(SampleStage::During, time_ns) }
    }

    fn counters(self, time_ns: u64, queue_ns: u64) -> ServerSample {
        let requests = self.requests as f64;
        let prompt_tokens = requests * self.prompt_tokens as f64;
        let counters = [
            (Counter::Requests, requests),
            (Counter::QueueWaits, requests),
            (Counter::QueueSeconds, queue_ns as f64 / 1e9),
            (Counter::PrefixQueries, prompt_tokens),
            (Counter::PrefixHits, self.cached_ratio * prompt_tokens),
            (Counter::Preemptions, 0.0),
        ];
        ServerSample { counters: counters.into(), ..sample(SampleStage::End, time_ns) }
    }
}
