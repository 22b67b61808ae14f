//! Accumulates all the records of one case: as a whole, by repeat, by breakdown, and by what its gates select.

use std::collections::BTreeMap;

use super::{
    accumulator::{Extent, MetricsAccumulator, Observation},
    accumulator_map::AccumulatorMap,
    anomalies::Anomalies,
    live_sessions::{LiveSessions, SessionUpdate},
    options::StatsOptions,
    output_digests::OutputDigests,
    ramp_requests::RampRequests,
    selection_stats::SelectionStats,
    stream_pauses::StreamPauses,
};
use crate::{
    analysis::format::{Breakdowns, CaseLoad, Figures, GroupSummary, RampPart, ServerSample},
    metric::{Dimension, Tag, parse_turns},
    record::{Outcome, Phase, Record},
    spec::Selector,
};

/// The percentile curve of each series by its name, as pairs of a level and its value.
pub(crate) type Curves = BTreeMap<String, Vec<(f64, f64)>>;

/// Everything that the records of one case say.
pub(crate) struct CaseStats {
    load: CaseLoad,
    options: StatsOptions,
    /// The measured requests of all repeats.
    pub pooled: MetricsAccumulator,
    /// It is empty if the case has only one repeat.
    repeats: AccumulatorMap<u32>,
    /// The requests that have each value of each dimension.
    groups: AccumulatorMap<(Dimension, String)>,
    pub selections: Vec<SelectionStats>,
    /// The number of failed requests, by the set of selectors that match them.
    pub selected_failures: BTreeMap<Vec<Selector>, u64>,
    pub anomalies: Anomalies,
    pub outputs: OutputDigests,
    pub pauses: StreamPauses,
    /// The readings of the server's own metrics. They come from no record, so whoever has them adds them.
    pub server_samples: Vec<ServerSample>,
    live_sessions: LiveSessions,
    ramp_requests: Option<RampRequests>,
    /// For each repeat, the times at which a request started (+1) or ended (−1).
    concurrency_changes: BTreeMap<u32, Vec<(u64, i8)>>,
}

impl CaseStats {
    pub fn new(load: CaseLoad, options: StatsOptions) -> Self {
        let new_selection = |selector: &Selector| SelectionStats::new(selector.clone(), &load, &options);
        Self {
            load,
            pooled: MetricsAccumulator::new(load.pace, options.slo_rules(), Extent::WholeCase),
            repeats: AccumulatorMap::new(load.pace, options.slo_rules(), Extent::WholeCase),
            groups: AccumulatorMap::new(load.pace, options.slo_rules(), Extent::Group),
            selections: options.selectors.iter().map(new_selection).collect(),
            selected_failures: BTreeMap::new(),
            ramp_requests: RampRequests::new(&load, options.slo_rules()),
            options,
            anomalies: Anomalies::default(),
            outputs: OutputDigests::default(),
            pauses: StreamPauses::default(),
            server_samples: Vec::new(),
            live_sessions: LiveSessions::default(),
            concurrency_changes: BTreeMap::new(),
        }
    }

    /// Adds a record of any phase. Only measured requests enter the metrics.
    pub fn add(&mut self, record: &Record) {
        self.anomalies.add(record);
        if record.phase != Phase::Measured || record.outcome == Outcome::Cancelled {
            return;
        }
        if record.is_counted() {
            self.add_request(record);
        }
        if self.load.counts_sessions || record.turn.is_some() {
            let update = self.live_sessions.add(record);
            self.add_session_update(record, &update);
        }
    }

    fn add_request(&mut self, record: &Record) {
        self.observe(record, Observation::Request);
        if let Some(ramp_requests) = &mut self.ramp_requests {
            ramp_requests.add(record);
        }
        self.pauses.add(record);
        if self.options.keep_outputs {
            self.outputs.add(record);
        }
        if self.options.recount_concurrency
            && let Some(sent_ns) = record.sent_ns
        {
            let done_ns = record.done_ns.max(sent_ns.saturating_add(1));
            self.concurrency_changes.entry(record.repeat).or_default().extend([(sent_ns, 1), (done_ns, -1)]);
        }
    }

    fn add_session_update(&mut self, record: &Record, update: &SessionUpdate) {
        let first = &update.first_record;
        if record.outcome == Outcome::Skipped {
            // A turn that was never sent counts against the replica and the model that its session started on.
            let url = record.url.clone().or_else(|| first.url.clone());
            let model = record.model.clone().or_else(|| first.model.clone());
            self.observe(&Record { url, model, ..record.clone() }, Observation::Skipped(update.skip_cause));
        }
        for &event in &update.events {
            // A whole session belongs to no turn.
            self.observe(&Record { turn: None, ..first.clone() }, Observation::Session(event));
        }
    }

