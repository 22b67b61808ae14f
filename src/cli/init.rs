//! `inferlab init`, which writes one of the starter specs in `templates/`.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use super::{
    exit::{CommandError, CommandResult, Exit},
    output::{print_stdout, sanitize},
};

/// Write a commented starter spec.
#[derive(clap::Args)]
pub struct InitArgs {
    /// What to start from.
    #[arg(value_enum, default_value_t = StarterSpec::Quickstart)]
    template: StarterSpec,
    /// The file to write, which must not exist, or `-` for standard output.
    #[arg(short, long, visible_alias = "out", value_name = "FILE", default_value = "spec.yaml")]
    output: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum StarterSpec {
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

impl StarterSpec {
    fn text(self) -> &'static str {
        match self {
            Self::Quickstart => include_str!("templates/quickstart.yaml"),
            Self::Remote => include_str!("templates/remote.yaml"),
            Self::Ci => include_str!("templates/ci.yaml"),
            Self::Variants => include_str!("templates/variants.yaml"),
            Self::Search => include_str!("templates/search.yaml"),
        }
    }

    /// Returns the flags to suggest for the first run. The CI spec must record a baseline before its gates can apply.
    fn first_run_flags(self) -> &'static str {
        match self {
            Self::Ci => " --out baseline --as-baseline",
            _ => "",
        }
    }
}

pub fn execute(args: &InitArgs) -> CommandResult {
    let text = args.template.text();
    if args.output.as_os_str() == "-" {
        print_stdout(text)?;
        return Ok(Exit::Passed);
    }

    write_new_file(&args.output, text)?;
    let path = args.output.display();
    let flags = args.template.first_run_flags();
    print_stdout(&sanitize(&format!("wrote {path}; next: inferlab run {path}{flags}\n")))?;
    Ok(Exit::Passed)
}

/// Writes `text` to a file that must not exist yet.
fn write_new_file(path: &Path, text: &str) -> CommandResult<()> {
    File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
        let exit = if error.kind() == ErrorKind::AlreadyExists { Exit::BadInput } else { Exit::CouldNotRun };
        let path = path.display();
        let message = format!("cannot write {path}: {error}\n  fix: name a new file in a writable folder with `-o`");
        CommandError { exit, message }
    })
}
