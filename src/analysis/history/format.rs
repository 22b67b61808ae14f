//! The format of what `inferlab history --json` prints.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    analysis::format::{Tags, Verdict},
    case_key::{CaseKey, Point},
};

/// The runs under a folder, each metric over those runs, and the places at which it changed.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(title = "inferlab history")]
pub(crate) struct HistorySummary {
    /// The version of this format.
    pub format: u32,
    /// Every run that could be read, in the order of their starts. Other fields name a run by its index here.
    pub runs: Vec<ListedRun>,
    /// Each step and creep, in the order of the runs.
    pub changes: Vec<Change>,
    /// Each set of runs that can be compared with each other, the largest first.
    pub histories: Vec<History>,
    /// Each metric of each case of each history.
    pub series: Vec<MetricSeries>,
    /// The folders that are damaged, or are copies of a run.
    pub passed_over: Vec<PassedOver>,
}

/// One run.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) struct ListedRun {
    /// Its results folder, which starts with the folder that was given.
    pub folder: String,
    /// Its name.
    pub name: String,
    /// When it started, in RFC 3339.
    pub started_at: String,
    /// Its labels from `--tag`.
    pub tags: Tags,
    /// How it ended.
    pub verdict: Verdict,
    /// Whether it passed only because it had nothing to check.
    pub has_no_gates: bool,
    /// The index of its history. Null if it is set apart.
    pub history: Option<usize>,
    /// Why it is in no history, or null.
    pub set_apart: Option<String>,
}

/// Runs that did the same work.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) struct History {
    /// The name that its runs have.
    pub name: String,
    /// The index of each of its runs.
    pub runs: Vec<usize>,
    /// Why its runs cannot be compared with those of a larger history of the same name. Null if there is none.
    pub difference: Option<String>,
}

/// What a series or a change is about.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct Subject {
    /// The index of the history.
    pub history: usize,
    /// The case.
    pub case: String,
    /// The variant, or null in runs without variants.
    pub variant: Option<String>,
    /// The point of the sweep, or null in runs without one.
    pub point: Option<Point>,
    /// The metric.
    pub metric: String,
}

/// One metric of one case, over the runs of one history.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) struct MetricSeries {
    #[serde(flatten)]
    pub subject: Subject,
    /// The value of each run that has a sound one.
    pub values: Vec<RunValue>,
    /// The runs whose value cannot be trusted.
    pub left_out: Vec<LeftOut>,
}

/// A metric's value in one run.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) struct RunValue {
    /// The index of the run.
    pub run: usize,
    /// The mean of the values of its repeats.
    pub value: f64,
    /// The 95% interval of that mean. Null with too few repeats.
    pub interval: Option<[f64; 2]>,
    /// The level that the series had at this run.
    pub level: f64,
}

/// A run that is not in a series.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) struct LeftOut {
    /// The index of the run.
    pub run: usize,
    /// Why it is left out.
    pub reason: String,
}

/// A move of one series from one level to another.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) struct Change {
    /// Whether it came at once or slowly.
    pub kind: ChangeKind,
    /// The first run at the new level. A creep ends at about this run.
    pub folder: String,
    /// That run's index.
    pub run: usize,
    /// That run's tags.
    pub tags: Tags,
    /// The last run at the old level. A creep starts at about this run.
    pub previous_folder: String,
    /// That run's index.
    pub previous_run: usize,
    /// That run's tags.
    pub previous_tags: Tags,
    #[serde(flatten)]
    pub subject: Subject,
    /// The old level.
    pub before: f64,
    /// The new level.
    pub after: f64,
    /// `after` / `before` − 1, which is the whole change of a creep. Null if `before` is zero.
    pub change: Option<f64>,
    /// What it means for users.
    pub effect: Effect,
    /// What else differs between the two runs, such as the machine or the server's version.
    pub differences: Vec<String>,
}

/// How a change came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangeKind {
    /// It came between one run and the next.
    Step,
    /// It came a little at a time, over a range of runs.
    Creep,
}

/// What a change means for users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Effect {
    /// The metric got better.
    Better,
    /// The metric got worse, or it describes the work, which should not change.
    Worse,
}

/// A folder that gave no run.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) struct PassedOver {
    /// The folder.
    pub folder: String,
    /// Why it was passed over.
    pub reason: String,
}

impl Subject {
    pub fn case_key(&self) -> CaseKey<'_> {
        CaseKey::new(&self.case, self.variant.as_deref()).at_point(self.point.as_ref())
    }
}

impl HistorySummary {
    /// Returns the number of runs that are in no history.
    pub fn set_apart_count(&self) -> usize {
        self.runs.iter().filter(|run| run.set_apart.is_some()).count()
    }
}
