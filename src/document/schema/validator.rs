//! Runs the JSON Schema of a type on a document, and converts the scalars to which YAML gave the wrong type.

use schemars::JsonSchema;
use serde_json::Value;

use super::errors::{Violation, ViolationKind, explain};
use crate::document::{
    key_path::to_pointer,
    problem::{EntryPart, Problem},
    variables::OriginalText,
};

/// The compiled JSON Schema of one type.
pub(in crate::document) struct SchemaValidator {
    schema: Value,
    validator: jsonschema::Validator,
}

impl SchemaValidator {
    pub fn for_type<T: JsonSchema>() -> Self {
        let schema = schemars::schema_for!(T).to_value();
        let validator = jsonschema::validator_for(&schema).expect("generated schemas are valid");
        Self { schema, validator }
    }

    /// Returns every way in which `root` departs from the schema.
    pub fn problems(&self, root: &Value) -> Vec<Problem> {
        let mut problems: Vec<Problem> = self.violations(root).into_iter().map(|violation| violation.problem).collect();
        // A value of the wrong type often breaks a second rule too.
        problems.dedup_by(|later, earlier| {
            later.path == earlier.path && later.points_at == EntryPart::Value && earlier.points_at == EntryPart::Value
        });
        problems
    }

    /// Returns a problem for each key in `root` that the schema does not know.
    pub fn unknown_keys(&self, root: &Value) -> Vec<Problem> {
        self.violations(root)
            .into_iter()
            .filter(|violation| violation.kind == ViolationKind::UnknownKey)
            .map(|violation| violation.problem)
            .collect()
    }

    /// Converts scalars to the type that the schema wants, where that loses nothing.
    ///
    /// A number or a boolean becomes the text that it was written as, and a quoted number or boolean loses its quotes.
    pub fn coerce_scalars(&self, root: &mut Value, original_texts: &[OriginalText]) {
        for Violation { problem, kind } in self.violations(root) {
            let Some(value) = root.pointer_mut(&to_pointer(&problem.path)) else { continue };
            let coerced = match kind {
                ViolationKind::ExpectedText => to_text(value, &problem.path, original_texts),
                ViolationKind::ExpectedNumberOrBool => to_number_or_bool(value),
                ViolationKind::UnknownKey | ViolationKind::Other => None,
            };
            if let Some(coerced) = coerced {
                *value = coerced;
            }
        }
    }

    fn violations(&self, root: &Value) -> Vec<Violation> {
        self.validator.iter_errors(root).flat_map(|error| explain(&error, &self.schema)).collect()
    }
}

/// Returns the text that `value` was written as, if that is known.
fn to_text(value: &Value, path: &[String], original_texts: &[OriginalText]) -> Option<Value> {
    if let Some(original) = original_texts.iter().find(|original| original.path == path) {
        return Some(original.text.as_str().into());
    }
    // `1.10` would come back as 1.1, so a decimal has to be quoted.
    let keeps_its_spelling = value.is_boolean() || value.is_u64() || value.is_i64();
    keeps_its_spelling.then(|| value.to_string().into())
}

fn to_number_or_bool(value: &Value) -> Option<Value> {
    let parsed: Value = value.as_str()?.parse().ok()?;
    (parsed.is_number() || parsed.is_boolean()).then_some(parsed)
}
