//! Ranks a run's gates and its clear changes, the worst first, for the overview. The text is not yet escaped.

use crate::{
    analysis::{Comparison, GateResult, Summary, Verdict},
    metric::{Direction, Metric},
    report::{
        changes::{Effect, interval_heading},
        messages::without_numbers,
        numbers::{format_change, format_interval, format_number, format_optional},
        report_table::ReportTable,
        tables::GateCells,
        text_table::Alignment::{Left, Right},
    },
};

/// A smaller change of a metric without a gate is left to the full report, however certain it is.
const MIN_SHOWN_CHANGE: f64 = 0.01;

/// What became of a gate, or of a metric that has none, in the order in which a reviewer needs to hear of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Failed,
    Inconclusive,
    Worse,
    LooksWorse,
    Passed,
    Better,
    LooksBetter,
}

impl Rank {
    fn word(self) -> &'static str {
        match self {
            Self::Failed => "fail",
            Self::Inconclusive => "inconclusive",
            Self::Passed => "pass",
            Self::Worse => Effect::Worse.label(),
            Self::LooksWorse => Effect::LooksWorse.label(),
            Self::Better => Effect::Better.label(),
            Self::LooksBetter => Effect::LooksBetter.label(),
        }
    }

    /// Returns the word, after an icon and a no-break space if it is a gate's verdict.
    fn label(self) -> String {
        match self {
            Self::Failed => format!("❌\u{a0}{}", self.word()),
            Self::Inconclusive => format!("⚠️\u{a0}{}", self.word()),
            Self::Passed => format!("✅\u{a0}{}", self.word()),
            _ => self.word().into(),
        }
    }
}

/// A gate's result, or a clear change of a metric that has no regression gate.
struct Outcome<'a> {
    rank: Rank,
    /// The share by which the value is worse than its reference or its bound.
    harm: f64,
    measured: &'a Comparison,
    gate: Option<&'a GateResult>,
}

impl<'a> Outcome<'a> {
    fn of_gate(gate: &'a GateResult) -> Self {
        let rank = match gate.verdict {
            Verdict::Pass => Rank::Passed,
            Verdict::Fail => Rank::Failed,
            Verdict::Inconclusive | Verdict::Interrupted => Rank::Inconclusive,
        };
        let harm = if gate.max_regression.is_some() { harm_of_change(&gate.measured) } else { excess_over_bound(gate) };
        Self { rank, harm: harm.unwrap_or(0.0), measured: &gate.measured, gate: Some(gate) }
    }

    fn of_clear_change(summary: &Summary, measured: &'a Comparison) -> Option<Self> {
        let rank = match Effect::of(summary, measured) {
            Effect::Unmarked | Effect::WithinNoise => return None,
            Effect::Worse => Rank::Worse,
            Effect::LooksWorse => Rank::LooksWorse,
            Effect::Better => Rank::Better,
            Effect::LooksBetter => Rank::LooksBetter,
        };
        // Among improvements too, the largest is the one to hear of first.
        let size = measured.change?.abs();
        (size >= MIN_SHOWN_CHANGE).then_some(Self { rank, harm: size, measured, gate: None })
    }

    /// Returns the case, with the gate's `where` if it has one.
    fn place(&self) -> String {
        match self.gate.and_then(|gate| gate.selector.as_ref()) {
            Some(selector) => format!("{} ({selector})", self.measured.case_key()),
            None => self.measured.case_key().to_string(),
        }
    }

    /// Returns the interval of the change. That of a value against a fixed bound decides nothing, and is left out.
    fn change_interval(&self) -> Option<[f64; 2]> {
        self.measured.interval.filter(|_| self.gate.is_none_or(|gate| gate.max_regression.is_some()))
    }

    fn cells(&self) -> [String; 8] {
        let measured = self.measured;
        let absolute_gate = self.gate.filter(|gate| gate.max_regression.is_none());
        [
            self.rank.label(),
            self.place(),
            measured.metric.clone(),
            measured.reference.map(format_number).unwrap_or_default(),
            absolute_gate.map_or_else(|| format_optional(measured.value), |gate| GateCells::new(gate).value),
            measured.change.map(format_change).unwrap_or_default(),
            self.change_interval().map(|interval| format_interval(interval, format_change)).unwrap_or_default(),
            self.gate.map(|gate| GateCells::new(gate).bound).unwrap_or_default(),
        ]
    }
}

