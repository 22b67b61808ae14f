//! `inferlab init`.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::PathBuf,
};

use super::{
    exit::{Exit, Failure, Outcome},
    output::{harmless, print},
};

/// Write a commented starter spec.
#[derive(clap::Args)]
pub struct Args {
    /// What to start from.
    #[arg(value_enum, default_value_t = Template::Quickstart)]
    template: Template,
    /// The file to write, which must not exist, or `-` for standard output.
    #[arg(short, long, visible_alias = "out", value_name = "FILE", default_value = "spec.yaml")]
    output: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Template {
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

pub fn execute(args: &Args) -> Outcome {
    let text = match args.template {
        Template::Quickstart => include_str!("templates/quickstart.yaml"),
        Template::Remote => include_str!("templates/remote.yaml"),
        Template::Ci => include_str!("templates/ci.yaml"),
        Template::Variants => include_str!("templates/variants.yaml"),
        Template::Search => include_str!("templates/search.yaml"),
    };
    if args.output.as_os_str() == "-" {
        return print(text).map(|()| Exit::Passed);
    }
    let path = args.output.display();
    File::create_new(&args.output).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
        let exit = if error.kind() == ErrorKind::AlreadyExists { Exit::BadInput } else { Exit::CouldNotRun };
        Failure {
            exit,
            message: format!("cannot write {path}: {error}\n  fix: name a new file in a writable folder with `-o`"),
        }
    })?;
    let flags = if matches!(args.template, Template::Ci) { " --out baseline --set gates=null" } else { "" };
    print(&harmless(&format!("wrote {path}; next: inferlab run {path}{flags}\n")))?;
    Ok(Exit::Passed)
}
