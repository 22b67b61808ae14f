//! Words what a history found. The text is not yet escaped.

use crate::{
    analysis::history::{Change, ChangeKind, Effect, HistorySummary, ListedRun, MetricSeries},
    report::{
        numbers::{format_change, format_number},
        report_table::ReportTable,
        text_table::Alignment::{Left, Right},
    },
    text::serialized_name,
};

/// A step needs two runs before it and two after it.
const MIN_RUNS_FOR_A_STEP: usize = 4;

/// Returns a count with its noun, such as `1 run` or `30 runs`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Returns a run's start to the minute, such as `2026-03-01 14:05`. Stored times are in UTC.
pub(super) fn start_of(run: &ListedRun) -> String {
    let time = run.started_at.parse::<jiff::Timestamp>();
    time.map_or_else(|_| run.started_at.clone(), |time| time.strftime("%Y-%m-%d %H:%M").to_string())
}

pub(super) fn verdict_of(run: &ListedRun) -> String {
    if run.has_no_gates { "no gates".into() } else { serialized_name(run.verdict) }
}

/// The changes that lie between the same two runs, and so probably have one cause.
pub(super) struct Event<'a> {
    pub changes: &'a [Change],
}

impl Event<'_> {
    /// Returns a change that stands for all, since they share their kind and their runs.
    pub fn first(&self) -> &Change {
        &self.changes[0]
    }

    pub fn title(&self) -> &'static str {
        match self.first().kind {
            ChangeKind::Step => "step",
            ChangeKind::Creep => "slow creep",
        }
    }

    /// Returns what the earlier and the later run are called.
    pub fn run_labels(&self) -> [&'static str; 2] {
        match self.first().kind {
            ChangeKind::Step => ["last run before", "first run after"],
            ChangeKind::Creep => ["from about", "to about"],
        }
    }

    pub fn table(&self) -> ReportTable {
        let columns = [
            ("case", Left),
            ("metric", Left),
            ("before", Right),
            ("after", Right),
            ("change", Right),
            ("effect", Left),
        ];
        let row = |change: &Change| {
            [
                change.subject.case_key().to_string(),
                change.subject.metric.clone(),
                format_number(change.before),
                format_number(change.after),
                size_of(change),
                serialized_name(change.effect),
            ]
        };
        let mut table = ReportTable::new(self.title(), columns, self.changes.iter().map(row));
        for difference in self.changes.iter().flat_map(|change| &change.differences) {
            let note = format!("Between these runs: {difference}.");
            if !table.notes.contains(&note) {
                table.notes.push(note);
            }
        }
        table
    }
}

pub(super) fn size_of(change: &Change) -> String {
    change.change.map_or("from 0".into(), format_change)
}

/// One history of a summary.
#[derive(Clone, Copy)]
pub(super) struct HistoryView<'a> {
    pub summary: &'a HistorySummary,
    pub index: usize,
}

impl<'a> HistoryView<'a> {
    pub fn all(summary: &'a HistorySummary) -> impl Iterator<Item = Self> {
        (0..summary.histories.len()).map(move |index| Self { summary, index })
    }

    pub fn series(self) -> impl Iterator<Item = &'a MetricSeries> {
        self.summary.series.iter().filter(move |series| series.subject.history == self.index)
    }

    /// Returns its steps, which name a commit, and then its creeps.
    pub fn events(self) -> impl Iterator<Item = Event<'a>> {
        let identity = |change: &Change| (change.kind, change.previous_run, change.run);
        let chunks = self.summary.changes.chunk_by(|a, b| identity(a) == identity(b));
        let mut events = Vec::from_iter(chunks.map(|changes| Event { changes }));
        events.retain(|event| event.first().subject.history == self.index);
        events.sort_by_key(|event| event.first().kind);
        events.into_iter()
    }

    /// Returns its name, with a number if another history has that name too.
    pub fn title(self) -> String {
        let histories = &self.summary.histories;
        let name = &histories[self.index].name;
        match histories[..self.index].iter().filter(|other| other.name == *name).count() {
            0 => name.clone(),
            earlier => format!("{name} ({})", earlier + 1),
        }
    }

    /// Returns the number of its runs, and when they started.
    pub fn extent(self) -> String {
        let runs = &self.summary.histories[self.index].runs;
        let [first, last] = [runs[0], runs[runs.len() - 1]].map(|run| start_of(&self.summary.runs[run]));
        let period = if first == last { format!("at {first}") } else { format!("from {first} to {last}") };
        format!("{} {period} UTC", counted(runs.len(), "run"))
    }

    /// Returns the sentence that says whether anything changed.
    pub fn answer(self) -> String {
        let changes = Vec::from_iter(self.events().flat_map(|event| event.changes));
        let worse = changes.iter().filter(|change| change.effect == Effect::Worse).count();
        let searched = self.series().filter(|series| series.values.len() >= MIN_RUNS_FOR_A_STEP).count();
        let unsearched = self.series().count() - searched;
        let mut answer = match changes.len() {
            0 if searched == 0 => {
                return format!("Nothing can be said yet: a step needs {MIN_RUNS_FOR_A_STEP} runs with sound figures.");
            }
            0 => format!("No step or creep was found in {searched} series."),
            count => format!(
                "Found {}: {worse} for the worse, and {} for the better.",
                counted(count, "change"),
                count - worse
            ),
        };
        if unsearched > 0 {
            answer += &format!(" In {unsearched} of the series, too few runs have sound figures.");
        }
        answer
    }

    /// Returns the sentence that says why these runs are not part of a larger history, if there is one.
    pub fn difference(self) -> Option<String> {
        let history = &self.summary.histories[self.index];
        let difference = history.difference.as_ref()?;
        Some(format!("This is apart from the history `{}`, since {difference}.", history.name))
    }

    /// Returns the figures that were left out of its series, with one entry for each reason.
    pub fn omissions(self) -> Vec<Omission<'a>> {
        let mut omissions: Vec<Omission> = Vec::new();
        for series in self.series() {
            for entry in &series.left_out {
                let index =
                    omissions.iter().position(|omission| omission.reason == entry.reason).unwrap_or_else(|| {
                        omissions.push(Omission { reason: &entry.reason, ..Omission::default() });
                        omissions.len() - 1
                    });
                omissions[index].add(entry.run, series);
            }
        }
        omissions.iter_mut().for_each(|omission| omission.runs.sort_unstable());
        omissions.sort_by_key(|omission| std::cmp::Reverse(omission.runs.last().copied()));
        omissions
    }
}

/// The figures that were left out for one reason.
#[derive(Default)]
pub(super) struct Omission<'a> {
    pub reason: &'a str,
    pub runs: Vec<usize>,
    pub cases: Vec<String>,
    pub metrics: Vec<String>,
}

impl Omission<'_> {
    fn add(&mut self, run: usize, series: &MetricSeries) {
        push_if_new(&mut self.runs, run);
        push_if_new(&mut self.cases, series.subject.case_key().to_string());
        push_if_new(&mut self.metrics, series.subject.metric.clone());
    }
}

fn push_if_new<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.contains(&item) {
        items.push(item);
    }
}

/// Returns the first few names with commas between, and the number of the others.
pub(super) fn list_names(names: &[String]) -> String {
    const MAX_NAMES: usize = 3;
    match names.len().saturating_sub(MAX_NAMES) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..MAX_NAMES].join(", ")),
    }
}
