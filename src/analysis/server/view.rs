//! Puts together what the server's samples say about one case, and how far that can be trusted.

use super::{
    counters,
    energy::energy_j,
    gauges::{GaugeOf, Snapshot, gauge_figures},
    repeat_samples::RepeatSamples,
};
use crate::{
    analysis::{
        format::{CaseSummary, Counter, GaugeFigures, ServerFigures, ServerSample, SourceKind},
        stats::CaseStats,
    },
    metric::ratio,
};

/// The counters are left out if the server counted less than this share of the successful requests.
const MIN_COUNTED_SHARE: f64 = 0.95;
/// The server had other clients if it counted more than this many times the run's requests, and `SPARE_REQUESTS` more.
const MAX_COUNTED_SHARE: f64 = 1.1;
const SPARE_REQUESTS: f64 = 2.0;
/// It also had them if it held more requests than the run ever had in flight, at over this share of the readings.
const MAX_OVERFULL_SHARE: f64 = 0.25;

/// A case as its server saw it.
pub(in crate::analysis) struct ServerView {
    pub figures: ServerFigures,
    /// The gauges at each interval of each repeat.
    pub snapshots: Vec<Snapshot>,
    /// The time that the measured requests took, summed over the repeats.
    pub duration_s: f64,
    /// The mean wait in the queue, by the server's own histogram.
    pub mean_queue_ms: Option<f64>,
    /// The evidence, if there is any, that the figures include other clients' requests.
    pub other_traffic: Option<String>,
    pub warnings: Vec<String>,
}

impl ServerView {
    pub fn new(case: &CaseSummary, stats: &CaseStats) -> Self {
        let repeats = RepeatSamples::of_case(stats);
        let snapshots = Vec::from_iter(repeats.iter().flat_map(Snapshot::of_repeat));
        let duration_s = repeats.iter().map(RepeatSamples::duration_s).sum();
        let mut warnings = Vec::from_iter(failure_warning(&stats.server_samples));
        warnings.extend(restart_warning(&stats.server_samples));

        let counted = counters::growth(&repeats, Counter::Requests);
        let successful = case.pooled.requests.ok;
        let too_few = counted.filter(|&counted| counted < MIN_COUNTED_SHARE * successful as f64);
        if let Some(counted) = too_few {
            warnings.push(format!(
                "the server's metrics counted only {counted:.0} of {successful} successful requests, so its counters are left out; if it has several replicas, list each one's page in `target.metrics`"
            ));
        }
        let growth = |counter| counters::growth(&repeats, counter).filter(|_| too_few.is_none());
        let per = |part, whole| ratio(growth(part)?, growth(whole)?);
        let share = |part, whole| per(part, whole).filter(|&share| share <= 1.0);
        let gauge = |gauge_of: GaugeOf| gauge_figures(&snapshots, duration_s, gauge_of);

        let mean_usage = gauge(|snapshot| snapshot.kv_cache_usage);
        let fullest_usage = gauge(|snapshot| snapshot.fullest_kv_cache_usage);
        let figures = ServerFigures {
            queue_depth: gauge(|snapshot| snapshot.queue_depth),
            running: gauge(|snapshot| snapshot.running),
            kv_cache_usage: mean_usage
                .zip(fullest_usage)
                .map(|(all, fullest)| GaugeFigures { max: fullest.max, ..all }),
            prefix_hit_ratio: share(Counter::PrefixHits, Counter::PrefixQueries),
            preemptions: growth(Counter::Preemptions),
            speculative_acceptance: share(Counter::AcceptedTokens, Counter::DraftTokens),
            energy_j: energy_j(&repeats),
        };
        let has_exporter = stats.server_samples.iter().any(|sample| sample.source == SourceKind::Dcgm);
        if has_exporter && figures.energy_j.is_none() {
            warnings.push(
                "the DCGM exporter gave too few new values to tell the energy; start it with `--collect-interval 1000`, and measure for 15 s or more".into(),
            );
        }
        let mean_queue_ms = per(Counter::QueueSeconds, Counter::QueueWaits).map(|seconds| seconds * 1e3);
        let other_traffic = other_traffic(case, counted, &snapshots);
        Self { figures, snapshots, duration_s, mean_queue_ms, other_traffic, warnings }
    }
}

fn other_traffic(case: &CaseSummary, counted: Option<f64>, snapshots: &[Snapshot]) -> Option<String> {
    // A server may count each input of a batch as a request.
    if case.pooled.metrics.inputs_per_s.is_some() {
        return None;
    }
    let sent = case.pooled.requests.attempted;
    if let Some(counted) = counted.filter(|&counted| counted > MAX_COUNTED_SHARE * sent as f64 + SPARE_REQUESTS) {
        return Some(format!("the server counted {counted:.0} requests while this run sent {sent}"));
    }
    let peak = case.pooled.metrics.peak_concurrency?;
    let held = snapshots.iter().filter_map(|snapshot| Some(snapshot.queue_depth? + snapshot.running?));
    // Gauges are not all updated at one instant, so a request may be in two of them.
    let overfull = Vec::from_iter(held.filter(|&held| held > MAX_COUNTED_SHARE * f64::from(peak) + 1.0));
    let most = overfull.iter().copied().reduce(f64::max)?;
    (overfull.len() as f64 > MAX_OVERFULL_SHARE * snapshots.len() as f64)
        .then(|| format!("the server held up to {most:.0} requests while this run had at most {peak} in flight"))
}

fn failure_warning(samples: &[ServerSample]) -> Option<String> {
    let failed = Vec::from_iter(samples.iter().filter(|sample| sample.error.is_some()));
    let first = failed.first()?;
    Some(format!(
        "{} of {} readings of the server's metrics failed, so some of its figures may be missing; {} gave: {}",
        failed.len(),
        samples.len(),
        first.url.as_deref()?,
        first.error.as_deref()?
    ))
}

fn restart_warning(samples: &[ServerSample]) -> Option<String> {
    let sample = samples.iter().max_by_key(|sample| sample.restarts)?;
    let url = sample.url.as_deref()?;
    match sample.restarts {
        0 => None,
        1 => Some(format!("the counters at {url} restarted, so what they counted just before that is missing")),
        _ => Some(format!(
            "the counters at {url} fell several times, so they are left out; if it is a load balancer, list each replica's page in `target.metrics`"
        )),
    }
}
