//! Tests the server's figures on made-up samples, whose true figures are known.

use std::collections::BTreeMap;

use serde_json::json;

use super::{ServerView, server_timeline};
use crate::{
    analysis::{
        CaseLoad, CasePlan, CaseStats, CaseSummary, Counter, Gauge, GaugeFigures, SampleStage, ServerSample,
        SourceKind, StatsOptions, summarize_case,
    },
    case_key::CaseKey,
    record::Record,
    spec::Pace,
};

pub const SECOND_NS: u64 = 1_000_000_000;

/// Returns the record of a successful request whose chunks arrived at these times.
pub fn record(sent_ns: u64, chunks_ns: &[u64]) -> Record {
    serde_json::from_value(json!({
        "case": "case", "repeat": 0, "shard": 0, "entry": 0, "phase": "measured",
        "due_ns": sent_ns, "sent_ns": sent_ns, "chunks_ns": chunks_ns, "done_ns": chunks_ns.last(),
        "in_flight": 100, "reconnected": false, "streamed": true,
        "asked": {"input_tokens": 8, "output_tokens": chunks_ns.len(), "shared_tokens": 0, "messages": 0, "media": false},
        "input_tokens": 8, "input_counted_by": "server", "output_tokens": chunks_ns.len(),
        "output_sha256": "", "outcome": "ok",
    }))
    .unwrap()
}

/// Returns a sample without values, from the only address of a run.
pub fn sample(stage: SampleStage, time_ns: u64) -> ServerSample {
    ServerSample {
        case: "case".into(),
        variant: None,
        point: None,
        repeat: 0,
        url: Some("a".into()),
        source: SourceKind::Server,
        source_count: 1,
        stage,
        interval: (stage == SampleStage::During).then_some((time_ns / SECOND_NS) as u32),
        time_ns,
        gauges: BTreeMap::new(),
        counters: BTreeMap::new(),
        restarts: 0,
        error: None,
    }
}

pub struct MeasuredCase {
    pub case: CaseSummary,
    pub stats: CaseStats,
}

impl MeasuredCase {
    pub fn new(records: &[Record], samples: Vec<ServerSample>) -> Self {
        let repeats = records.iter().map(|record| record.repeat + 1).max().unwrap();
        let load = CaseLoad {
            pace: Pace::Closed { concurrency: 1 },
            requests: None,
            duration_s: None,
            warmup: 0,
            repeats,
            stream: true,
            grammar: false,
            counts_sessions: false,
            repeat_range: None,
        };
        let mut stats = CaseStats::new(load, StatsOptions::default());
        records.iter().for_each(|record| stats.add(record));
        stats.server_samples = samples;
        Self { case: summarize_case(&CasePlan::new(CaseKey::new("case", None), load), &stats), stats }
    }

    /// Returns a case with one request, which lasts this long.
    fn lasting(seconds: u64, samples: Vec<ServerSample>) -> Self {
        Self::new(&[record(0, &[seconds * SECOND_NS])], samples)
    }

    pub fn view(&self) -> ServerView {
        ServerView::new(&self.case, &self.stats)
    }
}

/// Returns the sample from the middle of a second.
fn during(second: u64, gauges: &[(Gauge, f64)]) -> ServerSample {
    let gauges = gauges.iter().copied().collect();
    ServerSample { gauges, ..sample(SampleStage::During, second * SECOND_NS + SECOND_NS / 2) }
}

fn start_and_end(counters: &[(Counter, f64)]) -> Vec<ServerSample> {
    let end = ServerSample { counters: counters.iter().copied().collect(), ..sample(SampleStage::End, 99 * SECOND_NS) };
    vec![sample(SampleStage::Start, 0), end]
}

fn of_two(url: &str, sample: ServerSample) -> ServerSample {
    ServerSample { url: Some(url.into()), source_count: 2, ..sample }
}

fn failed(sample: ServerSample) -> ServerSample {
    ServerSample { gauges: BTreeMap::new(), counters: BTreeMap::new(), error: Some("no".into()), ..sample }
}

#[test]
fn a_gauge_is_weighted_by_time_and_covers_only_the_measured_requests() {
    let queue = |second, depth| during(second, &[(Gauge::QueueDepth, depth)]);
    let mut samples = vec![queue(0, 10.0), queue(1, 10.0), queue(2, 10.0), queue(7, 0.0), queue(11, 99.0)];
    samples.push(ServerSample { stage: SampleStage::Start, ..queue(0, 99.0) });
    let figures = MeasuredCase::lasting(10, samples).view().figures;
    assert_eq!(figures.queue_depth, Some(GaugeFigures { mean: 5.0, max: 10.0 }));
    assert_eq!(figures.running, None);
}

