//! Finds the results folders under a folder, for `history` and for a baseline of several runs.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::folder::{MANIFEST, RECORDS, summary_file};
use crate::error::{Error, Result};

/// A results folder is looked for at most this many levels down.
const MAX_DEPTH: usize = 6;

/// Returns whether a folder has any of the files that every run writes. It may still be damaged.
fn holds_results(path: &Path) -> bool {
    [MANIFEST, RECORDS, summary_file()].iter().any(|name| path.join(name).is_file())
}

/// Returns the results folders at or under `root`, sorted by path. It follows links.
///
/// It also looks inside a run, since one `--out` that names the folder of all runs must not hide the others.
pub(super) fn find_runs(root: &Path) -> Result<Vec<PathBuf>> {
    root.metadata().map_err(|error| Error::reading(root, &error))?;
    let mut runs = Vec::new();
    for entry in WalkDir::new(root).follow_links(true).max_depth(MAX_DEPTH).sort_by_file_name() {
        match entry {
            Ok(entry) if entry.file_type().is_dir() && holds_results(entry.path()) => runs.push(entry.into_path()),
            Ok(_) => {}
            Err(error) if error.depth() == 0 => {
                return Err(Error::reading(root, &error.into()));
            }
            // A folder that cannot be listed may be a run, so the caller tries it and reports the cause.
            Err(error) if error.loop_ancestor().is_none() => runs.extend(error.path().map(PathBuf::from)),
            Err(_) => {}
        }
    }
    Ok(runs)
}
