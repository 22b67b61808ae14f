//! Gives a point the gates whose `where` selects it, so that the point's own spec needs to know nothing of the sweep.

use serde_json::{Map, Value};

use super::axis::Choice;
use crate::{
    document::{Document, Edit, KeyPath, Problem, parse_override_key},
    text::excerpt,
};

const GATES: &str = "gates";
const WHERE: &str = "where";
/// A key is cut to this many characters in a message.
const MAX_SHOWN_CHARS: usize = 70;

/// The gates of one point.
pub(super) struct PointGates {
    /// Each puts a gate, without the keys that name points, at its place among the point's gates.
    edits: Vec<Edit>,
}

impl PointGates {
    /// Chooses among the gates of `document`. A value that the sweep does not have is an error.
    pub fn choose(document: &Document, choices: &[Choice]) -> Result<Self, Vec<Problem>> {
        let gates = document.value_at(GATES).and_then(Value::as_array);
        let mut edits = Vec::new();
        let mut problems = Vec::new();
        for (index, gate) in gates.into_iter().flatten().enumerate() {
            match gate_at_point(gate, index, choices) {
                Ok(Some(value)) => {
                    edits.push(Edit { written_at: gate_path(index), path: gate_path(edits.len()), value })
                }
                Ok(None) => {}
                Err(problem) => problems.push(problem),
            }
        }
        if problems.is_empty() { Ok(Self { edits }) } else { Err(problems) }
    }

    /// Returns a copy of `document` that has only these gates.
    pub fn apply(&self, document: &Document) -> Result<Document, Vec<Problem>> {
        let mut edits = Vec::new();
        if document.list_len(GATES) > 0 {
            // The empty list is written nowhere, so it brings none of the texts of the file's gates.
            edits.push(Edit {
                written_at: vec![String::new()],
                path: vec![GATES.into()],
                value: Value::Array(Vec::new()),
            });
        }
        edits.extend_from_slice(&self.edits);
        document.with_edits(&edits)
    }

    /// Returns the path in the file for a path in the point's own document.
    pub fn written_path(&self, path: &[String]) -> KeyPath {
        let moved = |edit: &Edit| Some([&edit.written_at, path.strip_prefix(edit.path.as_slice())?].concat());
        self.edits.iter().find_map(moved).unwrap_or_else(|| path.to_vec())
    }
}

fn gate_path(index: usize) -> KeyPath {
    vec![GATES.into(), index.to_string()]
}

/// Returns the gate without the swept keys of its `where`, or `None` if they select other points.
fn gate_at_point(gate: &Value, index: usize, choices: &[Choice]) -> Result<Option<Value>, Problem> {
    let Some(selector) = gate.get(WHERE).and_then(Value::as_object) else { return Ok(Some(gate.clone())) };
    let mut other_conditions = Map::new();
    let mut is_selected = true;
    for (key, wanted) in selector {
        let path = parse_override_key(key);
        let Some(choice) = choices.iter().find(|choice| choice.axis.path == path) else {
            other_conditions.insert(key.clone(), wanted.clone());
            continue;
        };
        let Some(wanted_index) = choice.axis.position_of(wanted) else {
            let shown_key = excerpt(key, MAX_SHOWN_CHARS);
            let message = format!("no point has this value of `{shown_key}`, so the gate would judge nothing");
            let fix = format!("use one of the values that `sweep` lists for `{shown_key}`");
            return Err(Problem::at_path(gate_path(index), message, fix).under(WHERE).under(key));
        };
        is_selected &= wanted_index == choice.index;
    }

    let mut gate = gate.clone();
    let selects_only_points = other_conditions.is_empty() && !selector.is_empty();
    gate[WHERE] = if selects_only_points { Value::Null } else { other_conditions.into() };
    Ok(is_selected.then_some(gate))
}
