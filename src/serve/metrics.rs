//! Keeps the server's metrics, and encodes them for Prometheus.

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::Histogram,
    },
    registry::Registry,
};

use crate::engine::SchedulerStats;

/// The media type of the text that `ServerMetrics::encode` returns.
pub(super) const OPENMETRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const LATENCY_BUCKETS_SECONDS: [f64; 13] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];

/// The label that says how a request ended.
#[derive(Clone, Copy)]
pub(super) enum OutcomeLabel {
    Finished,
    Cancelled,
    Failed,
}

type LabelSet = [(&'static str, &'static str); 1];

impl OutcomeLabel {
    const ALL: [Self; 3] = [Self::Finished, Self::Cancelled, Self::Failed];

    fn label_set(self) -> LabelSet {
        let value = match self {
            Self::Finished => "finished",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
        };
        [("outcome", value)]
    }
}

pub(super) struct ServerMetrics {
    requests: Family<LabelSet, Counter>,
    pub prompt_tokens: Counter,
    pub cached_tokens: Counter,
    pub generated_tokens: Counter,
    pub queue_time: Histogram,
    pub time_to_first_token: Histogram,
    pub request_latency: Histogram,
    pub cached_batches: Gauge,
}

impl ServerMetrics {
    pub fn new() -> Self {
        let requests = Family::default();
        // Every outcome is reported from the start, as zero, so that its first increase shows in a rate.
        for outcome in OutcomeLabel::ALL {
            requests.get_or_create_owned(&outcome.label_set());
        }
        Self {
            requests,
            prompt_tokens: Counter::default(),
            cached_tokens: Counter::default(),
            generated_tokens: Counter::default(),
            queue_time: Histogram::new(LATENCY_BUCKETS_SECONDS),
            time_to_first_token: Histogram::new(LATENCY_BUCKETS_SECONDS),
            request_latency: Histogram::new(LATENCY_BUCKETS_SECONDS),
            cached_batches: Gauge::default(),
        }
    }

    pub fn count_request(&self, outcome: OutcomeLabel) {
        self.requests.get_or_create(&outcome.label_set()).inc();
    }

    /// Returns the metrics as OpenMetrics text.
    ///
    /// `engines` has an entry for every model in memory. The gauges sum them, so a replaced model cannot hide a leak.
    pub fn encode(&self, engines: &[SchedulerStats]) -> String {
        let total = |count: fn(&SchedulerStats) -> usize| ConstGauge::new(engines.iter().map(count).sum::<usize>());

        // The registry adds `_total` to the name of each counter, and a full stop to each help text.
        let mut registry = Registry::with_prefix("inferlab");
        registry.register("requests", "Requests that have ended", self.requests.clone());
        registry.register("prompt_tokens", "Prompt tokens of requests that got a token", self.prompt_tokens.clone());
        registry.register("cached_tokens", "Those of them that came from the prefix cache", self.cached_tokens.clone());
        registry.register("generated_tokens", "Tokens given out", self.generated_tokens.clone());
        let latency_help = "In the engine, of finished requests";
        registry.register("queue_time_seconds", latency_help, self.queue_time.clone());
        registry.register("time_to_first_token_seconds", latency_help, self.time_to_first_token.clone());
        registry.register("request_latency_seconds", latency_help, self.request_latency.clone());
        registry.register("requests_running", "Requests that hold a slot", total(|stats| stats.running));
        registry.register("requests_waiting", "Requests that wait for one", total(|stats| stats.waiting));
        let held = total(|stats| stats.held_pages_and_slots);
        registry.register("pages_held", "KV pages and recurrent states that requests hold", held);
        let cached = total(|stats| stats.cached_pages_and_slots);
        registry.register("pages_cached", "Those that only the prefix cache holds", cached);
        if let Some(usage) = engines.iter().filter_map(SchedulerStats::kv_cache_usage).reduce(f64::max) {
            let help = "The share of the KV cache that requests hold";
            registry.register("kv_cache_usage_ratio", help, ConstGauge::new(usage));
        }
        registry.register("cached_batches", "gRPC batches that wait for their next call", self.cached_batches.clone());
        registry.register(
            "models_resident",
            "The current model, and older ones with requests in flight",
            ConstGauge::new(engines.len()),
        );

        let mut encoded = String::new();
        text::encode(&mut encoded, &registry).expect("writing to a string cannot fail");
        encoded
    }
}
