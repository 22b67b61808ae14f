//! `inferlab report`, `compare` and `merge`, which work on existing results folders.

use std::path::PathBuf;

use inferlab::{CompareOptions, MergeOptions};

use super::{exit::CommandResult, progress::StderrProgress, result_flags::ResultFlags};

/// Rebuild a results folder's summary and reports from its records, after a crash too.
#[derive(clap::Args)]
pub struct ReportArgs {
    /// The results folder.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    result_flags: ResultFlags,
}

/// Judge one results folder by its gates, with another as its baseline.
#[derive(clap::Args)]
pub struct CompareArgs {
    /// The baseline: a run, or a folder of runs.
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
    result_flags: ResultFlags,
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
    /// An earlier run, or a folder of runs, for `max_regression` to compare with. It may be given several times.
    #[arg(long, value_name = "DIR")]
    baseline: Vec<PathBuf>,
    #[command(flatten)]
    result_flags: ResultFlags,
}

pub fn report(args: &ReportArgs) -> CommandResult {
    let results = inferlab::report(&args.folder, &StderrProgress)?;
    args.result_flags.print_results(&results)
}

pub fn compare(args: CompareArgs) -> CommandResult {
    let mut options = CompareOptions::default();
    options.out = args.out;
    options.max_regression = args.max_regression;

    let results = inferlab::compare(&args.base, &args.new, &options, &StderrProgress)?;
    args.result_flags.print_results(&results)
}

pub fn merge(args: MergeArgs) -> CommandResult {
    let mut options = MergeOptions::default();
    options.more_baselines = args.baseline;

    let results = inferlab::merge(&args.shards, &args.out, &options, &StderrProgress)?;
    args.result_flags.print_results(&results)
}
