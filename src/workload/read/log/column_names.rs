//! Lists the columns that a file has, and checks that it has those that the spec names.

use std::ops::ControlFlow;

use serde_json::Value;

use crate::{
    assets::DataFile,
    error::{Error, Result},
    spec::Replay,
    text::{closest_match, escape_for_terminal, excerpt},
    workload::read::{cells, fields::JsonObject, objects::for_each_object},
};

/// How many rows are examined for their columns. The first few may be failed requests, which lack some.
const SAMPLE_ROWS: u64 = 200;
/// How many names are collected, so that rows with ever new names cannot fill the memory.
const MAX_NAMES: usize = 1000;
/// How many names a message lists.
const MAX_LISTED_NAMES: usize = 80;
/// How many levels of JSON within a column are listed.
const MAX_DEPTH: usize = 3;

/// A column that the spec names.
struct NamedColumn<'a> {
    /// The key of the spec that names it.
    key: String,
    name: &'a str,
}

/// Checks that some row has each column of a replay's `columns`, `filter` and `expected_answer`. It reads only as far as it must.
pub(in crate::workload) fn check_columns(file: &DataFile, settings: &Replay) -> Result<()> {
    let mut missing = named_columns(settings);
    if missing.is_empty() {
        return Ok(());
    }
    let wanted = wanted_names(settings);
    let mut has_rows = false;
    for_each_object(file, &wanted, &mut |object| {
        has_rows = true;
        missing.retain(|column| cells::find(&object.fields, column.name).is_none());
        Ok(if missing.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    // A file without rows is reported as that.
    let Some(NamedColumn { key, name }) = missing.first().filter(|_| has_rows) else { return Ok(()) };

    let names = sample_names(file, &wanted)?;
    let cause =
        format!("{key}: {} has no column `{}`. It has {}", file.path.display(), excerpt(name, 60), list_names(&names));
    let fix = match nearest_name(name, &names) {
        Some(nearest) => format!("did you mean `{}`?", excerpt(nearest, 60)),
        None => "name one of those, or remove the key".into(),
    };
    Err(Error::input(escape_for_terminal(&cause)).fix(escape_for_terminal(&fix)))
}

fn named_columns(settings: &Replay) -> Vec<NamedColumn<'_>> {
    let by_key = settings.columns.iter().flat_map(|columns| columns.by_key());
    let of_columns = by_key.map(|(key, name)| NamedColumn { key: format!("source.columns.{key}"), name });
    let of_filter = settings.filter.keys().map(|name| NamedColumn { key: "source.filter".into(), name });
    let of_answer = settings.expected_answer.iter();
    let of_answer = of_answer.map(|answer| NamedColumn { key: "source.expected_answer".into(), name: &answer.column });
    of_columns.chain(of_filter).chain(of_answer).collect()
}

/// Returns the names in a replay's `columns`, `filter` and `expected_answer`.
pub(super) fn wanted_names(settings: &Replay) -> Vec<&str> {
    named_columns(settings).into_iter().map(|column| column.name).collect()
}

/// Returns the name that is most like `name`. A path whose last part is `name` is as like it as can be.
fn nearest_name<'a>(name: &str, names: &'a [String]) -> Option<&'a str> {
    let candidates = || names.iter().map(String::as_str);
    let with_same_end = candidates().find(|candidate| last_part(candidate) == last_part(name));
    with_same_end.or_else(|| closest_match(name, candidates()))
}

pub(super) fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// Returns the dotted names of the columns in a file's first rows, in their order.
pub(super) fn sample_names(file: &DataFile, wanted: &[&str]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let read = for_each_object(file, wanted, &mut |object| {
        collect_names(&object.fields, "", MAX_DEPTH, &mut names);
        Ok(if object.position.number < SAMPLE_ROWS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    });
    // A broken row further down does not make the names above it wrong.
    if names.is_empty() {
        read?;
    }
    Ok(names)
}

fn collect_names(object: &JsonObject, prefix: &str, depth: usize, names: &mut Vec<String>) {
    for (key, value) in object {
        if names.len() >= MAX_NAMES {
            return;
        }
        let name = format!("{prefix}{key}");
        let parsed = value.as_str().and_then(cells::parse_structure);
        match parsed.as_ref().unwrap_or(value) {
            Value::Object(inner) if depth > 0 => collect_names(inner, &format!("{name}."), depth - 1, names),
            _ if names.contains(&name) => {}
            _ => names.push(name),
        }
    }
}

/// Returns the names as a list for a message.
pub(super) fn list_names(names: &[String]) -> String {
    let listed: Vec<String> =
        names.iter().take(MAX_LISTED_NAMES).map(|name| format!("`{}`", excerpt(name, 60))).collect();
    match names.len() - listed.len() {
        0 => listed.join(", "),
        others => format!("{} and {others} more", listed.join(", ")),
    }
}
