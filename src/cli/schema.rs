//! `inferlab schema`, which prints or writes the JSON Schemas of inferlab's file formats.

use std::{
    fs,
    path::{Path, PathBuf},
};

use clap::builder::PossibleValuesParser;
use inferlab::Schema;

use super::{
    exit::{CommandError, CommandResult, Exit},
    output::{print_stderr, print_stdout},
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
    let mut schemas = Schema::ALL.iter().filter(|schema| args.format.as_ref().is_none_or(|name| name == schema.name()));
    if let Some(folder) = &args.out {
        for schema in schemas {
            write_schema(schema, folder)?;
        }
    } else if let Some(schema) = schemas.next() {
        // If no format was named, this is the spec's schema, which comes first.
        print_stdout(&schema.to_json())?;
    }
    Ok(Exit::Passed)
}

fn write_schema(schema: &Schema, folder: &Path) -> CommandResult<()> {
    let path = folder.join(format!("{}.schema.json", schema.name()));
    fs::create_dir_all(folder).and_then(|()| fs::write(&path, schema.to_json())).map_err(|error| CommandError {
        exit: Exit::CouldNotRun,
        message: format!("cannot write {}: {error}\n  fix: name a writable folder with `--out`", path.display()),
    })?;
    print_stderr(&format!("wrote {}", path.display()));
    Ok(())
}
