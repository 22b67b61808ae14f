//! `inferlab datasets`, which lists, describes and downloads the datasets of a catalog.

use std::path::PathBuf;

use inferlab::Catalog;

use super::{
    exit::{CommandResult, Exit},
    output::{print_stdout, sanitize},
    progress::StderrProgress,
};

/// List, show and download the datasets of a catalog.
#[derive(clap::Args)]
pub struct DatasetsArgs {
    #[command(subcommand)]
    action: Option<DatasetsAction>,
    /// Your own catalog [default: the built-in one].
    #[arg(long, global = true, value_name = "FILE")]
    catalog: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum DatasetsAction {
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
    let text = match args.action.unwrap_or(DatasetsAction::List) {
        DatasetsAction::List => catalog.list(),
        DatasetsAction::Show { name } => catalog.show(&name)?,
        DatasetsAction::Pull { name, profile } => pull(&catalog, &name, profile.as_deref())?,
    };
    print_stdout(&sanitize(&text))?;
    Ok(Exit::Passed)
}

/// Downloads a dataset's files, and returns a line for each with its digest and path.
fn pull(catalog: &Catalog, name: &str, profile: Option<&str>) -> CommandResult<String> {
    let mut lines = String::new();
    for (sha256, path) in catalog.pull(name, profile, &StderrProgress)? {
        // The path of a built-in file is only its name.
        let is_built_in = path.iter().count() == 1;
        let suffix = if is_built_in { " (built in)" } else { "" };
        lines += &format!("{sha256}  {}{suffix}\n", path.display());
    }
    Ok(lines)
}
