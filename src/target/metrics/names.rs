//! The name under which each kind of server publishes each figure.

use crate::{
    analysis::{Counter, Gauge, SourceKind},
    wire::prometheus,
};

/// The metrics of one kind of server. Where a figure has several rows, the first that a page has is used.
pub(super) struct Publisher {
    pub kind: SourceKind,
    /// Each of its names starts with one of these.
    prefixes: &'static [&'static str],
    pub gauges: &'static [(Gauge, &'static str)],
    pub counters: &'static [(Counter, &'static str)],
    pub identity: SeriesIdentity,
}

/// Says which labels tell one engine or device from another. Series that agree in them repeat the same figure.
#[derive(Clone, Copy)]
pub(super) enum SeriesIdentity {
    AllExcept(&'static [&'static str]),
    Only(&'static [&'static str]),
}

const ALL_LABELS: SeriesIdentity = SeriesIdentity::AllExcept(&[]);

const VLLM: Publisher = Publisher {
    kind: SourceKind::Server,
    prefixes: &["vllm:"],
    gauges: &[
        (Gauge::QueueDepth, "num_requests_waiting"),
        (Gauge::Running, "num_requests_running"),
        (Gauge::KvCacheUsage, "kv_cache_usage_perc"),
        (Gauge::KvCacheUsage, "gpu_cache_usage_perc"),
    ],
    counters: &[
        (Counter::Requests, "request_success_total"),
        (Counter::PrefixQueries, "prefix_cache_queries_total"),
        (Counter::PrefixQueries, "gpu_prefix_cache_queries_total"),
        (Counter::PrefixHits, "prefix_cache_hits_total"),
        (Counter::PrefixHits, "gpu_prefix_cache_hits_total"),
        (Counter::Preemptions, "num_preemptions_total"),
        (Counter::DraftTokens, "spec_decode_num_draft_tokens_total"),
        (Counter::AcceptedTokens, "spec_decode_num_accepted_tokens_total"),
        (Counter::QueueSeconds, "request_queue_time_seconds_sum"),
        (Counter::QueueWaits, "request_queue_time_seconds_count"),
    ],
    identity: ALL_LABELS,
};

const SGLANG: Publisher = Publisher {
    kind: SourceKind::Server,
    prefixes: &["sglang:", "sglang_"],
    gauges: &[
        (Gauge::QueueDepth, "num_queue_reqs"),
        (Gauge::Running, "num_running_reqs"),
        (Gauge::KvCacheUsage, "token_usage"),
    ],
    counters: &[
        (Counter::Requests, "num_requests_total"),
        (Counter::PrefixQueries, "prompt_tokens_total"),
        (Counter::PrefixHits, "cached_tokens_total"),
        (Counter::Preemptions, "num_retracted_requests_total"),
        (Counter::QueueSeconds, "queue_time_seconds_sum"),
        (Counter::QueueWaits, "queue_time_seconds_count"),
    ],
    // These ranks work on the same requests. Only `dp_rank` marks another engine.
    identity: SeriesIdentity::AllExcept(&["tp_rank", "pp_rank", "moe_ep_rank"]),
};

const LLAMA_CPP: Publisher = Publisher {
    kind: SourceKind::Server,
    prefixes: &["llamacpp:"],
    gauges: &[(Gauge::QueueDepth, "requests_deferred"), (Gauge::Running, "requests_processing")],
    counters: &[],
    identity: ALL_LABELS,
};

const TGI: Publisher = Publisher {
    kind: SourceKind::Server,
    prefixes: &["tgi_"],
    gauges: &[(Gauge::QueueDepth, "queue_size"), (Gauge::Running, "batch_current_size")],
    counters: &[
        (Counter::Requests, "request_success"),
        (Counter::QueueSeconds, "request_queue_duration_sum"),
        (Counter::QueueWaits, "request_queue_duration_count"),
    ],
    identity: ALL_LABELS,
};

const TENSORRT_LLM: Publisher = Publisher {
    kind: SourceKind::Server,
    prefixes: &["trtllm_"],
    gauges: &[
        (Gauge::QueueDepth, "num_requests_waiting"),
        (Gauge::Running, "num_requests_running"),
        (Gauge::KvCacheUsage, "kv_cache_utilization"),
    ],
    counters: &[
        (Counter::Requests, "request_success_total"),
        (Counter::PrefixQueries, "prompt_tokens_total"),
        (Counter::PrefixHits, "prompt_cached_tokens_total"),
        (Counter::DraftTokens, "spec_decode_num_draft_tokens_total"),
        (Counter::AcceptedTokens, "spec_decode_num_accepted_tokens_total"),
        (Counter::QueueSeconds, "request_queue_time_seconds_sum"),
        (Counter::QueueWaits, "request_queue_time_seconds_count"),
    ],
    identity: ALL_LABELS,
};

const INFERLAB: Publisher = Publisher {
    kind: SourceKind::Server,
    prefixes: &["inferlab_"],
    gauges: &[
        (Gauge::QueueDepth, "requests_waiting"),
        (Gauge::Running, "requests_running"),
        (Gauge::KvCacheUsage, "kv_cache_usage_ratio"),
    ],
    counters: &[
        (Counter::Requests, "requests_total"),
        (Counter::PrefixQueries, "prompt_tokens_total"),
        (Counter::PrefixHits, "cached_tokens_total"),
        (Counter::QueueSeconds, "queue_time_seconds_sum"),
        (Counter::QueueWaits, "queue_time_seconds_count"),
    ],
    identity: ALL_LABELS,
};

const DCGM: Publisher = Publisher {
    kind: SourceKind::Dcgm,
    prefixes: &["DCGM_FI_DEV_"],
    gauges: &[(Gauge::PowerW, "POWER_USAGE")],
    counters: &[(Counter::EnergyMj, "TOTAL_ENERGY_CONSUMPTION")],
    // The exporter repeats a GPU's figures for each of its MIG instances, and for each pod that uses it.
    identity: SeriesIdentity::Only(&["UUID", "gpu", "Hostname"]),
};

/// A server that has its own names and also imitates TGI's is read by its own, so TGI comes after the others.
const PUBLISHERS: [Publisher; 7] = [VLLM, SGLANG, LLAMA_CPP, TENSORRT_LLM, INFERLAB, TGI, DCGM];

impl Publisher {
    /// Returns the first publisher of this kind that has names on the page.
    pub fn of_page(page: &str, kind: SourceKind) -> Option<&'static Self> {
        let mut of_kind = PUBLISHERS.iter().filter(|publisher| publisher.kind == kind);
        of_kind.find(|publisher| prometheus::metric_names(page).any(|name| publisher.row_name(name).is_some()))
    }

    /// Returns a name as the rows have it, if it is in one of them.
    pub fn row_name(&self, name: &str) -> Option<&'static str> {
        let short_name = self.prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        let mut names = self.gauges.iter().map(|row| row.1).chain(self.counters.iter().map(|row| row.1));
        names.find(|row_name| *row_name == short_name)
    }
}

impl SeriesIdentity {
    pub fn includes(self, label: &str) -> bool {
        match self {
            Self::AllExcept(labels) => !labels.contains(&label),
            Self::Only(labels) => labels.contains(&label),
        }
    }
}

/// Returns the kinds of source whose metrics a page has.
pub(in crate::target) fn kinds_on_page(page: &str) -> Vec<SourceKind> {
    let kinds = [SourceKind::Server, SourceKind::Dcgm].into_iter();
    kinds.filter(|&kind| Publisher::of_page(page, kind).is_some()).collect()
}
