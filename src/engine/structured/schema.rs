//! Checks a JSON Schema against the keywords that llguidance enforces, as llguidance passes over unknown ones.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value};

use super::fields::shown;
use crate::error::{Error, Result};

const MAX_SCHEMA_KIB: usize = 256;
const MAX_SUBSCHEMAS: usize = 5000;
const MAX_DEPTH: usize = 32;
/// llguidance holds numbers as 64-bit floats, which have every integer up to this one.
const MAX_EXACT_INTEGER: i64 = (1 << 53) - 1;

/// The values of these keywords hold no schemas.
const PLAIN_KEYWORDS: [&str; 11] = [
    "type",
    "required",
    "minProperties",
    "maxProperties",
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "pattern",
    "format",
    "multipleOf",
];
/// These keywords do not decide whether a value is valid. Without `$schema`, the keywords of every draft are enforced.
const ANNOTATIONS: [&str; 12] = [
    "$schema",
    "$comment",
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "contentMediaType",
    "contentEncoding",
    "discriminator",
];
/// llguidance would read its own options from this keyword. Other keywords that start with `x-` are annotations.
const OPTIONS_KEYWORD: &str = "x-guidance";

/// A schema with only those keywords that llguidance enforces.
pub(super) struct CheckedSchema {
    pub keywords: Map<String, Value>,
    /// The value of each `$ref`.
    pub references: Vec<String>,
}

/// Returns a schema without its annotations, or an error that names the first keyword that cannot be enforced.
pub(super) fn check_schema(schema: &Value) -> Result<CheckedSchema> {
    if schema.to_string().len() > MAX_SCHEMA_KIB << 10 {
        return Err(Error::input(format!("the schema is over {MAX_SCHEMA_KIB} KiB")).fix("use a smaller one"));
    }
    let mut walk = SchemaWalk::default();
    let mut checked = walk.visit(schema, "#", 0)?;
    walk.check_references()?;
    for place in &walk.alternatives {
        copy_type_of_reference(&mut checked, place);
    }
    let Value::Object(keywords) = checked else { return Err(malformed("#", "an object")) };
    Ok(CheckedSchema { keywords, references: walk.references.into_values().collect() })
}

#[derive(Default)]
struct SchemaWalk {
    /// The place of each subschema, as a `$ref` names it.
    places: HashSet<String>,
    /// The value of each `$ref`, by the place of its subschema.
    references: BTreeMap<String, String>,
    /// The place of each alternative of a `oneOf`.
    alternatives: Vec<String>,
}

impl SchemaWalk {
    fn check_references(&self) -> Result<()> {
        if let Some(reference) = self.references.values().find(|reference| !self.places.contains(*reference)) {
            return Err(Error::input(format!("the `$ref` {} points to no part of the schema", shown(reference)))
                .fix("use `#`, or a path without escapes such as `#/$defs/name`; nothing is fetched"));
        }
        let mut known_to_end: HashSet<&String> = HashSet::new();
        for mut place in self.references.keys() {
            let mut chain = HashSet::new();
            while let Some(next) = self.references.get(place).filter(|_| !known_to_end.contains(place)) {
                if !chain.insert(place) {
                    return Err(Error::input(format!("the `$ref` at {} leads back to itself", shown(place)))
                        .fix("refer to it only from within a property or an item"));
                }
                place = next;
            }
            known_to_end.extend(chain);
        }
        Ok(())
    }