    /// Tells every accumulator that the record belongs to.
    fn observe(&mut self, record: &Record, observation: Observation) {
        self.pooled.add(record, observation);
        if self.load.repeats > 1 {
            self.repeats.add(record.repeat, record, observation);
        }
        for &dimension in Dimension::ALL {
            if let Some(value) = dimension.value_of(record) {
                self.groups.add((dimension, value), record, observation);
            }
        }
        self.add_to_selections(record, observation);
    }

    fn add_to_selections(&mut self, record: &Record, observation: Observation) {
        let mut failed_in = Vec::new();
        for selection in self.selections.iter_mut().filter(|selection| selection.selector.matches(record)) {
            selection.add(record, observation, &self.load, &self.options);
            if record.error.is_some() && matches!(observation, Observation::Request) {
                failed_in.push(selection.selector.clone());
            }
        }
        if !failed_in.is_empty() {
            *self.selected_failures.entry(failed_in).or_default() += 1;
        }
    }

    /// Adds the statistics of a later phase. The result is the same as if its records had been added one by one.
    pub fn merge(&mut self, later: Self) {
        self.anomalies.merge(&later.anomalies);
        self.pooled.merge(later.pooled);
        self.repeats.merge(later.repeats);
        self.groups.merge(later.groups);
        for (selection, later_selection) in self.selections.iter_mut().zip(later.selections) {
            selection.merge(later_selection);
        }
        for (selectors, count) in later.selected_failures {
            *self.selected_failures.entry(selectors).or_default() += count;
        }
        self.outputs.merge(later.outputs);
        if let (Some(requests), Some(later_requests)) = (&mut self.ramp_requests, later.ramp_requests) {
            requests.merge(later_requests);
        }
        self.pauses.merge(later.pauses);
        self.server_samples.extend(later.server_samples);
        for (repeat, changes) in later.concurrency_changes {
            self.concurrency_changes.entry(repeat).or_default().extend(changes);
        }
    }

    /// Returns the figures of the whole case.
    pub fn pooled_figures(&self) -> Figures {
        let mut figures = self.pooled.figures();
        let recounted_peak = self.concurrency_changes.values().map(|changes| peak_concurrency(changes)).max();
        figures.metrics.peak_concurrency = figures.metrics.peak_concurrency.max(recounted_peak);
        figures
    }

    /// Returns the figures of one of several repeats. They are null if it has no request.
    pub fn repeat_figures(&self, repeat: u32) -> Figures {
        let mut figures = self.repeats.figures_over(&repeat, self.repeats.duration_s(&repeat));
        let recounted_peak = self.concurrency_changes.get(&repeat).map(|changes| peak_concurrency(changes));
        figures.metrics.peak_concurrency = figures.metrics.peak_concurrency.max(recounted_peak);
        figures
    }

    /// Returns the groups of each dimension that has several values, with their rates over the case's duration.
    pub fn breakdowns(&self) -> Breakdowns {
        let duration_s = self.pooled.duration_s();
        let mut breakdowns = Breakdowns::new();
        for ((dimension, value), accumulator) in self.groups.iter() {
            let Figures { requests, checks, metrics, .. } = accumulator.figures_over(duration_s);
            breakdowns.entry(*dimension).or_default().push(GroupSummary {
                value: value.clone(),
                requests,
                checks,
                metrics,
            });
        }
        if let Some(turns) = breakdowns.get_mut(&Dimension::Turn) {
            turns.sort_by_key(|group| parse_turns(&group.value).map(|turns| *turns.start()));
        }
        breakdowns.retain(|_, groups| groups.len() > 1);
        breakdowns
    }

    /// Returns how the requests of a ramp did against the SLO as its rate rose, if the case is a ramp and has an SLO.
    pub fn ramp_parts(&self) -> Option<Vec<RampPart>> {
        Some(self.ramp_requests.as_ref()?.parts(&self.pooled.repeats))
    }

    /// Returns the percentile curves of the latencies that users feel.
    pub fn curves(&self) -> Curves {
        let latencies = self.pooled.all_samples().filter(|(series, _)| series.has_tag(Tag::UserLatency));
        latencies.map(|(series, samples)| (series.name().into(), samples.percentile_curve(series.unit()))).collect()
    }
}

#[cfg(test)]
impl CaseStats {
    pub fn live_session_count(&self) -> usize {
        self.live_sessions.count()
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
