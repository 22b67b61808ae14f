//! Sorts runs into groups that did the same work, by the rules that decide whether a run can be another's baseline.

use crate::{
    analysis::{
        baseline::Baseline,
        format::{Summary, Verdict},
        server_changes,
    },
    case_key::Point,
    text::excerpt,
};

/// At most this many changes of a server's configuration are named beside a step.
const MAX_SERVER_CHANGES: usize = 6;
/// A reason shows at most this many characters of a model's name.
const MAX_MODEL_CHARS: usize = 200;

/// A run without a sweep, or one point of a sweep.
pub(super) struct Part {
    /// The index of its run.
    pub run: usize,
    pub point: Option<Point>,
    results: Baseline,
    /// Why nothing can be compared with it, if that is so.
    pub flaw: Option<String>,
}

impl Part {
    /// Returns the parts of a run. The error says why nothing can be compared with the run.
    pub fn all_of(run: usize, summary: Summary) -> Result<Vec<Self>, String> {
        if summary.verdict == Verdict::Interrupted {
            return Err("it was interrupted".into());
        }
        let mut parts = Vec::new();
        for entry in &summary.points {
            let mut part = Self::new(run, Some(entry.point.clone()), summary.at_point(&entry.point));
            if entry.error.is_some() {
                part.flaw = Some("this point could not be measured".into());
            }
            parts.push(part);
        }
        if parts.is_empty() {
            parts.push(Self::new(run, None, summary));
        }
        match &parts[0].flaw {
            Some(flaw) if parts.iter().all(|part| part.flaw.is_some()) => Err(flaw.clone()),
            _ => Ok(parts),
        }
    }

    fn new(run: usize, point: Option<Point>, summary: Summary) -> Self {
        let results = Baseline::new(String::new(), summary, []);
        // What keeps a run from being its own baseline keeps it from being any other's.
        let flaw = results.incompatibility(&results.summary).map(|reason| reword(&reason, "it"));
        let flaw = flaw.or_else(|| results.summary.cases.is_empty().then(|| "it measured no case".into()));
        Self { run, point, results, flaw }
    }

    pub fn summary(&self) -> &Summary {
        &self.results.summary
    }

    /// Returns why this part cannot be compared with another, if it cannot.
    fn incompatibility(&self, other: &Self) -> Option<String> {
        if let Some(reason) = self.results.incompatibility(other.summary()) {
            return Some(reword(&reason, "it"));
        }
        // A gate may be meant to compare two models, but one series never is.
        other.summary().cases.iter().find_map(|case| {
            let own_case = &self.summary().cases[self.results.counterpart(case)?];
            let models = [self.summary().target_of(own_case), other.summary().target_of(case)]
                .map(|target| target.model.as_deref().unwrap_or("none"));
            let [own, others] = models.map(|model| excerpt(model, MAX_MODEL_CHARS));
            (models[0] != models[1]).then(|| format!("it has another model, {own} and not {others}"))
        })
    }

    /// Returns what differs in a later part without preventing a comparison, and so may explain a change.
    pub fn differences_in(&self, later: &Self) -> Vec<String> {
        let warnings = self.results.warnings(later.summary());
        let mut differences = Vec::from_iter(warnings.iter().map(|warning| reword(warning, "the earlier run")));

        let changes = server_changes::server_changes(&self.results, later.summary());
        let named = changes.iter().take(MAX_SERVER_CHANGES).map(server_changes::describe);
        differences.extend(named.map(|change| format!("the server's {change}")));
        if changes.len() > MAX_SERVER_CHANGES {
            differences.push(format!("{} more of the server's settings differ", changes.len() - MAX_SERVER_CHANGES));
        }
        let [before, after] = [self, later].map(|part| &part.summary().environment.inferlab);
        if before != after {
            differences.push(format!("inferlab's version was {before}, and is {after}"));
        }
        differences
    }
}

/// Turns a message about a baseline into one about `subject`, and drops the advice at its end, which is for gates.
fn reword(message: &str, subject: &str) -> String {
    let split = message.rsplit_once("; ");
    split.map_or(message, |(cause, _advice)| cause).replace("the baseline", subject)
}

/// Runs that can be compared with each other.
#[derive(Default)]
pub(super) struct Group {
    pub name: String,
    pub runs: Vec<usize>,
    /// The parts of those runs, in their order.
    pub parts: Vec<Part>,
}

impl Group {
    /// Returns why a run with these parts does not belong here, if it does not. Sweeps need only share one point.
    pub fn refusal(&self, parts: &[Part]) -> Option<String> {
        let name = &parts[0].summary().name;
        if *name != self.name {
            return Some(format!("it is named `{name}`, and not `{}`", self.name));
        }
        let mut shares_a_point = false;
        for part in parts.iter().filter(|part| part.flaw.is_none()) {
            let is_same_point = |other: &&Part| other.flaw.is_none() && other.point == part.point;
            let Some(other) = self.parts.iter().find(is_same_point) else { continue };
            shares_a_point = true;
            if let Some(reason) = part.incompatibility(other) {
                return Some(reason);
            }
        }
        (!shares_a_point).then(|| "it has another `sweep`".into())
    }
}

/// Returns the groups of the runs, each of which is given as its parts. The largest is first, and of equals the latest.
pub(super) fn group_runs(runs: Vec<Vec<Part>>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for parts in runs {
        let index = groups.iter().position(|group| group.refusal(&parts).is_none()).unwrap_or_else(|| {
            groups.push(Group { name: parts[0].summary().name.clone(), ..Group::default() });
            groups.len() - 1
        });
        groups[index].runs.push(parts[0].run);
        groups[index].parts.extend(parts);
    }
    groups.sort_by_key(|group| std::cmp::Reverse((group.runs.len(), group.runs.last().copied())));
    groups
}
