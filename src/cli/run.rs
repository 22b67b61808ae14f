//! `inferlab run`, which runs the benchmark that a spec or the flags describe, or with `--dry-run` prints its plan.

use std::path::PathBuf;

use inferlab::{Format, Progress, RunOptions, Spec, Tags};

use super::{
    exit::{CommandError, CommandResult, Exit},
    output::print_stdout,
    progress::StderrProgress,
    result_flags::ResultFlags,
    shard_flags::ShardFlags,
    signals,
    spec_args::SpecArgs,
    wording::Wording,
};

const EXAMPLES_HELP: &str = "\
Examples:
  inferlab run --url http://127.0.0.1:8000
  inferlab run --url http://127.0.0.1:8000 --dataset conversations --rate 2,4
  inferlab run --embedded HuggingFaceTB/SmolLM2-135M-Instruct --concurrency 1
  inferlab run spec.yaml --duration 1m
  inferlab run --resume results/my-sweep";

/// Run a benchmark, from a spec or from flags alone.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES_HELP)]
pub struct RunArgs {
    /// The spec, in YAML, which the flags change. Without one, give --url or --embedded.
    spec: Option<PathBuf>,
    /// The results folder. `{shard}` stands for a shard's index [default: results/NAME-TIME].
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// An earlier run, or a folder of runs, for `max_regression` to compare with. It may be given several times.
    #[arg(long, value_name = "DIR")]
    baseline: Vec<PathBuf>,
    /// Label the run, as in commit=4f2a9c1, for its reports and `inferlab history`. May be repeated.
    #[arg(long = "tag", value_name = "KEY=VALUE")]
    tags: Vec<String>,
    /// Make a baseline for later runs: repeat until it is precise enough for the gates. It needs no --baseline itself.
    #[arg(long)]
    as_baseline: bool,
    /// Show the cases, entries, digests, downloads and device, and send nothing.
    #[arg(long, conflicts_with = "verbose")]
    dry_run: bool,
    /// Continue the sweep in this results folder: run its failed and unfinished points, from its saved spec.
    #[arg(long, value_name = "DIR", conflicts_with_all = ["spec", "dry_run", "SpecArgs"])]
    resume: Option<PathBuf>,
    /// Let the spec's `target.launch` start its server, which runs a command on this machine.
    #[arg(long)]
    allow_launch: bool,
    #[command(flatten)]
    result_flags: ResultFlags,
    #[command(flatten)]
    shard_flags: ShardFlags,
    #[command(flatten)]
    spec_args: SpecArgs,
}

pub fn execute(args: RunArgs) -> CommandResult {
    let mut options = RunOptions::default();
    options.out = args.out;
    options.tags = Tags::parse(&args.tags)?;
    options.more_baselines = args.baseline;
    options.as_baseline = args.as_baseline;
    options.allow_launch = args.allow_launch;
    options.shard = args.shard_flags.shard();
    options.start_at = args.shard_flags.start_at;
    if let Some(folder) = &args.resume {
        handle_signals(&options);
        let results = inferlab::resume(folder, &options, &StderrProgress)?;
        return args.result_flags.print_results(&results);
    }

    let spec = args.spec_args.load(args.spec.as_deref())?;
    let wording = args.spec_args.wording(args.spec.as_deref());
    if args.dry_run {
        return print_plan(&spec, &options, args.result_flags.format(), &wording);
    }
    args.spec_args.check_api_key()?;

    handle_signals(&options);
    let results = inferlab::run(&spec, &options, &wording).map_err(|error| wording.error(error))?;
    args.result_flags.print_results(&results)
}

fn handle_signals(options: &RunOptions) {
    let notice = "interrupted: finishing the requests in flight and writing the results";
    if let Err(error) = signals::install_handlers(options.interrupt.clone(), notice) {
        StderrProgress.warning(&format!("Ctrl-C will end the run without a summary: {error}"));
    }
}

fn print_plan(spec: &Spec, options: &RunOptions, format: Format, wording: &Wording) -> CommandResult {
    if !matches!(format, Format::Terminal | Format::Json) {
        let message = format!("a dry run has no {} report\n  fix: use `--json`, or no `--format`", format.name());
        return Err(CommandError { exit: Exit::BadInput, message });
    }

    let plan = inferlab::plan(spec, options, wording).map_err(|error| wording.error(error))?;
    let text = if matches!(format, Format::Json) { plan.to_json() + "\n" } else { plan.to_string() };
    print_stdout(&text)?;
    Ok(Exit::Passed)
}
