//! `inferlab run`.

use std::path::PathBuf;

use inferlab::{Progress, RunOptions, Spec};

use super::{
    exit::{Exit, Outcome},
    output::print,
    progress::Stderr,
    signals,
};

/// Run a benchmark.
#[derive(clap::Args)]
pub struct Args {
    /// The spec, in YAML.
    spec: PathBuf,
    /// The results folder [default: results/NAME-TIME].
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Change a value of the spec, such as load.concurrency=[1,4]. `null` removes a key.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Show the cases, entries, digests, downloads and device, and send nothing.
    #[arg(long)]
    dry_run: bool,
    /// Print JSON instead of tables.
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Outcome {
    let spec = Spec::load(&args.spec, &args.set)?;
    if args.dry_run {
        let plan = inferlab::plan(&spec, &Stderr)?;
        print(&if args.json { plan.to_json() + "\n" } else { plan.to_string() })?;
        return Ok(Exit::Passed);
    }
    let mut options = RunOptions::default();
    options.out = args.out;
    if let Err(error) = signals::forward(
        options.interrupt.clone(),
        "interrupted: finishing the requests in flight and writing the results",
    ) {
        Stderr.warning(&format!("Ctrl-C will end the run without a summary: {error}"));
    }
    let results = inferlab::run(&spec, &options, &Stderr)?;
    if args.json {
        Stderr.notice(&format!("results: {}", results.folder().display()));
    }
    print(&if args.json { results.to_json() + "\n" } else { results.to_string() })?;
    Ok(match results.verdict().into() {
        exit if exit != Exit::Interrupted && results.engine_failed() => Exit::CouldNotRun,
        exit => exit,
    })
}
