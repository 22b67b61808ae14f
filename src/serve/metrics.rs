//! The server's counters, and their text for Prometheus.

use std::{
    fmt::Write,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::host::Host;
use crate::engine::SchedulerStats;

/// In seconds.
const BUCKETS: [f64; 14] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0, f64::INFINITY];

#[derive(Default)]
pub(super) struct ServerCounters {
    pub finished: AtomicU64,
    pub cancelled: AtomicU64,
    pub failed: AtomicU64,
    pub prompt_tokens: AtomicU64,
    pub cached_tokens: AtomicU64,
    pub generated_tokens: AtomicU64,
    /// How many there are now.
    pub http_requests: AtomicU64,
    pub cached_batches: AtomicU64,
    pub time_to_first_token: Histogram,
    pub latency: Histogram,
}

#[derive(Default)]
pub(super) struct Histogram {
    /// Each counts the samples up to its bound.
    counts: [AtomicU64; BUCKETS.len()],
    nanoseconds: AtomicU64,
}

impl Histogram {
    pub fn add(&self, nanoseconds: u64) {
        self.nanoseconds.fetch_add(nanoseconds, Relaxed);
        let reached = self.counts.iter().zip(BUCKETS).filter(|(_, bound)| nanoseconds as f64 / 1e9 <= *bound);
        reached.for_each(|(count, _)| _ = count.fetch_add(1, Relaxed));
    }

    fn samples(&self) -> Vec<(String, f64)> {
        let label = |bound: f64| {
            format!("_bucket{{le=\"{}\"}}", if bound.is_finite() { bound.to_string() } else { "+Inf".into() })
        };
        let mut samples: Vec<_> =
            self.counts.iter().zip(BUCKETS).map(|(count, bound)| (label(bound), count.load(Relaxed) as f64)).collect();
        samples.extend([
            ("_count".into(), samples[BUCKETS.len() - 1].1),
            ("_sum".into(), self.nanoseconds.load(Relaxed) as f64 / 1e9),
        ]);
        samples
    }
}

/// The gauges are sums over every model in memory, so one that was replaced cannot hide a leak.
pub(super) fn render(host: &Host) -> String {
    let (models, counters, mut text) = (host.resident(), &host.counters, String::new());
    let one = |value: f64| vec![(String::new(), value)];
    let read = |counter: &AtomicU64| one(counter.load(Relaxed) as f64);
    let sum = |part: fn(SchedulerStats) -> usize| {
        one(models.iter().map(|model| part(model.engine.census())).sum::<usize>() as f64)
    };
    let outcomes = [("finished", &counters.finished), ("cancelled", &counters.cancelled), ("failed", &counters.failed)];
    let outcomes = outcomes.map(|(name, count)| (format!("{{outcome=\"{name}\"}}"), count.load(Relaxed) as f64));
    for (name, kind, help, samples) in [
        ("requests_total", "counter", "Requests that have ended.", outcomes.to_vec()),
        (
            "prompt_tokens_total",
            "counter",
            "Prompt tokens of requests that got a token.",
            read(&counters.prompt_tokens),
        ),
        (
            "cached_tokens_total",
            "counter",
            "Those of them that came from the prefix cache.",
            read(&counters.cached_tokens),
        ),
        ("generated_tokens_total", "counter", "Tokens given out.", read(&counters.generated_tokens)),
        (
            "time_to_first_token_seconds",
            "histogram",
            "In the engine, of finished requests.",
            counters.time_to_first_token.samples(),
        ),
        ("request_latency_seconds", "histogram", "In the engine, of finished requests.", counters.latency.samples()),
        ("requests_running", "gauge", "Requests that hold a slot.", sum(|census| census.running)),
        ("requests_waiting", "gauge", "Requests that wait for one.", sum(|census| census.waiting)),
        ("pages_held", "gauge", "KV pages or RWKV states that requests hold.", sum(|census| census.held_pages)),
        ("pages_cached", "gauge", "Those that only the prefix cache holds.", sum(|census| census.cached_pages)),
        ("cached_batches", "gauge", "gRPC batches that wait for their next call.", read(&counters.cached_batches)),
        (
            "models_resident",
            "gauge",
            "The current model, and older ones with requests in flight.",
            one(models.len() as f64),
        ),
    ] {
        let _ = writeln!(text, "# HELP inferlab_{name} {help}\n# TYPE inferlab_{name} {kind}");
        samples.iter().for_each(|(ending, value)| _ = writeln!(text, "inferlab_{name}{ending} {value}"));
    }
    text
}
