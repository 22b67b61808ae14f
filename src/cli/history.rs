//! `inferlab history`, which finds the runs at which a metric changed.

use std::path::PathBuf;

use inferlab::{HistoryOptions, Progress};

use super::{
    exit::{CommandResult, Exit},
    output::print_stdout,
    progress::StderrProgress,
};

/// Follow the metrics of the runs under a folder, name the runs at which they changed, and write history.html there.
#[derive(clap::Args)]
pub struct HistoryArgs {
    /// The folder that holds the results folders.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A metric to follow, such as ttft_ms.p90. May be repeated [default: the main ones, and those of the gates].
    #[arg(long = "metric", value_name = "METRIC")]
    metrics: Vec<String>,
    /// Print the runs, the changes and every value as JSON.
    #[arg(long)]
    json: bool,
}

pub fn execute(args: HistoryArgs) -> CommandResult {
    let mut options = HistoryOptions::default();
    options.metrics = args.metrics;

    let history = inferlab::history(&args.folder, &options, &StderrProgress)?;
    print_stdout(&if args.json { history.to_json() + "\n" } else { history.to_string() })?;
    if let Some(page) = history.page() {
        StderrProgress.notice(&format!("page: {}", page.display()));
    }
    Ok(Exit::Passed)
}
