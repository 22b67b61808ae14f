//! `inferlab validate`, which checks specs without running them.

use std::path::PathBuf;

use super::{
    exit::{CommandResult, Exit},
    output::{print_error, print_stdout, sanitize},
    spec_args::SpecArgs,
};

/// Check specs, offline, and report every error.
#[derive(clap::Args)]
pub struct ValidateArgs {
    /// The specs, each of which the flags change. Without one, the flags are checked by themselves.
    #[arg(value_name = "SPEC")]
    specs: Vec<PathBuf>,
    #[command(flatten)]
    spec_args: SpecArgs,
}

pub fn execute(args: &ValidateArgs) -> CommandResult {
    if args.specs.is_empty() {
        args.spec_args.load(None)?;
        print_stdout("the flags are valid\n")?;
    }
    let mut exit = Exit::Passed;
    for path in &args.specs {
        match args.spec_args.load(Some(path)) {
            Ok(_) => print_stdout(&sanitize(&format!("{}: valid\n", path.display())))?,
            Err(error) => {
                print_error(&error);
                exit = error.exit;
            }
        }
    }
    Ok(exit)
}