#[test]
fn replicas_are_summed_only_when_each_has_answered() {
    let gauges =
        |depth, usage| [(Gauge::QueueDepth, depth), (Gauge::KvCacheUsage, usage), (Gauge::FullestKvCacheUsage, usage)];
    let with_failures = |failure_count: u64| {
        let first = (0..10).map(|second| of_two("a", during(second, &gauges(3.0, 0.5))));
        let other = (0..10).map(|second| {
            let sample = of_two("b", during(second, &gauges(4.0, 1.0)));
            if second < failure_count { failed(sample) } else { sample }
        });
        MeasuredCase::lasting(10, first.chain(other).collect())
    };

    let case = with_failures(1);
    assert_eq!(case.view().figures.queue_depth, Some(GaugeFigures { mean: 7.0, max: 7.0 }));
    assert_eq!(case.view().figures.kv_cache_usage, Some(GaugeFigures { mean: 0.75, max: 1.0 }));
    assert!(case.view().warnings[0].starts_with("1 of 20 readings"));
    let timeline = server_timeline(&case.stats).unwrap();
    assert_eq!(timeline.times_s[..2], [0.5, 1.5]);
    assert_eq!(timeline.queue_depth[..2], [None, Some(7.0)]);
    assert!(timeline.running.is_empty());

    assert_eq!(with_failures(5).view().figures.queue_depth, None);
    let one_replica_lost = Vec::from_iter((0..10).map(|second| of_two("a", during(second, &gauges(3.0, 0.5)))));
    assert_eq!(MeasuredCase::lasting(10, one_replica_lost).view().figures.queue_depth, None);
}

#[test]
fn a_long_timeline_is_shortened() {
    let samples = (0..1000).map(|second| during(second, &[(Gauge::Running, 2.0)]));
    let timeline = server_timeline(&MeasuredCase::lasting(1000, samples.collect()).stats).unwrap();
    assert_eq!(timeline.times_s.len(), 100);
    assert_eq!(timeline.running, [Some(2.0); 100]);
}

#[test]
fn counters_need_both_readings_of_every_replica() {
    let replica = |url, hits| {
        let counters = [(Counter::PrefixQueries, 100.0), (Counter::PrefixHits, hits), (Counter::Preemptions, 2.0)];
        start_and_end(&counters).into_iter().map(move |sample| of_two(url, sample))
    };
    let samples = Vec::from_iter(replica("a", 10.0).chain(replica("b", 40.0)));
    let figures = MeasuredCase::lasting(10, samples.clone()).view().figures;
    assert_eq!(figures.prefix_hit_ratio, Some(0.25));
    assert_eq!(figures.preemptions, Some(4.0));

    for index in 0..samples.len() {
        let mut damaged = samples.clone();
        damaged[index] = failed(damaged[index].clone());
        assert_eq!(MeasuredCase::lasting(10, damaged.clone()).view().figures.preemptions, None);
        damaged.remove(index);
        assert_eq!(MeasuredCase::lasting(10, damaged).view().figures.preemptions, None);
    }
}

#[test]
fn counters_need_every_repeat() {
    let records = [record(0, &[SECOND_NS]), Record { repeat: 1, ..record(2 * SECOND_NS, &[3 * SECOND_NS]) }];
    let mut samples = start_and_end(&[(Counter::Preemptions, 2.0)]);
    assert_eq!(MeasuredCase::new(&records, samples.clone()).view().figures.preemptions, None);
    samples.extend(samples.clone().into_iter().map(|sample| ServerSample { repeat: 1, ..sample }));
    assert_eq!(MeasuredCase::new(&records, samples).view().figures.preemptions, Some(4.0));
}

#[test]
fn counters_that_missed_the_requests_are_left_out() {
    let view =
        MeasuredCase::lasting(10, start_and_end(&[(Counter::Requests, 0.0), (Counter::Preemptions, 0.0)])).view();
    assert_eq!(view.figures.preemptions, None);
    assert!(view.warnings[0].contains("counted only 0 of 1"));
}

/// Returns the energy of a case whose GPUs draw 300 W, with an exporter that refreshes every `refresh_s` seconds.
fn energy_j(seconds: u64, refresh_s: u64) -> Option<f64> {
    let samples = (0..seconds).map(|second| {
        let energy_mj = (second / refresh_s * refresh_s) as f64 * 300e3;
        let counters = [(Counter::EnergyMj, energy_mj)].into();
        ServerSample { source: SourceKind::Dcgm, counters, ..during(second, &[]) }
    });
    MeasuredCase::lasting(seconds, samples.collect()).view().figures.energy_j
}

#[test]
fn energy_is_right_or_null_however_rarely_the_exporter_refreshes() {
    assert_eq!(energy_j(15, 1), Some(4500.0));
    assert_eq!(energy_j(100, 30), Some(30_000.0));
    assert_eq!(energy_j(50, 30), None);
    assert_eq!(energy_j(5, 1), None);
}

#[test]
fn energy_comes_from_the_power_without_a_counter() {
    let power = |second| during(second, &[(Gauge::PowerW, if second % 2 == 0 { 90.0 } else { 110.0 })]);
    let samples = (0..20).map(|second| ServerSample { source: SourceKind::Dcgm, ..power(second) });
    assert_eq!(MeasuredCase::lasting(20, samples.collect()).view().figures.energy_j, Some(2000.0));
}
