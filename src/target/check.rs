//! Checks all entries of a population before any of them is sent.

use rayon::prelude::*;

use crate::{error::Result, workload::Entry};

/// Calls `check` with each entry and its line. The error names the first entry that fails, and counts the others.
pub(super) fn check_all(entries: &[Entry], check: impl Fn(usize, &Entry) -> Result<()> + Sync) -> Result<()> {
    let failures = || {
        let numbered = entries.par_iter().enumerate();
        numbered.filter_map(|(line, entry)| check(line, entry).err().map(|error| (entry, error)))
    };
    let Some((entry, error)) = failures().find_first(|_| true) else {
        return Ok(());
    };
    match failures().count() - 1 {
        0 => Err(error.at(entry.label())),
        others => Err(error.at(format!("{} (and {others} more)", entry.label()))),
    }
}