fn harm_of_change(measured: &Comparison) -> Option<f64> {
    let change = measured.change?;
    Some(match Metric::parse(&measured.metric)?.worse_direction() {
        Direction::Higher => change,
        Direction::Lower => -change,
        Direction::Either => change.abs(),
    })
}

fn excess_over_bound(gate: &GateResult) -> Option<f64> {
    let value = gate.measured.value?;
    let share_of = |excess: f64, bound: f64| excess / bound.abs().max(f64::MIN_POSITIVE);
    let above = gate.at_most.map(|max| share_of(value - max, max));
    let below = gate.at_least.map(|min| share_of(min - value, min));
    above.into_iter().chain(below).reduce(f64::max)
}

/// Why some gates did not pass. Their reasons differ only in their numbers.
pub(super) struct Cause<'a> {
    /// The worst of the gates.
    pub gate: &'a GateResult,
    /// That gate's metric and case.
    subject: String,
    /// The number of the other gates.
    others: usize,
}

impl Cause<'_> {
    pub fn describe(&self) -> String {
        let sentence = format!("{}: {}", self.subject, self.gate.reason);
        match self.others {
            0 => sentence,
            1 => format!("{sentence} (likewise 1 more gate)"),
            others => format!("{sentence} (likewise {others} more gates)"),
        }
    }
}

/// The gates and the clear changes of a run, the worst first.
pub(super) struct Outcomes<'a>(Vec<Outcome<'a>>);

impl<'a> Outcomes<'a> {
    pub fn new(summary: &'a Summary) -> Self {
        // A search is meant to try loads that fail, and its answer says why it stopped.
        let gates = if summary.search.is_empty() { summary.gates.as_slice() } else { &[] };
        let is_gated = |comparison: &Comparison| {
            let mut whole_case = gates.iter().filter(|gate| gate.max_regression.is_some() && gate.selector.is_none());
            whole_case.any(|gate| {
                gate.measured.metric == comparison.metric && gate.measured.case_key() == comparison.case_key()
            })
        };
        let ungated = summary.comparisons.iter().filter(|comparison| !is_gated(comparison));

        let mut outcomes = Vec::from_iter(gates.iter().map(Outcome::of_gate));
        outcomes.extend(ungated.filter_map(|comparison| Outcome::of_clear_change(summary, comparison)));
        outcomes.sort_by(|a, b| a.rank.cmp(&b.rank).then(b.harm.total_cmp(&a.harm)));
        Self(outcomes)
    }

    /// Returns the distinct causes of the gates that did not pass, the worst first.
    pub fn causes(&self) -> Vec<Cause<'a>> {
        let mut causes: Vec<Cause> = Vec::new();
        for outcome in &self.0 {
            let Some(gate) = outcome.gate.filter(|gate| gate.verdict != Verdict::Pass) else { continue };
            let subject = format!("{} in {}", gate.measured.metric, outcome.place());
            let words = without_numbers(&gate.reason);
            let is_alike =
                |other: &GateResult| other.verdict == gate.verdict && without_numbers(&other.reason) == words;
            match causes.iter_mut().find(|cause| is_alike(cause.gate)) {
                Some(cause) => cause.others += 1,
                None => causes.push(Cause { gate, subject, others: 0 }),
            }
        }
        causes
    }

    /// Returns a table of the worst outcomes, with a note that counts the others.
    pub fn table(&self, max_rows: usize) -> ReportTable {
        let (shown, others) = self.0.split_at(self.0.len().min(max_rows));
        let with_interval = shown.iter().filter(|outcome| outcome.change_interval().is_some());
        let columns = [
            ("result", Left),
            ("case", Left),
            ("metric", Left),
            ("reference", Right),
            ("value", Right),
            ("change", Right),
            (interval_heading(with_interval.map(|outcome| outcome.measured)), Right),
            ("gate", Left),
        ];
        let mut table = ReportTable::new("gates and changes", columns, shown.iter().map(Outcome::cells));
        if !others.is_empty() {
            let by_rank = others.chunk_by(|a, b| a.rank == b.rank);
            let counts = Vec::from_iter(by_rank.map(|same| format!("{} {}", same.len(), same[0].rank.word())));
            table.notes.push(format!("And {} more: {}.", others.len(), counts.join(", ")));
        }
        table
    }
}
