//! Reads the spec's `variants` section as lists of edits to the base spec, and checks what they may change.

use serde_json::{Map, Value};

use crate::{
    document::{Edit, KeyPath, Problem, child_path, parse_override_key},
    text::excerpt,
};

/// A variant may change only these sections. The others decide the population, or how it is judged.
pub(super) const EDITABLE_SECTIONS: [&str; 4] = ["target", "vars", "request", "timeouts"];

const MAX_VARIANTS: usize = 64;
const MAX_NAME_CHARS: usize = 64;
/// A name or a path is cut to this many characters in a message.
const MAX_SHOWN_CHARS: usize = 70;

/// Returns the edits that the variant called `name` makes, in the order in which its `body` has them.
pub(super) fn edits_of(name: &str, body: &Value) -> Vec<Edit> {
    let mut edits = Vec::new();
    collect_edits(variant_path(name), KeyPath::new(), body, &mut edits);
    edits
}

/// Adds the edits for a `value` that is written at `written_at` and sets `path`. Keys may be dotted or nested.
fn collect_edits(written_at: KeyPath, path: KeyPath, value: &Value, edits: &mut Vec<Edit>) {
    // A target with a `kind` is a whole new one.
    let is_new_target = path == ["target"] && value.get("kind").is_some();
    // The keys of these mappings are the user's own, so a dot in one does not separate keys.
    let has_literal_keys = path.last().is_some_and(|key| key == "headers" || key == "extra_body");
    let is_root_or_section = path.len() <= 1;
    let is_merged_by_key = !is_new_target && (is_root_or_section || has_literal_keys);

    if is_merged_by_key && let Some(entries) = value.as_object() {
        for (key, child) in entries {
            let mut edited_path = path.clone();
            if has_literal_keys {
                edited_path.push(key.clone());
            } else {
                edited_path.extend(parse_override_key(key));
            }
            collect_edits(child_path(&written_at, key), edited_path, child, edits);
        }
    } else if !path.is_empty() {
        edits.push(Edit { written_at, path, value: value.clone() });
    }
}

fn variant_path(name: &str) -> KeyPath {
    vec!["variants".into(), name.into()]
}

/// Checks the number of variants, their names, and the keys that they set.
pub(super) fn check(variants: &Map<String, Value>) -> Vec<Problem> {
    if variants.len() > MAX_VARIANTS {
        let message = format!("there are more than {MAX_VARIANTS} variants");
        return vec![Problem::new("variants", message, "use fewer").at_key()];
    }
    let mut problems = Vec::new();
    for (name, body) in variants {
        if !is_valid_name(name) {
            let message = format!("`{}` cannot name a variant", excerpt(name, MAX_SHOWN_CHARS));
            let fix = format!("use up to {MAX_NAME_CHARS} letters, digits, `_`, `-` and `.`");
            problems.push(Problem::at_path(variant_path(name), message, fix).at_key());
        }
        for edit in edits_of(name, body) {
            if !is_editable(&edit.path) {
                let message = format!("a variant cannot set `{}`", excerpt(&edit.path.join("."), MAX_SHOWN_CHARS));
                let fix = "set keys under `target`, `vars`, `request` or `timeouts`, such as `target.url`: \
                           all variants get the same population and load";
                problems.push(Problem::at_path(edit.written_at, message, fix).at_key());
            }
        }
    }
    problems
}

fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_CHARS).contains(&name.chars().count())
        && name.chars().all(|character| character.is_alphanumeric() || "_-.".contains(character))
}

fn is_editable(path: &[String]) -> bool {
    EDITABLE_SECTIONS.contains(&path[0].as_str()) && !path.iter().any(String::is_empty)
}
