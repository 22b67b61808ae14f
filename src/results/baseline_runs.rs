//! Chooses the runs of a baseline among those that `--baseline` names, and reads them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use super::{
    dated_runs::{DatedRuns, read_dated_runs},
    run_finder::find_runs,
    stored::open_as_baseline,
};
use crate::{
    analysis::{Baseline, Manifest, PopulationSummary, Summary, TargetSummary},
    error::{Error, Result},
    spec::Gate,
};

/// Only this many of the latest runs are read, since older ones say little about today's machines.
const MAX_RUNS: usize = 20;

/// The run that a baseline is read for.
#[derive(Clone, Copy, Default)]
pub(crate) struct JudgedRun<'a> {
    /// Runs with this name are preferred, as a folder may hold the runs of several specs.
    pub name: Option<&'a str>,
    /// Runs that did this work are preferred. It is not known until the population is made.
    pub work: Option<&'a Work>,
    /// Its stored gates. The baseline gets the figures of the requests that they select.
    pub gates: &'a [Gate],
    /// Its start, if it is a saved run. Of several runs, only earlier ones are then used, and so never itself.
    pub started_at: Option<Timestamp>,
}

/// The main things by which the runs of one spec differ after it was edited, or run with other flags.
pub(crate) struct Work {
    case_names: BTreeSet<String>,
    first_slice_sha256: Option<String>,
    model: Option<String>,
}

impl Work {
    /// `target` is that of the first variant.
    pub fn new(
        case_names: impl IntoIterator<Item = String>,
        population: &PopulationSummary,
        target: &TargetSummary,
    ) -> Self {
        Self {
            case_names: case_names.into_iter().collect(),
            first_slice_sha256: population.slices.first().map(|slice| slice.sha256.clone()),
            model: target.model.clone(),
        }
    }

    pub(super) fn of_manifest(manifest: &Manifest) -> Self {
        let case_names = manifest.cases.iter().map(|case| case.name.clone());
        Self::new(case_names, &manifest.population, &manifest.variants[0].target)
    }

    fn has_same_load(&self, summary: &Summary) -> bool {
        let case_names = summary.cases.iter().map(|case| case.name.clone());
        let other = Self::new(case_names, &summary.population, &summary.target);
        self.case_names == other.case_names && self.first_slice_sha256 == other.first_slice_sha256
    }
}

/// Reads the baseline from `paths`, each of which is a run or a folder of runs. There is at least one.
pub(crate) fn open_baseline(paths: &[PathBuf], judged: JudgedRun) -> Result<Baseline> {
    let baseline = match paths {
        [path] if is_single_run(path) => open_as_baseline(path, judged.gates),
        _ => open_several(paths, judged),
    };
    baseline.map_err(|error| error.at("the baseline"))
}

fn is_single_run(path: &Path) -> bool {
    find_runs(path).is_ok_and(|runs| runs == [path])
}

fn open_several(paths: &[PathBuf], judged: JudgedRun) -> Result<Baseline> {
    let mut passed_over = Vec::new();
    let mut runs: Vec<Baseline> = Vec::new();
    for folder in latest_folders(paths, judged, &mut passed_over)? {
        match open_as_baseline(&folder, judged.gates) {
            Ok(run) => runs.push(run),
            Err(error) => passed_over.push(format!("{} ({})", folder.display(), error.into_parts().0)),
        }
    }
    if runs.is_empty() {
        let cause = passed_over.first().map_or("no run is older than the one to judge".into(), |first| {
            format!("no run can be read, such as {first}")
        });
        return Err(Error::input(cause).fix("make a baseline with `inferlab run --as-baseline`"));
    }

    // If no run is fit, the latest stands alone, and the gates say what it leaves undecided.
    let latest = runs.iter().position(|run| run.summary.fit_for_baseline).unwrap_or(0);
    let mut baseline = runs.remove(latest);
    for run in runs {
        let folder = run.folder.clone();
        let added = if run.summary.fit_for_baseline {
            baseline.add_earlier_run(run)
        } else {
            Err("it is not `fit_for_baseline`".into())
        };
        passed_over.extend(added.err().map(|reason| format!("{folder} ({reason})")));
    }
    baseline.passed_over = passed_over;
    Ok(baseline)
}

/// Returns the folders of the runs to read, from the latest.
fn latest_folders(paths: &[PathBuf], judged: JudgedRun, passed_over: &mut Vec<String>) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for path in paths {
        folders.extend(runs_under(path)?);
    }
    let DatedRuns { mut runs, passed_over: unusable } = read_dated_runs(folders, &());
    passed_over.extend(unusable.into_iter().map(|run| format!("{} ({})", run.folder, run.reason)));

    runs.retain(|run| judged.started_at.is_none_or(|start| run.started_at < start));
    // A run that is named by itself always counts.
    let mut prefer = |is_alike: &dyn Fn(&Summary) -> bool| {
        if runs.iter().any(|run| is_alike(&run.summary)) {
            runs.retain(|run| is_alike(&run.summary) || paths.contains(&run.path));
        }
    };
    prefer(&|summary| Some(summary.name.as_str()) == judged.name);
    if let Some(work) = judged.work {
        prefer(&|summary| work.has_same_load(summary));
        prefer(&|summary| work.model == summary.target.model);
    }
    Ok(runs.into_iter().rev().take(MAX_RUNS).map(|run| run.path).collect())
}

fn runs_under(path: &Path) -> Result<Vec<PathBuf>> {
    let folders = if path.exists() { find_runs(path)? } else { Vec::new() };
    if folders.is_empty() {
        let cause = if path.exists() { "it has no run.json, and holds no runs" } else { "it does not exist" };
        return Err(Error::input(format!("{} is not a results folder: {cause}", path.display()))
            .fix("name the whole folder that `inferlab run` wrote, or a folder of such folders"));
    }
    Ok(folders)
}
