//! Writes the `spec.yaml` that a run saves, from which the run can be repeated.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::{selector::Selector, variant_edits::EDITABLE_SECTIONS, variants::Variant};
use crate::document::{restore_command_references, restore_references, write_yaml};

/// Returns the text of `spec.yaml`: the first variant in full, and the others by how they differ from it.
///
/// Each header's value becomes a variable to be set again, and a secret that came from a variable stays that variable.
pub(crate) fn saved_yaml(variants: &[Variant]) -> String {
    let mut header_variables = HeaderVariables { first_variant: &variants[0], used_names: HashMap::new() };
    let mut base = to_saved_value(&variants[0], &mut header_variables);
    for (index, gate) in variants[0].settings.gates.iter().enumerate() {
        if let Some(url) = gate.selector.as_ref().and_then(|selector| saved_url_of(selector, variants)) {
            base["gates"][index]["where"]["url"] = url;
        }
    }
    let mut saved_variants = Map::new();
    for variant in variants {
        if let Some(name) = &variant.name {
            let whole_spec = to_saved_value(variant, &mut header_variables);
            saved_variants.insert(name.clone(), edits_between(&base, &whole_spec).into());
        }
    }
    if !saved_variants.is_empty() {
        base["variants"] = saved_variants.into();
    }
    write_yaml(&base)
}

/// Returns the variant's whole spec, with references in place of its secrets.
fn to_saved_value(variant: &Variant, header_variables: &mut HeaderVariables) -> Value {
    let mut value = serde_json::to_value(&variant.settings).expect("a spec is plain data");
    restore_references("", &mut value);
    for pointer in ["/target/launch/command", "/target/launch/env", "/vars"] {
        value.pointer_mut(pointer).into_iter().for_each(restore_command_references);
    }
    if let Some(Value::Object(headers)) = value.pointer_mut("/target/headers") {
        for (header, header_value) in headers {
            *header_value = header_variables.reference_for(variant, header).into();
        }
    }
    value
}

/// Returns a gate's `where.url` as its target's is saved, so that both hide the same secrets and still match.
fn saved_url_of(selector: &Selector, variants: &[Variant]) -> Option<Value> {
    let url = selector.url.as_deref()?;
    let mut allowed = variants.iter().filter(|variant| selector.allows_variant(variant.name.as_deref()));
    allowed.find_map(|variant| {
        let endpoint = variant.settings.target.endpoint()?;
        let position = endpoint.position_of(url)?;
        let mut saved = serde_json::to_value(&endpoint.url).ok()?;
        let is_list = saved.is_array();
        restore_references("url", &mut saved);
        if is_list { saved.get(position).cloned() } else { Some(saved) }
    })
}

/// Names the variables that stand for header values, so that no two values share a variable.
struct HeaderVariables<'a> {
    first_variant: &'a Variant,
    used_names: HashMap<String, HeaderId>,
}

/// Identifies one header value of a spec.
#[derive(Clone, PartialEq)]
struct HeaderId {
    /// This is `None` for a value that is the same as in the first variant.
    variant_name: Option<String>,
    header: String,
}

impl HeaderVariables<'_> {
    fn reference_for(&mut self, variant: &Variant, header: &str) -> String {
        let is_inherited = header_value(variant, header) == header_value(self.first_variant, header);
        let variant_name = if is_inherited { None } else { variant.name.clone() };
        let label = match &variant_name {
            Some(variant_name) => format!("{variant_name}_{header}"),
            None => header.to_owned(),
        };
        let id = HeaderId { variant_name, header: header.into() };
        let mut name = label.to_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        while self.used_names.get(&name).is_some_and(|other_id| *other_id != id) {
            name.push('_');
        }
        let reference = format!("${{INFERLAB_HEADER_{name}}}");
        self.used_names.insert(name, id);
        reference
    }
}

fn header_value<'a>(variant: &'a Variant, header: &str) -> Option<&'a String> {
    variant.settings.target.endpoint()?.headers.get(header)
}

/// Returns the body of a variant that turns `base` into `edited`. Both are whole specs.
fn edits_between(base: &Value, edited: &Value) -> Map<String, Value> {
    let mut section_edits = Map::new();
    let mut key_edits = Map::new();
    for section in EDITABLE_SECTIONS {
        let old_section = &base[section];
        let new_section = &edited[section];
        if section == "target" && old_section["kind"] != new_section["kind"] {
            section_edits.insert(section.into(), new_section.clone());
            continue;
        }
        let keys = [old_section, new_section].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        for key in keys {
            let old_value = old_section.get(key);
            let new_value = new_section.get(key);
            if old_value == new_value {
                continue;
            }
            // A mapping may be merged when the variant is read, so the old one is removed first.
            if old_value.is_some_and(Value::is_object) && new_value.is_some() {
                let removals = section_edits.entry(section).or_insert_with(|| Map::new().into());
                removals[key] = Value::Null;
            }
            key_edits.insert(format!("{section}.{key}"), new_value.cloned().unwrap_or(Value::Null));
        }
    }
    // Edits apply in order, so the removals come first.
    section_edits.extend(key_edits);
    section_edits
}
