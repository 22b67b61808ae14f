//! Defines one swept key with its values, and lists the combinations of several.

use serde_json::Value;

use crate::{
    case_key::Point,
    document::{Edit, KeyPath, child_path, parse_override_key},
};

/// The top-level key of a spec that holds its sweep.
pub(super) const SWEEP: &str = "sweep";

/// One key of a sweep, with the values that it takes.
pub(super) struct Axis {
    /// The key as the file spells it.
    pub written_key: String,
    /// The path that it sets.
    pub path: KeyPath,
    pub values: Vec<Value>,
}

/// One value of one axis.
#[derive(Clone, Copy)]
pub(super) struct Choice<'a> {
    pub axis: &'a Axis,
    /// The value's position in the axis's list.
    pub index: usize,
}

impl Axis {
    pub fn new(written_key: &str, values: Vec<Value>) -> Self {
        Self { written_key: written_key.into(), path: parse_override_key(written_key), values }
    }

    /// Returns the dotted key by which results name the axis.
    pub fn key(&self) -> String {
        self.path.join(".")
    }

    /// Returns where the axis is written in the document.
    pub fn written_at(&self) -> KeyPath {
        vec![SWEEP.into(), self.written_key.clone()]
    }

    /// Returns the position of the first value that equals `wanted`, even if one of the two is quoted or ends in `.0`.
    pub fn position_of(&self, wanted: &Value) -> Option<usize> {
        self.values.iter().position(|value| {
            let has_float = value.is_f64() || wanted.is_f64();
            let is_same_float = has_float && value.as_f64() == wanted.as_f64();
            value == wanted || is_same_float || Point::value_text(value) == Point::value_text(wanted)
        })
    }
}

impl Choice<'_> {
    pub fn value(&self) -> &Value {
        &self.axis.values[self.index]
    }

    /// Returns where the value is written in the document.
    pub fn written_at(self) -> KeyPath {
        child_path(&self.axis.written_at(), &self.index.to_string())
    }

    pub fn to_edit(self) -> Edit {
        Edit { written_at: self.written_at(), path: self.axis.path.clone(), value: self.value().clone() }
    }
}

/// Returns every way to choose a value of each axis. The last axis changes fastest.
pub(super) fn combinations(axes: &[Axis]) -> Vec<Vec<Choice<'_>>> {
    let mut combinations = vec![Vec::new()];
    for axis in axes {
        let mut longer = Vec::new();
        for earlier_choices in &combinations {
            for index in 0..axis.values.len() {
                let mut choices: Vec<Choice> = Vec::clone(earlier_choices);
                choices.push(Choice { axis, index });
                longer.push(choices);
            }
        }
        combinations = longer;
    }
    combinations
}
