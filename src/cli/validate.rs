//! `inferlab validate`, which checks specs without running them.

use std::path::PathBuf;

use inferlab::Spec;

use super::{
    exit::{CommandError, CommandResult, Exit},
    output::{print_error, print_stdout, sanitize},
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
            Ok(_) => print_stdout(&sanitize(&format!("{}: valid\n", path.display())))?,
            Err(error) => {
                let error = CommandError::from(error);
                print_error(&error);
                exit = error.exit;
            }
        }
    }
    Ok(exit)
}
