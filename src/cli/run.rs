//! `inferlab run`.

use std::path::PathBuf;

use inferlab::{Format, Progress, RunOptions, Spec};

use super::{
    exit::{CommandError, CommandResult, Exit},
    output::print,
    progress::Stderr,
    results::Showing,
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
    showing: Showing,
    #[command(flatten)]
    shards: ShardFlags,
}

pub fn execute(args: RunArgs) -> CommandResult {
    let spec = Spec::load(&args.spec, &args.set)?;
    let mut options = RunOptions::default();
    (options.out, options.baseline) = (args.out, args.baseline);
    (options.shard, options.start_at) = (args.shards.shard(), args.shards.start_at);
    if args.dry_run {
        print(&match args.showing.format() {
            Format::Terminal => inferlab::plan(&spec, &options, &Stderr)?.to_string(),
            Format::Json => inferlab::plan(&spec, &options, &Stderr)?.to_json() + "\n",
            format => {
                let message =
                    format!("a dry run has no {} report\n  fix: use `--json`, or no `--format`", format.name());
                return Err(CommandError { exit: Exit::BadInput, message });
            }
        })?;
        return Ok(Exit::Passed);
    }
    if let Err(error) = signals::forward(
        options.interrupt.clone(),
        "interrupted: finishing the requests in flight and writing the results",
    ) {
        Stderr.warning(&format!("Ctrl-C will end the run without a summary: {error}"));
    }
    args.showing.show(&inferlab::run(&spec, &options, &Stderr)?)
}
