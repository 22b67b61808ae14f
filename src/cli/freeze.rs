//! `inferlab freeze`, which writes the requests that a spec would send to a file that can be replayed.

use std::path::PathBuf;

use super::{
    exit::{CommandResult, Exit},
    output::{print_stderr, print_stdout},
    spec_args::SpecArgs,
};

/// Write a spec's population to a file, and print its digest and a block that replays it.
#[derive(clap::Args)]
pub struct FreezeArgs {
    /// The spec, in YAML, which the flags change. Without one, give --url or --embedded.
    spec: Option<PathBuf>,
    /// The file to write, in JSON Lines, or - for standard output.
    #[arg(short, long, visible_alias = "out", value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    spec_args: SpecArgs,
}

pub fn execute(args: &FreezeArgs) -> CommandResult {
    let spec = args.spec_args.load(args.spec.as_deref())?;
    let wording = args.spec_args.wording(args.spec.as_deref());
    let frozen = inferlab::freeze(&spec, &args.output, &wording).map_err(|error| wording.error(error))?;
    // If the population went to stdout, its description must not be mixed into it.
    if frozen.is_on_standard_output() {
        print_stderr(frozen.to_string().trim_end());
    } else {
        print_stdout(&frozen.to_string())?;
    }
    Ok(Exit::Passed)
}
