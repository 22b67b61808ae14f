//! Joins the gauges of all replicas at each interval, and gives their mean and maximum over time.

use std::collections::BTreeMap;

use super::repeat_samples::{RepeatSamples, from_every_source};
use crate::analysis::{
    format::{Gauge, GaugeFigures, ServerSample, ServerTimeline, SourceKind},
    stats::CaseStats,
};

/// A gauge has figures only if it is known for this share of the time.
const MIN_KNOWN_SHARE: f64 = 0.75;
/// A timeline with more snapshots than this shows the means of several.
const MAX_TIMELINE_POINTS: usize = 100;

/// The gauges of all replicas together, at one interval.
pub(in crate::analysis) struct Snapshot {
    /// The time since the repeat began.
    time_s: f64,
    /// The time that is nearer to this snapshot than to any other.
    pub duration_s: f64,
    pub queue_depth: Option<f64>,
    pub running: Option<f64>,
    pub kv_cache_usage: Option<f64>,
    pub fullest_kv_cache_usage: Option<f64>,
}

pub(super) type GaugeOf = fn(&Snapshot) -> Option<f64>;

impl Snapshot {
    pub(super) fn of_repeat(repeat: &RepeatSamples) -> Vec<Self> {
        let mut by_interval: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for sample in repeat.in_window(SourceKind::Server) {
            by_interval.entry(sample.interval).or_default().push(sample);
        }
        let start_ns = *repeat.window_ns.start();
        let mut snapshots = Vec::from_iter(by_interval.values().map(|samples| Self::join(samples, start_ns)));
        snapshots.sort_by(|first, second| first.time_s.total_cmp(&second.time_s));

        let mut from_s = 0.0;
        for index in 0..snapshots.len() {
            let next = snapshots.get(index + 1);
            let until_s = next.map_or(repeat.duration_s(), |next| next.time_s.midpoint(snapshots[index].time_s));
            snapshots[index].duration_s = until_s - from_s;
            from_s = until_s;
        }
        snapshots
    }

    fn join(samples: &[&ServerSample], start_ns: u64) -> Self {
        let values = |gauge| from_every_source(samples, |sample| sample.gauges.get(&gauge).copied());
        let sum = |gauge| values(gauge).map(|values| values.iter().sum::<f64>());
        Self {
            time_s: (samples[0].time_ns - start_ns) as f64 / 1e9,
            duration_s: 0.0,
            queue_depth: sum(Gauge::QueueDepth),
            running: sum(Gauge::Running),
            kv_cache_usage: sum(Gauge::KvCacheUsage).map(|sum| sum / samples.len() as f64),
            fullest_kv_cache_usage: values(Gauge::FullestKvCacheUsage)
                .and_then(|values| values.into_iter().reduce(f64::max)),
        }
    }
}

/// Returns a gauge's figures over a case that lasted `duration_s`.
pub(super) fn gauge_figures(snapshots: &[Snapshot], duration_s: f64, gauge_of: GaugeOf) -> Option<GaugeFigures> {
    let mut known_s = 0.0;
    let mut weighted_sum = 0.0;
    let mut max = 0.0f64;
    for snapshot in snapshots {
        if let Some(value) = gauge_of(snapshot) {
            known_s += snapshot.duration_s;
            weighted_sum += value * snapshot.duration_s;
            max = max.max(value);
        }
    }
    let is_known = known_s > 0.0 && known_s >= MIN_KNOWN_SHARE * duration_s;
    is_known.then(|| GaugeFigures { mean: (weighted_sum / known_s).min(max), max })
}

/// Returns the gauges over a case's first repeat, or `None` if there are none.
pub(crate) fn server_timeline(stats: &CaseStats) -> Option<ServerTimeline> {
    let first_repeat = RepeatSamples::of_case(stats).into_iter().find(|repeat| repeat.repeat == 0)?;
    let snapshots = Snapshot::of_repeat(&first_repeat);
    let group_size = snapshots.len().div_ceil(MAX_TIMELINE_POINTS).max(1);
    let means = |gauge_of: GaugeOf| {
        let means = Vec::from_iter(snapshots.chunks(group_size).map(|group| rounded_mean(group, gauge_of)));
        if means.iter().any(Option::is_some) { means } else { Vec::new() }
    };
    let timeline = ServerTimeline {
        times_s: means(|snapshot| Some(snapshot.time_s)).into_iter().flatten().collect(),
        queue_depth: means(|snapshot| snapshot.queue_depth),
        running: means(|snapshot| snapshot.running),
        kv_cache_usage: means(|snapshot| snapshot.kv_cache_usage),
    };
    let has_gauge = [&timeline.queue_depth, &timeline.running, &timeline.kv_cache_usage].map(|list| !list.is_empty());
    has_gauge.contains(&true).then_some(timeline)
}

/// Three decimals are enough for a chart, and keep the report small.
fn rounded_mean(group: &[Snapshot], gauge_of: GaugeOf) -> Option<f64> {
    let values = Vec::from_iter(group.iter().filter_map(gauge_of));
    let sum: f64 = values.iter().sum();
    (!values.is_empty()).then(|| (sum / values.len() as f64 * 1e3).round() / 1e3)
}
