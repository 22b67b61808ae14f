//! The `--format`, `--json` and `--verbose` flags, and how `run`, `report`, `compare` and `merge` print their results.

use std::{fs::OpenOptions, io::Write};

use clap::builder::PossibleValuesParser;
use inferlab::{Format, Progress, Results};

use super::{
    exit::{CommandResult, Exit},
    output::print_stdout,
    progress::StderrProgress,
};

#[derive(clap::Args)]
pub struct ResultFlags {
    /// What to print [default: terminal].
    #[arg(long, value_parser = PossibleValuesParser::new(Format::ALL.iter().map(|format| format.name())))]
    format: Option<String>,
    /// The same as --format json.
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Print every table and warning of every case. Without it, a run of many cases gets one table.
    #[arg(long, conflicts_with_all = ["format", "json"])]
    verbose: bool,
}

impl ResultFlags {
    pub fn format(&self) -> Format {
        match Format::ALL.iter().find(|format| Some(format.name()) == self.format.as_deref()) {
            Some(format) => *format,
            None if self.json => Format::Json,
            None => Format::Terminal,
        }
    }

    /// Prints `results` in the chosen format, and returns the exit code for their verdict.
    pub fn print_results(&self, results: &Results) -> CommandResult {
        append_to_github_step_summary(results);
        match self.format() {
            Format::Terminal if self.verbose => print_stdout(&format!("{results:#}"))?,
            Format::Terminal => print_stdout(&results.to_string())?,
            format => {
                StderrProgress.notice(&format!("results: {}", results.folder().display()));
                print_stdout(&results.render(format))?;
            }
        }
        Ok(exit_for(results))
    }
}

/// In a GitHub Actions job, appends the Markdown report to the job's summary. A failure only causes a warning.
fn append_to_github_step_summary(results: &Results) {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return };
    let file = OpenOptions::new().create(true).append(true).open(&path);
    let appended = file.and_then(|mut file| file.write_all(results.render(Format::Markdown).as_bytes()));
    if let Err(error) = appended {
        let path = path.display();
        StderrProgress.warning(&format!("cannot append to {path}, which GITHUB_STEP_SUMMARY names: {error}"));
    }
}

/// Returns the exit code of the verdict. A failure of the engine or of a point overrides every verdict but an interrupt.
fn exit_for(results: &Results) -> Exit {
    let exit = Exit::from(results.verdict());
    let could_not_run = results.engine_failed() || results.point_failed();
    if exit != Exit::Interrupted && could_not_run { Exit::CouldNotRun } else { exit }
}
