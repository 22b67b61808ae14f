//! All that the records say of one case of one variant.

use std::collections::BTreeMap;

use super::{
    Backlog, CasePlan, CaseSummary, MetricsAccumulator,
    accumulator::ratio,
    anomalies::Anomalies,
    time_series::{TimeSeries, Work},
    validity::{self, Lag},
    warnings,
};
use crate::{
    record::{Outcome, Phase, Record},
    spec::{Pace, Slo},
};

/// A successful request's repeat and entry, and the start of its output's digest.
pub(super) type OutputSample = (u32, u32, u64);

/// From a series' name to shares and their values.
pub(crate) type Curves = BTreeMap<String, Vec<(f64, f64)>>;

pub(crate) struct CaseStats {
    pub pooled: MetricsAccumulator,
    /// Empty if there is only one.
    repeats: Vec<MetricsAccumulator>,
    /// By repeat.
    time_series: BTreeMap<u32, TimeSeries>,
    pub anomalies: Anomalies,
    /// These two grow with the run, so they are kept only on request.
    outputs: Option<Vec<OutputSample>>,
    /// For each repeat, the times at which a request started (+1) or ended (−1).
    edges: Option<BTreeMap<u32, Vec<(u64, i8)>>>,
}

impl CaseStats {
    pub fn new(plan: &CasePlan, slo: Option<Slo>) -> Self {
        let tally = || MetricsAccumulator::new(slo, plan.load.pace);
        let repeats = if plan.load.repeats > 1 { plan.load.repeats } else { 0 };
        let repeats = (0..repeats).map(|_| tally()).collect();
        Self {
            pooled: tally(),
            repeats,
            time_series: BTreeMap::new(),
            anomalies: Anomalies::default(),
            outputs: None,
            edges: None,
        }
    }

    /// With `outputs`, it can be compared with another. With `overlap`, it finds the peak concurrency from the times,
    /// as a shard's records know only of their own machine.
    pub fn keeping(self, outputs: bool, overlap: bool) -> Self {
        Self { outputs: outputs.then(Vec::new), edges: overlap.then(BTreeMap::new), ..self }
    }

    pub fn add(&mut self, record: &Record) {
        self.anomalies.note(record);
        if record.phase != Phase::Measured || record.outcome == Outcome::Cancelled {
            return;
        }
        self.pooled.add(record);
        self.time_series.entry(record.repeat).or_default().add(record);
        self.repeats.get_mut(record.repeat as usize).into_iter().for_each(|repeat| repeat.add(record));
        if let Some(outputs) = self.outputs.as_mut().filter(|_| record.outcome == Outcome::Ok)
            && let Some(digest) = record.output_sha256.get(..16).and_then(|hex| u64::from_str_radix(hex, 16).ok())
        {
            outputs.push((record.repeat, record.entry as u32, digest));
        }
        if let Some((edges, sent)) = self.edges.as_mut().zip(record.sent_ns) {
            edges
                .entry(record.repeat)
                .or_default()
                .extend([(sent, 1), (record.done_ns.max(sent.saturating_add(1)), -1)]);
        }
    }

    /// In order.
    pub(super) fn outputs(&self) -> Vec<OutputSample> {
        let mut outputs = self.outputs.clone().unwrap_or_default();
        outputs.sort_unstable();
        outputs
    }

    /// The share of its outputs that equal the reference's, which are in order, of the entries that both have.
    pub(super) fn output_match(&self, reference: &[OutputSample]) -> Option<f64> {
        let (mut both, mut equal) = (0u64, 0u64);
        for &(repeat, entry, digest) in self.outputs.iter().flatten() {
            if let Ok(found) = reference.binary_search_by_key(&(repeat, entry), |&(repeat, entry, _)| (repeat, entry)) {
                (both, equal) = (both + 1, equal + u64::from(reference[found].2 == digest));
            }
        }
        ratio(equal as f64, both as f64)
    }

    pub fn curves(&self) -> Curves {
        let times = self.pooled.all_samples().filter(|(series, _)| series.is_latency());
        times.map(|(series, samples)| (series.name().into(), samples.curve(series.unit()))).collect()
    }

    /// The steady work of all repeats, if each has some.
    fn steady_work(&self) -> Option<Work> {
        let each: Option<Vec<Work>> = self.time_series.values().map(TimeSeries::steady_work).collect();
        each?.into_iter().reduce(|sum, work| Work {
            seconds: sum.seconds + work.seconds,
            requests: sum.requests + work.requests,
            tokens: sum.tokens + work.tokens,
        })
    }

    /// The worst that a repeat of an open loop shows about the server's backlog.
    pub(super) fn backlog(&self, case: &CaseSummary) -> Option<Backlog> {
        let Pace::Open { rate, .. } = case.load.pace else { return None };
        let tokens = case.pooled.metrics.output_tokens?.mean;
        let each = self.time_series.values().map(|series| series.backlog(rate, tokens));
        each.reduce(|worst, backlog| if backlog > worst { backlog } else { worst })
    }

    pub fn summarize(&self, plan: &CasePlan) -> CaseSummary {
        let steady_work_of = |repeat: u32| self.time_series.get(&repeat)?.steady_work();
        let mut case = CaseSummary {
            name: plan.name.clone(),
            variant: plan.variant.clone(),
            load: plan.load,
            pooled: self.pooled.figures(self.steady_work()),
            repeats: (0..).zip(&self.repeats).map(|(repeat, tally)| tally.figures(steady_work_of(repeat))).collect(),
            highest_good_ratio: None,
            reconnects: self.pooled.reconnects,
            errors: self.pooled.errors.clone(),
            client: plan.client,
            doubts: plan.doubts.clone(),
            warnings: Vec::new(),
        };
        for (&repeat, edges) in self.edges.iter().flatten() {
            let peak = Some(most_at_once(edges.clone()));
            for figures in case.repeats.get_mut(repeat as usize).into_iter().chain([&mut case.pooled]) {
                figures.metrics.peak_concurrency = figures.metrics.peak_concurrency.max(peak);
            }
        }
        case.doubts.extend(validity::doubts(&self.anomalies, &self.pooled, &case));
        let reasons = case.doubts.iter().map(|doubt| doubt.reason.clone());
        case.warnings = reasons.chain(warnings::about(&self.anomalies, &case)).collect();
        let lag = Lag::of(&case);
        let most_good = self.pooled.slo.as_ref().map(|slo| slo.most_good(lag.requests, lag.from_due_ms));
        case.highest_good_ratio = most_good.and_then(|good| ratio(good as f64, case.pooled.requests.attempted as f64));
        case
    }
}

fn most_at_once(mut edges: Vec<(u64, i8)>) -> u32 {
    edges.sort_unstable();
    let running = edges.into_iter().scan(0i64, |running, (_, step)| {
        *running += i64::from(step);
        Some(*running)
    });
    running.max().unwrap_or(0) as u32
}
