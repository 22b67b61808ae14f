//! The `report` command, which rebuilds the reports of a results folder from its records.

use std::path::Path;

use serde_json::Value;

use super::{
    folder::{ResultsFolder, summary_file},
    run_results::Results,
    stored::Stored,
};
use crate::{error::Result, progress::Progress};

/// Rebuilds the summary and the reports of a results folder from its records, which it never changes.
///
/// The folder's files stay as they are if it is read-only, or if its summary covers more requests than the records do.
pub fn report(folder: &Path, progress: &dyn Progress) -> Result<Results> {
    let results = Stored::open(folder)?.into_results(progress)?;
    let in_records: u64 = results.report.summary.cases.iter().map(|case| case.pooled.requests.attempted).sum();
    let in_summary = requests_in_saved_summary(&results.folder);
    if in_summary > in_records {
        progress.warning(&format!(
            "the saved summary covers {in_summary} requests and the records only {in_records}, so the saved reports are kept"
        ));
    } else if !results.folder.is_writable() {
        progress.notice(&format!("{} is read-only, so its saved reports are not rebuilt", folder.display()));
    } else {
        results.save()?;
    }
    Ok(results)
}

/// Returns how many measured requests the folder's saved summary covers. A missing or damaged summary covers none.
fn requests_in_saved_summary(folder: &ResultsFolder) -> u64 {
    let summary: Value = folder.read_json(summary_file()).unwrap_or_default();
    let cases = summary["cases"].as_array().into_iter().flatten();
    cases.filter_map(|case| case["requests"]["attempted"].as_u64()).fold(0, u64::saturating_add)
}
