//! `inferlab schema`.

use std::{fs, path::PathBuf};

use clap::builder::PossibleValuesParser;
use inferlab::Schema;

use super::{
    exit::{CommandError, CommandResult, Exit},
    output::{note, print},
};

/// Print a JSON Schema.
#[derive(clap::Args)]
pub struct SchemaArgs {
    /// The format [default: spec, or with --out, all of them].
    #[arg(value_parser = PossibleValuesParser::new(Schema::ALL.iter().map(Schema::name)))]
    format: Option<String>,
    /// Write FORMAT.schema.json into this folder instead.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn execute(args: &SchemaArgs) -> CommandResult {
    let mut chosen = Schema::ALL.iter().filter(|schema| args.format.as_ref().is_none_or(|name| name == schema.name()));
    let Some(folder) = &args.out else {
        print(&chosen.next().map(Schema::to_json).unwrap_or_default())?;
        return Ok(Exit::Passed);
    };
    for schema in chosen {
        let path = folder.join(format!("{}.schema.json", schema.name()));
        fs::create_dir_all(folder).and_then(|()| fs::write(&path, schema.to_json())).map_err(|error| CommandError {
            exit: Exit::CouldNotRun,
            message: format!("cannot write {}: {error}\n  fix: name a writable folder with `--out`", path.display()),
        })?;
        note(&format!("wrote {}", path.display()));
    }
    Ok(Exit::Passed)
}
