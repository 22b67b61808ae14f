//! `inferlab validate`.

use std::path::PathBuf;

use inferlab::Spec;

use super::{
    exit::{CommandError, CommandResult, Exit},
    output::{harmless, print},
};

/// Check specs, offline, and report every error.
#[derive(clap::Args)]
pub struct ValidateArgs {
    /// The specs.
    #[arg(required = true, value_name = "SPEC")]
    specs: Vec<PathBuf>,
    /// Change a value of each spec first, as `run` does.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub fn execute(args: &ValidateArgs) -> CommandResult {
    let mut exit = Exit::Passed;
    for path in &args.specs {
        match Spec::load(path, &args.set) {
            Ok(_) => print(&harmless(&format!("{}: valid\n", path.display())))?,
            Err(error) => exit = CommandError::from(error).report(),
        }
    }
    Ok(exit)
}
