//! Helpers that build a population from a temporary file, with one token for each byte.

use serde_json::{Value, json};

use super::*;

/// Builds a population from a source of this `kind` whose file has these contents. The spec has no `load`.
pub(super) fn from_file(kind: &str, contents: impl AsRef<[u8]>, overrides: &[&str]) -> Result<Population> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let source = format!("source={}", json!({"kind": kind, "path": file.path()}));
    population(&Tokenizer::bytes(), &[&[&*source, "load=null"], overrides].concat())
}

pub(super) fn dataset(contents: impl AsRef<[u8]>, overrides: &[&str]) -> Result<Population> {
    from_file("dataset", contents, overrides)
}

pub(super) fn replay(contents: impl AsRef<[u8]>, overrides: &[&str]) -> Result<Population> {
    from_file("replay", contents, overrides)
}

pub(super) fn json_lines(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| row.to_string() + "\n").collect()
}

pub(super) fn ignored_fields(population: &Population) -> Vec<&str> {
    population.provenance.ignored_fields.iter().map(String::as_str).collect()
}