    fn visit(&mut self, schema: &Value, place: &str, depth: usize) -> Result<Value> {
        self.places.insert(place.into());
        if depth > MAX_DEPTH || self.places.len() > MAX_SUBSCHEMAS {
            let cause = format!("the schema has over {MAX_SUBSCHEMAS} parts, or over {MAX_DEPTH} levels");
            return Err(Error::input(cause).fix("use a smaller one"));
        }
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Bool(_) => return Ok(schema.clone()),
            _ => return Err(malformed(place, "an object or a boolean")),
        };
        let has_item_list = schema["items"].is_array();
        let mut checked = Map::new();
        for (keyword, value) in keywords {
            if has_no_effect(keyword, value) || (keyword == "$id" && depth == 0) {
                continue;
            }
            let inner_place = format!("{place}/{keyword}");
            let checked_value = match keyword.as_str() {
                "properties" | "patternProperties" | "$defs" | "definitions" => {
                    self.visit_map(value, &inner_place, depth + 1)?
                }
                "oneOf" => {
                    let count = value.as_array().map_or(0, Vec::len);
                    self.alternatives.extend((0..count).map(|index| format!("{inner_place}/{index}")));
                    self.visit_list(value, &inner_place, depth + 1)?
                }
                "anyOf" | "allOf" => self.visit_list(value, &inner_place, depth + 1)?,
                // The drafts have two ways to list the first items, and llguidance reads only one of them at a time.
                "items" if has_item_list => self.visit_list(value, &inner_place, depth + 1)?,
                "additionalItems" if has_item_list => self.visit(value, &inner_place, depth + 1)?,
                "prefixItems" if !has_item_list => self.visit_list(value, &inner_place, depth + 1)?,
                "items" | "additionalProperties" => self.visit(value, &inner_place, depth + 1)?,
                "$ref" => {
                    let reference = value.as_str().ok_or_else(|| malformed(&inner_place, "a string"))?;
                    self.references.insert(place.into(), reference.into());
                    value.clone()
                }
                "const" | "enum" if has_inexact_integer(value) => return Err(inexact_integer(&inner_place)),
                "const" | "enum" => value.clone(),
                "minimum" | "exclusiveMinimum" => exact_bound(value, -MAX_EXACT_INTEGER, &inner_place)?,
                "maximum" | "exclusiveMaximum" => exact_bound(value, MAX_EXACT_INTEGER, &inner_place)?,
                keyword if PLAIN_KEYWORDS.contains(&keyword) => value.clone(),
                keyword => {
                    let cause = format!("the schema keyword {} at {} is not supported", shown(keyword), shown(place));
                    return Err(Error::input(cause).fix("remove it, and check that rule in the client"));
                }
            };
            checked.insert(keyword.clone(), checked_value);
        }
        Ok(checked.into())
    }

    fn visit_map(&mut self, schemas: &Value, place: &str, depth: usize) -> Result<Value> {
        let schemas = schemas.as_object().ok_or_else(|| malformed(place, "an object"))?;
        let mut checked = Map::new();
        for (name, schema) in schemas {
            checked.insert(name.clone(), self.visit(schema, &format!("{place}/{name}"), depth)?);
        }
        Ok(checked.into())
    }

    fn visit_list(&mut self, schemas: &Value, place: &str, depth: usize) -> Result<Value> {
        let schemas = schemas.as_array().ok_or_else(|| malformed(place, "a list"))?;
        let numbered = schemas.iter().enumerate();
        numbered.map(|(index, schema)| self.visit(schema, &format!("{place}/{index}"), depth)).collect()
    }
}

fn has_no_effect(keyword: &str, value: &Value) -> bool {
    let is_extension = keyword.starts_with("x-") && keyword != OPTIONS_KEYWORD;
    ANNOTATIONS.contains(&keyword) || is_extension || (keyword == "uniqueItems" && *value == false)
}

/// Repeats the `type` of a `$ref`'s target beside it, which changes no value's validity.
///
/// llguidance looks behind a `$ref` only if it has such a neighbour, and must do so to tell alternatives apart.
fn copy_type_of_reference(schema: &mut Value, place: &str) -> Option<()> {
    let pointer = place.strip_prefix('#')?;
    let target = schema.pointer(pointer)?["$ref"].as_str()?.strip_prefix('#')?;
    let target_type = schema.pointer(target)?.get("type")?.clone();
    schema.pointer_mut(pointer)?.as_object_mut()?.entry("type").or_insert(target_type);
    Some(())
}

fn has_inexact_integer(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_inexact_integer),
        Value::Object(properties) => properties.values().any(has_inexact_integer),
        Value::Number(number) if !number.is_f64() => {
            number.as_i64().is_none_or(|integer| integer.unsigned_abs() > MAX_EXACT_INTEGER.unsigned_abs())
        }
        _ => false,
    }
}

/// Narrows a bound that lies beyond `widest`, such as that of a 64-bit integer. A reply then still fits the schema.
fn exact_bound(bound: &Value, widest: i64, place: &str) -> Result<Value> {
    if !has_inexact_integer(bound) {
        return Ok(bound.clone());
    }
    let is_wider = bound.as_f64().is_some_and(|bound| (bound < 0.0) == (widest < 0));
    if is_wider { Ok(widest.into()) } else { Err(inexact_integer(place)) }
}

fn inexact_integer(place: &str) -> Error {
    Error::input(format!("{} in the schema needs an integer beyond ±{MAX_EXACT_INTEGER}", shown(place)))
        .fix("write so large a number as a string")
}

fn malformed(place: &str, expected: &str) -> Error {
    Error::input(format!("{} in the schema is not {expected}", shown(place))).fix("correct the schema")
}
