//! Chooses the runs of a baseline among those that `--baseline` names, and reads them.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{
    dated_runs::{DatedRun, DatedRuns, read_dated_runs},
    run_finder::{find_runs, holds_results},
    stored::open_as_baseline,
};
use crate::{
    analysis::Baseline,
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
    /// Its stored gates. The baseline gets the figures of the requests that they select.
    pub gates: &'a [Gate],
    /// Its start, if it is a saved run. Of several runs, only earlier ones are then used, and so never itself.
    pub started_at: Option<Timestamp>,
}

/// Reads the baseline from `paths`, each of which is a run or a folder of runs. There is at least one.
pub(crate) fn open_baseline(paths: &[PathBuf], judged: JudgedRun) -> Result<Baseline> {
    let baseline = match paths {
        [path] if holds_results(path) => open_as_baseline(path, judged.gates),
        _ => open_several(paths, judged),
    };
    baseline.map_err(|error| error.at("the baseline"))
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
    let has_same_name = |run: &DatedRun| Some(run.summary.name.as_str()) == judged.name;
    if runs.iter().any(has_same_name) {
        runs.retain(|run| has_same_name(run) || paths.contains(&run.path));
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
