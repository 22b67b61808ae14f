//! The `history` command, which follows the metrics of the runs under a folder and writes `history.html` there.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::{
    dated_runs::{DatedRuns, read_dated_runs},
    folder::ResultsFolder,
    run_finder::find_runs,
};
use crate::{
    analysis::history::{FoundRun, HistorySummary, summarize_history},
    error::{Error, Result},
    metric::Metric,
    progress::Progress,
    report::{self, Format, RunPlace},
    text::escape_for_terminal,
};

const PAGE: &str = "history.html";
/// The characters that are escaped in a folder's name when it is part of a link.
const ESCAPED_IN_LINKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// What a history shows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HistoryOptions {
    /// The metrics to follow, such as `ttft_ms.p90`. Default: the main ones, and those that the runs' gates name.
    pub metrics: Vec<String>,
}

/// The metrics of many runs over time, and where they changed. `Display` writes the changes for a terminal.
pub struct History {
    summary: HistorySummary,
    page: Option<PathBuf>,
}

impl History {
    /// Returns the path of the page, or `None` if the folder is read-only.
    pub fn page(&self) -> Option<&Path> {
        self.page.as_deref()
    }

    /// Returns the history as indented JSON, which `inferlab schema history` describes.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.summary).expect("a history has only text keys")
    }
}

impl fmt::Display for History {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        report::write_history(out, &self.summary)
    }
}

/// Reads the runs under a folder in time order, finds where their metrics changed, and writes `history.html` there.
pub fn history(folder: &Path, options: &HistoryOptions, progress: &dyn Progress) -> Result<History> {
    let metrics = options.metrics.iter().map(|name| parse_metric(name)).collect::<Result<Vec<_>>>()?;
    let DatedRuns { runs, passed_over } = read_dated_runs(find_runs(folder)?, progress);
    if runs.is_empty() {
        let what = if passed_over.is_empty() { "no runs" } else { "no run that can be read" };
        return Err(Error::input(format!("{} has {what}", folder.display()))
            .fix("name a folder that holds the results folders of `inferlab run`, such as `results`"));
    }

    let places = Vec::from_iter(runs.iter().map(|run| place_of(&run.path, folder)));
    let found = runs.into_iter().map(|run| FoundRun { folder: run.path.display().to_string(), summary: run.summary });
    let summary = HistorySummary { passed_over, ..summarize_history(found.collect(), &metrics) };
    for name in &options.metrics {
        if !summary.series.iter().any(|series| series.subject.metric == *name) {
            progress.warning(&format!("no run of a history measured `{name}`"));
        }
    }

    let destination = ResultsFolder { path: folder.into() };
    if !destination.is_writable() {
        progress.warning(&format!("{} is read-only, so {PAGE} is not written", folder.display()));
        return Ok(History { summary, page: None });
    }
    destination.write(PAGE, |out| out.write_all(report::render_history_page(&summary, &places).as_bytes()))?;
    Ok(History { summary, page: Some(folder.join(PAGE)) })
}

fn parse_metric(name: &str) -> Result<Metric> {
    Metric::parse(name).ok_or_else(|| {
        Error::input(format!("--metric: `{}` is not a metric", escape_for_terminal(name)))
            .fix(Metric::suggest_fix(name))
    })
}

/// Returns where a run lies, as seen from the page in `root`.
fn place_of(run: &Path, root: &Path) -> RunPlace {
    let relative = run.strip_prefix(root).unwrap_or(run);
    let report = relative.join(Format::Html.file_name().expect("the HTML report is saved in a file"));
    let parts = report.iter().map(|part| percent_encode(part.as_encoded_bytes(), ESCAPED_IN_LINKS).to_string());
    RunPlace {
        label: if relative.as_os_str().is_empty() { ".".into() } else { relative.display().to_string() },
        link: root.join(&report).is_file().then(|| Vec::from_iter(parts).join("/")),
    }
}
