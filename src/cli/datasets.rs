//! `inferlab datasets`.

use std::path::PathBuf;

use inferlab::Catalog;

use super::{
    exit::{CommandResult, Exit},
    output::{harmless, print},
    progress::Stderr,
};

/// List, show and download the datasets of a catalog.
#[derive(clap::Args)]
pub struct DatasetsArgs {
    #[command(subcommand)]
    action: Option<Action>,
    /// Your own catalog [default: the built-in one].
    #[arg(long, global = true, value_name = "FILE")]
    catalog: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the datasets, and which are cached (the default).
    List,
    /// Show a dataset's licence, files, pins and profiles.
    Show {
        /// The dataset.
        name: String,
    },
    /// Download a dataset into the cache, and print its digest and path.
    Pull {
        /// The dataset.
        name: String,
        /// Only this profile's file [default: all].
        #[arg(long)]
        profile: Option<String>,
    },
}

pub fn execute(args: DatasetsArgs) -> CommandResult {
    let catalog = Catalog::load(args.catalog.as_deref())?;
    print(&harmless(&match args.action.unwrap_or(Action::List) {
        Action::List => catalog.list(),
        Action::Show { name } => catalog.show(&name)?,
        Action::Pull { name, profile } => {
            let files = catalog.pull(&name, profile.as_deref(), &Stderr)?;
            let origin = |path: &PathBuf| if path.iter().count() == 1 { " (built in)" } else { "" };
            files.iter().map(|(sha256, path)| format!("{sha256}  {}{}\n", path.display(), origin(path))).collect()
        }
    }))?;
    Ok(Exit::Passed)
}
