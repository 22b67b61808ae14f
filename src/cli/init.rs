//! `inferlab init`.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::PathBuf,
};

use super::{
    exit::{CommandError, CommandResult, Exit},
    output::{harmless, print},
};

/// Write a commented starter spec.
#[derive(clap::Args)]
pub struct InitArgs {
    /// What to start from.
    #[arg(value_enum, default_value_t = Starter::Quickstart)]
    template: Starter,
    /// The file to write, which must not exist, or `-` for standard output.
    #[arg(short, long, visible_alias = "out", value_name = "FILE", default_value = "spec.yaml")]
    output: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Starter {
    /// A small model on the embedded engine, with the built-in conversations.
    Quickstart,
    /// A concurrency sweep against a server.
    Remote,
    /// Gates against a baseline.
    Ci,
    /// Two servers side by side.
    Variants,
    /// The highest rate that meets an SLO.
    Search,
}

pub fn execute(args: &InitArgs) -> CommandResult {
    let text = match args.template {
        Starter::Quickstart => include_str!("templates/quickstart.yaml"),
        Starter::Remote => include_str!("templates/remote.yaml"),
        Starter::Ci => include_str!("templates/ci.yaml"),
        Starter::Variants => include_str!("templates/variants.yaml"),
        Starter::Search => include_str!("templates/search.yaml"),
    };
    if args.output.as_os_str() == "-" {
        return print(text).map(|()| Exit::Passed);
    }
    let path = args.output.display();
    File::create_new(&args.output).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
        let exit = if error.kind() == ErrorKind::AlreadyExists { Exit::BadInput } else { Exit::CouldNotRun };
        CommandError {
            exit,
            message: format!("cannot write {path}: {error}\n  fix: name a new file in a writable folder with `-o`"),
        }
    })?;
    let flags = if matches!(args.template, Starter::Ci) { " --out baseline --set gates=null" } else { "" };
    print(&harmless(&format!("wrote {path}; next: inferlab run {path}{flags}\n")))?;
    Ok(Exit::Passed)
}
