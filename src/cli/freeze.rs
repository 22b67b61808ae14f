//! `inferlab freeze`.

use std::path::PathBuf;

use inferlab::Spec;

use super::{
    exit::{CommandResult, Exit},
    output::{note, print},
    progress::Stderr,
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
    let frozen = inferlab::freeze(&Spec::load(&args.spec, &args.set)?, &args.output, &Stderr)?;
    if frozen.is_on_standard_output() {
        note(frozen.to_string().trim_end());
    } else {
        print(&frozen.to_string())?;
    }
    Ok(Exit::Passed)
}
