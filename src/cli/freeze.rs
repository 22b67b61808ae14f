//! `inferlab freeze`.

use std::path::PathBuf;

use inferlab::Spec;

use super::{
    exit::{Exit, Outcome},
    output::print,
    progress::Stderr,
};

/// Write a spec's population to a file, and print its digest and a block that replays it.
#[derive(clap::Args)]
pub struct Args {
    /// The spec, in YAML.
    spec: PathBuf,
    /// The file to write, in JSON Lines.
    #[arg(short, long, visible_alias = "out", value_name = "FILE")]
    output: PathBuf,
    /// Change a value of the spec first, as `run` does.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub fn execute(args: &Args) -> Outcome {
    if args.output.canonicalize().is_ok_and(|output| args.spec.canonicalize().is_ok_and(|spec| spec == output)) {
        return Err(super::exit::Failure {
            exit: Exit::BadInput,
            message: "`-o` names the spec itself\n  fix: name another file".into(),
        });
    }
    print(&inferlab::freeze(&Spec::load(&args.spec, &args.set)?, &args.output, &Stderr)?.to_string())?;
    Ok(Exit::Passed)
}
