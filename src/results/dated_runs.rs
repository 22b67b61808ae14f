//! Reads the summaries of results folders, in time order and each run once.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde_json::json;

use super::{
    folder::{MANIFEST, RESTORE_FIX, ResultsFolder, summary_file},
    stored::Stored,
};
use crate::{
    analysis::{Summary, history::PassedOver},
    error::{Error, Result},
    progress::Progress,
    text::escape_for_terminal,
};

pub(super) struct DatedRun {
    pub path: PathBuf,
    pub summary: Summary,
    pub started_at: Timestamp,
}

/// What some results folders hold.
pub(super) struct DatedRuns {
    pub runs: Vec<DatedRun>,
    pub passed_over: Vec<PassedOver>,
}

/// Reads the runs in `folders`, and warns of each folder that it passes over.
pub(super) fn read_dated_runs(folders: Vec<PathBuf>, progress: &dyn Progress) -> DatedRuns {
    let mut passed_over = Vec::new();
    let mut pass_over = |path: &Path, reason: String| {
        progress.warning(&escape_for_terminal(&format!("{} is passed over: {reason}", path.display())));
        passed_over.push(PassedOver { folder: path.display().to_string(), reason });
    };

    let mut readable = Vec::new();
    for path in folders {
        match read_run(&path, progress) {
            Ok(run) => readable.push(run),
            Err(error) => pass_over(&path, error.into_parts().0),
        }
    }
    // A run's own folder comes before a link to it, and before the reports that `compare` made from it.
    readable.sort_by_cached_key(|run| (run.started_at, !run.path.join(MANIFEST).is_file(), run.path.is_symlink()));

    let mut runs: Vec<DatedRun> = Vec::new();
    let mut index_by_identity: HashMap<String, usize> = HashMap::new();
    for run in readable {
        let index = *index_by_identity.entry(identity(&run.summary)).or_insert(runs.len());
        match runs.get(index) {
            Some(original) => pass_over(&run.path, format!("it is a copy of {}", original.path.display())),
            None => runs.push(run),
        }
    }
    DatedRuns { runs, passed_over }
}

/// Reads a folder's summary. Only if that fails does it read the records, which takes much longer.
fn read_run(path: &Path, progress: &dyn Progress) -> Result<DatedRun> {
    let folder = ResultsFolder { path: path.into() };
    let summary: Summary = match folder.read_json(summary_file()) {
        Ok(summary) => summary,
        Err(error) if !path.join(MANIFEST).exists() => return Err(error),
        Err(_) => {
            let results = Stored::open(path)?.into_results(&())?;
            progress.warning(&escape_for_terminal(&format!(
                "{} has no sound {}, so its records were read; `inferlab report` writes the file again",
                path.display(),
                summary_file()
            )));
            results.report.summary
        }
    };
    let started_at = summary.environment.started_at.parse();
    let started_at = started_at.map_err(|_| Error::input("its `started_at` is not a time").fix(RESTORE_FIX))?;
    Ok(DatedRun { path: path.into(), summary, started_at })
}

/// Returns what a run shares with its copies and with no other run. Runs with one `--start-at` differ in their durations.
fn identity(summary: &Summary) -> String {
    let durations = Vec::from_iter(summary.cases.iter().map(|case| case.pooled.duration_s));
    json!([summary.environment.started_at, summary.name, summary.population.sha256, summary.shard, durations])
        .to_string()
}
