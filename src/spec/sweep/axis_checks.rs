//! Reads the axes of a sweep, and refuses those that are malformed, too large, or would have no effect.

use serde_json::{Map, Value};

use super::axis::{Axis, Choice, SWEEP};
use crate::{
    document::{Document, KeyPath, Problem, child_path},
    secrets,
    spec::variant_edits::edits_of,
    text::excerpt,
};

const MAX_POINTS: usize = 1000;
const MAX_AXES: usize = 64;
/// No key of a spec has more parts than this.
const MAX_KEY_PARTS: usize = 32;
/// A key is cut to this many characters in a message.
const MAX_SHOWN_CHARS: usize = 70;
/// These keys describe the whole sweep, so all its points have them in common.
const SHARED_KEYS: [&str; 3] = [SWEEP, "name", "version"];

/// Returns the axes of the document's `sweep`, which has the given `entries`.
pub(super) fn read_axes(document: &Document, entries: &Map<String, Value>) -> Result<Vec<Axis>, Vec<Problem>> {
    if let Some(problem) = check_size(entries) {
        return Err(vec![problem]);
    }
    let mut axes: Vec<Axis> = Vec::new();
    let mut problems = Vec::new();
    for (key, list) in entries {
        let axis = Axis::new(key, list.as_array().cloned().unwrap_or_default());
        let problem = check_key(&axis)
            .or_else(|| check_list(&axis, list))
            .or_else(|| check_overlap(&axis, &axes))
            .or_else(|| check_command_line(&axis, document))
            .or_else(|| check_variants(&axis, document));
        match problem {
            Some(problem) => problems.push(problem),
            None => axes.push(axis),
        }
    }
    if problems.is_empty() { Ok(axes) } else { Err(problems) }
}

fn check_size(entries: &Map<String, Value>) -> Option<Problem> {
    if entries.len() > MAX_AXES {
        let message = format!("the sweep has more than {MAX_AXES} keys");
        return Some(Problem::new(SWEEP, message, "set the keys that have one value outside `sweep`").at_key());
    }
    let lengths: Vec<usize> = entries.values().filter_map(Value::as_array).map(|list| list.len().max(1)).collect();
    let point_count = lengths.iter().copied().fold(1, usize::saturating_mul);
    (point_count > MAX_POINTS).then(|| {
        let product = Vec::from_iter(lengths.iter().map(usize::to_string)).join(" × ");
        let message = format!("the sweep has {product} points, and at most {MAX_POINTS} are allowed");
        let fix = "list fewer values; a list in `load.concurrency` or `load.rate` needs no points of its own";
        Problem::new(SWEEP, message, fix).at_key()
    })
}

fn at_key(axis: &Axis, message: String, fix: impl Into<String>) -> Problem {
    Problem::at_path(axis.written_at(), message, fix).at_key()
}

fn show(key: &str) -> String {
    excerpt(key, MAX_SHOWN_CHARS)
}

fn check_key(axis: &Axis) -> Option<Problem> {
    let key = show(&axis.written_key);
    if axis.path.len() > MAX_KEY_PARTS || axis.path.iter().any(String::is_empty) {
        return Some(at_key(axis, format!("`{key}` is not a key"), "write one such as `source.input_tokens`"));
    }
    let is_shared = SHARED_KEYS.contains(&axis.path[0].as_str());
    is_shared.then(|| at_key(axis, format!("`{key}` cannot be swept, as all points share it"), "remove this key"))
}

fn check_list(axis: &Axis, list: &Value) -> Option<Problem> {
    let key = show(&axis.written_key);
    if !list.is_array() {
        let fix = "write the whole dotted key and a list, such as `source.input_tokens: [128, 2048]`";
        return Some(at_key(axis, format!("`{key}` needs a list of values"), fix));
    }
    if axis.values.is_empty() {
        return Some(Problem::at_path(axis.written_at(), format!("`{key}` has no values"), "list at least one"));
    }
    // Results name each value, and could not hide one that is only a part of a variable.
    if secrets::template_of(axis.path.last()?, list).is_some() {
        let message = format!("the values of `{key}` may be secrets, and all come from one variable");
        return Some(at_key(axis, message, "give each a variable of its own, as in `[${FIRST}, ${SECOND}]`"));
    }
    let index = (0..axis.values.len()).find(|&index| axis.position_of(&axis.values[index]) != Some(index))?;
    let message = format!("`{key}` lists this value twice");
    Some(Problem::at_path(Choice { axis, index }.written_at(), message, "list it once, and use `load.repeats`"))
}

fn check_overlap(axis: &Axis, earlier_axes: &[Axis]) -> Option<Problem> {
    let overlaps = |other: &&Axis| other.path.starts_with(&axis.path) || axis.path.starts_with(&other.path);
    let other = earlier_axes.iter().find(overlaps)?;
    let message = format!("`{}` and `{}` set the same value", show(&other.written_key), show(&axis.written_key));
    Some(at_key(axis, message, "keep one of the two"))
}

fn check_command_line(axis: &Axis, document: &Document) -> Option<Problem> {
    let key = axis.key();
    let flag = document.flag_that_changed(&axis.path).or(document.is_from_override(&key).then_some("--set"))?;
    let key = show(&key);
    let fix = format!("remove the flag; to run other values, use `--set 'sweep.{key}=[…]'`");
    Some(at_key(axis, format!("`{flag}` and the sweep both change `{key}`"), fix))
}

fn check_variants(axis: &Axis, document: &Document) -> Option<Problem> {
    let variants = document.value_at("variants")?.as_object().filter(|variants| !variants.is_empty())?;
    let edits_by_variant: Vec<_> = variants.iter().map(|(name, body)| edits_of(name, body)).collect();
    let is_set_by_all =
        |path: &&KeyPath| edits_by_variant.iter().all(|edits| edits.iter().any(|edit| path.starts_with(&edit.path)));

    let mut swept_paths = vec![axis.path.clone()];
    let inner_keys = axis.values.iter().filter_map(Value::as_object).flat_map(Map::keys);
    swept_paths.extend(inner_keys.map(|key| child_path(&axis.path, key)));
    let key = show(&swept_paths.iter().find(is_set_by_all)?.join("."));
    let message = format!("sweeping `{key}` would have no effect, as every variant sets its own");
    Some(at_key(axis, message, "remove it from the sweep, or from the variants"))
}
