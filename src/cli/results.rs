//! `inferlab report`, `compare` and `merge`, and how they and `run` show results.

use std::{fs::OpenOptions, io::Write, path::PathBuf};

use clap::builder::PossibleValuesParser;
use inferlab::{CompareOptions, Format, MergeOptions, Progress, Results};

use super::{
    exit::{CommandResult, Exit},
    output::print,
    progress::Stderr,
};

#[derive(clap::Args)]
pub struct Showing {
    /// What to print [default: terminal].
    #[arg(long, value_parser = PossibleValuesParser::new(Format::ALL.iter().map(|format| format.name())))]
    format: Option<String>,
    /// The same as --format json.
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

/// Rebuild a results folder's summary and reports from its records, after a crash too.
#[derive(clap::Args)]
pub struct ReportArgs {
    /// The results folder.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    showing: Showing,
}

/// Judge one results folder by its gates, with another as its baseline.
#[derive(clap::Args)]
pub struct CompareArgs {
    /// The baseline's folder.
    base: PathBuf,
    /// The folder to judge.
    new: PathBuf,
    /// Add a gate, such as ttft_ms.p90=10%. Without a metric: on the output rate and the median times.
    #[arg(long, value_name = "[METRIC=]PERCENT")]
    max_regression: Vec<String>,
    /// Write the comparison's reports into this new folder.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    showing: Showing,
}

/// Join the results folders of a run's shards, and judge the gates on all their records.
#[derive(clap::Args)]
pub struct MergeArgs {
    /// The folder of each shard.
    #[arg(required = true, value_name = "DIR")]
    shards: Vec<PathBuf>,
    /// The new results folder.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// An earlier results folder, for `max_regression` to compare with.
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    showing: Showing,
}

pub fn report(args: &ReportArgs) -> CommandResult {
    args.showing.show(&inferlab::report(&args.folder, &Stderr)?)
}

pub fn compare(args: CompareArgs) -> CommandResult {
    let mut options = CompareOptions::default();
    (options.out, options.max_regression) = (args.out, args.max_regression);
    args.showing.show(&inferlab::compare(&args.base, &args.new, &options, &Stderr)?)
}

pub fn merge(args: MergeArgs) -> CommandResult {
    let mut options = MergeOptions::default();
    options.baseline = args.baseline;
    args.showing.show(&inferlab::merge(&args.shards, &args.out, &options, &Stderr)?)
}

impl Showing {
    pub fn format(&self) -> Format {
        let named = Format::ALL.iter().find(|format| Some(format.name()) == self.format.as_deref());
        named.copied().unwrap_or(if self.json { Format::Json } else { Format::Terminal })
    }

    pub fn show(&self, results: &Results) -> CommandResult {
        if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
            let file = OpenOptions::new().create(true).append(true).open(&path);
            if let Err(error) = file.and_then(|mut file| file.write_all(results.render(Format::Markdown).as_bytes())) {
                Stderr
                    .warning(&format!("cannot append to {}, which GITHUB_STEP_SUMMARY names: {error}", path.display()));
            }
        }
        match self.format() {
            Format::Terminal => print(&results.to_string())?,
            format => {
                Stderr.notice(&format!("results: {}", results.folder().display()));
                print(&results.render(format))?;
            }
        }
        Ok(match results.verdict().into() {
            exit if exit != Exit::Interrupted && results.engine_failed() => Exit::CouldNotRun,
            exit => exit,
        })
    }
}
