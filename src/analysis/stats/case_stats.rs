//! Accumulates all the records of one case, as a whole and by breakdown.

use std::collections::BTreeMap;

use super::{accumulator::MetricsAccumulator, anomalies::Anomalies};
use crate::{
    analysis::format::{CaseLoad, Figures},
    metric::{Tag, ratio},
    record::{Outcome, Record},
    spec::Slo,
};

/// A successful request's repeat, its entry, and the first 64 bits of its output's digest.
///
/// It is a tuple because `baseline.json` stores it as an array.
pub(crate) type OutputSample = (u32, u32, u64);

/// The percentile curve of each series by its name, as pairs of a level and its value.
pub(crate) type Curves = BTreeMap<String, Vec<(f64, f64)>>;

/// A subset of a case's requests that has figures of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Breakdown {
    Repeat(u32),
}

impl Breakdown {
    /// Returns the subsets that a request belongs to. A case with one repeat needs no figures for that repeat.
    fn all_of(record: &Record, load: &CaseLoad) -> impl Iterator<Item = Self> + use<> {
        (load.repeats > 1).then_some(Self::Repeat(record.repeat)).into_iter()
    }
}

/// Says what to accumulate beside the metrics. Both flags cost memory for every request.
#[derive(Clone, Copy, Default)]
pub(crate) struct StatsOptions {
    pub slo: Option<Slo>,
    /// Whether to keep a digest of each output, so that the case can be compared with another.
    pub keep_outputs: bool,
    /// Whether to compute the peak concurrency from the requests' times. Merged shards need this, because a record's
    /// own `in_flight` covers only one machine.
    pub recount_concurrency: bool,
}

/// Everything that the records of one case say.
pub(crate) struct CaseStats {
    load: CaseLoad,
    options: StatsOptions,
    /// The measured requests of all repeats.
    pub pooled: MetricsAccumulator,
    breakdowns: BTreeMap<Breakdown, MetricsAccumulator>,
    pub anomalies: Anomalies,
    outputs: Vec<OutputSample>,
    /// For each repeat, the times at which a request started (+1) or ended (−1).
    concurrency_changes: BTreeMap<u32, Vec<(u64, i8)>>,
}

impl CaseStats {
    pub fn new(load: CaseLoad, options: StatsOptions) -> Self {
        Self {
            load,
            options,
            pooled: MetricsAccumulator::new(load.pace, options.slo),
            breakdowns: BTreeMap::new(),
            anomalies: Anomalies::default(),
            outputs: Vec::new(),
            concurrency_changes: BTreeMap::new(),
        }
    }

    /// Adds a record of any phase. Only measured requests enter the metrics.
    pub fn add(&mut self, record: &Record) {
        self.anomalies.add(record);
        if !record.is_counted() {
            return;
        }
        self.pooled.add(record);
        for breakdown in Breakdown::all_of(record, &self.load) {
            self.accumulator_of(breakdown).add(record);
        }

        if self.options.keep_outputs
            && record.outcome == Outcome::Ok
            && let Some(digest) = record.output_sha256.get(..16).and_then(|hex| u64::from_str_radix(hex, 16).ok())
        {
            self.outputs.push((record.repeat, record.entry as u32, digest));
        }
        if self.options.recount_concurrency
            && let Some(sent_ns) = record.sent_ns
        {
            let done_ns = record.done_ns.max(sent_ns.saturating_add(1));
            self.concurrency_changes.entry(record.repeat).or_default().extend([(sent_ns, 1), (done_ns, -1)]);
        }
    }

    /// Adds the statistics of a later phase. The result is the same as if its records had been added one by one.
    pub fn merge(&mut self, later: Self) {
        self.anomalies.merge(&later.anomalies);
        self.pooled.merge(later.pooled);
        for (breakdown, accumulator) in later.breakdowns {
            self.accumulator_of(breakdown).merge(accumulator);
        }
        self.outputs.extend(later.outputs);
        for (repeat, changes) in later.concurrency_changes {
            self.concurrency_changes.entry(repeat).or_default().extend(changes);
        }
    }

    fn accumulator_of(&mut self, breakdown: Breakdown) -> &mut MetricsAccumulator {
        self.breakdowns.entry(breakdown).or_insert_with(|| MetricsAccumulator::new(self.load.pace, self.options.slo))
    }

    /// Returns the figures of the whole case.
    pub fn pooled_figures(&self) -> Figures {
        let mut figures = self.pooled.figures();
        let recounted_peak = self.concurrency_changes.values().map(|changes| peak_concurrency(changes)).max();
        figures.metrics.peak_concurrency = figures.metrics.peak_concurrency.max(recounted_peak);
        figures
    }

    /// Returns the figures of one subset of the requests. They are null if the subset is empty.
    pub fn figures_of(&self, breakdown: Breakdown) -> Figures {
        let Some(accumulator) = self.breakdowns.get(&breakdown) else {
            return MetricsAccumulator::new(self.load.pace, self.options.slo).figures();
        };
        let mut figures = accumulator.figures();
        let Breakdown::Repeat(repeat) = breakdown;
        let recounted_peak = self.concurrency_changes.get(&repeat).map(|changes| peak_concurrency(changes));
        figures.metrics.peak_concurrency = figures.metrics.peak_concurrency.max(recounted_peak);
        figures
    }

    /// Returns the kept outputs, sorted by repeat and entry.
    pub fn sorted_outputs(&self) -> Vec<OutputSample> {
        let mut outputs = self.outputs.clone();
        outputs.sort_unstable();
        outputs
    }

    /// Returns the share of outputs that equal the reference's, among the entries that succeeded in both.
    pub fn output_match(&self, sorted_reference: &[OutputSample]) -> Option<f64> {
        let mut compared = 0u64;
        let mut equal = 0u64;
        for &(repeat, entry, digest) in &self.outputs {
            let found = sorted_reference.binary_search_by_key(&(repeat, entry), |&(repeat, entry, _)| (repeat, entry));
            if let Ok(index) = found {
                let (_, _, reference_digest) = sorted_reference[index];
                compared += 1;
                equal += u64::from(digest == reference_digest);
            }
        }
        ratio(equal as f64, compared as f64)
    }

    /// Returns the percentile curves of the latencies that users feel.
    pub fn curves(&self) -> Curves {
        let latencies = self.pooled.all_samples().filter(|(series, _)| series.has_tag(Tag::UserLatency));
        latencies.map(|(series, samples)| (series.name().into(), samples.percentile_curve(series.unit()))).collect()
    }
}

/// Returns the most requests that were in flight at once.
fn peak_concurrency(changes: &[(u64, i8)]) -> u32 {
    let mut changes = changes.to_vec();
    changes.sort_unstable();
    let mut in_flight = 0i64;
    let mut peak = 0;
    for (_, change) in changes {
        in_flight += i64::from(change);
        peak = peak.max(in_flight);
    }
    peak as u32
}
