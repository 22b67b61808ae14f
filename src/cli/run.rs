//! `inferlab run`, which runs the benchmark that a spec describes, or with `--dry-run` prints its plan.

use std::path::PathBuf;

use inferlab::{Format, Progress, RunOptions, Spec};

use super::{
    exit::{CommandError, CommandResult, Exit},
    output::print_stdout,
    progress::StderrProgress,
    result_flags::ResultFlags,
    shard_flags::ShardFlags,
    signals,
};

/// Run a benchmark.
#[derive(clap::Args)]
pub struct RunArgs {
    /// The spec, in YAML.
    spec: PathBuf,
    /// The results folder. `{shard}` stands for a shard's index [default: results/NAME-TIME].
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Change a value of the spec, such as load.concurrency=[1,4]. `null` removes a key.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// An earlier results folder, for `max_regression` to compare with.
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// Show the cases, entries, digests, downloads and device, and send nothing.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    result_flags: ResultFlags,
    #[command(flatten)]
    shard_flags: ShardFlags,
}

pub fn execute(args: RunArgs) -> CommandResult {
    let spec = Spec::load(&args.spec, &args.set)?;
    let mut options = RunOptions::default();
    options.out = args.out;
    options.baseline = args.baseline;
    options.shard = args.shard_flags.shard();
    options.start_at = args.shard_flags.start_at;
    if args.dry_run {
        return print_plan(&spec, &options, args.result_flags.format());
    }

    let notice = "interrupted: finishing the requests in flight and writing the results";
    if let Err(error) = signals::install_handlers(options.interrupt.clone(), notice) {
        StderrProgress.warning(&format!("Ctrl-C will end the run without a summary: {error}"));
    }
    let results = inferlab::run(&spec, &options, &StderrProgress)?;
    args.result_flags.print_results(&results)
}

fn print_plan(spec: &Spec, options: &RunOptions, format: Format) -> CommandResult {
    if !matches!(format, Format::Terminal | Format::Json) {
        let message = format!("a dry run has no {} report\n  fix: use `--json`, or no `--format`", format.name());
        return Err(CommandError { exit: Exit::BadInput, message });
    }

    let plan = inferlab::plan(spec, options, &StderrProgress)?;
    let text = if matches!(format, Format::Json) { plan.to_json() + "\n" } else { plan.to_string() };
    print_stdout(&text)?;
    Ok(Exit::Passed)
}
