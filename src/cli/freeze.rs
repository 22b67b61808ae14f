//! `inferlab freeze`, which writes the requests that a spec would send to a file that can be replayed.

use std::path::PathBuf;

use inferlab::Spec;

use super::{
    exit::{CommandResult, Exit},
    output::{print_stderr, print_stdout},
    progress::StderrProgress,
};

/// Write a spec's population to a file, and print its digest and a block that replays it.
#[derive(clap::Args)]
pub struct FreezeArgs {
    /// The spec, in YAML.
    spec: PathBuf,
    /// The file to write, in JSON Lines, or - for standard output.
    #[arg(short, long, visible_alias = "out", value_name = "FILE")]
    output: PathBuf,
    /// Change a value of the spec first, as `run` does.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub fn execute(args: &FreezeArgs) -> CommandResult {
    let spec = Spec::load(&args.spec, &args.set)?;
    let frozen = inferlab::freeze(&spec, &args.output, &StderrProgress)?;
    // If the population went to stdout, its description must not be mixed into it.
    if frozen.is_on_standard_output() {
        print_stderr(frozen.to_string().trim_end());
    } else {
        print_stdout(&frozen.to_string())?;
    }
    Ok(Exit::Passed)
}
