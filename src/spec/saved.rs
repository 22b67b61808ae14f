//! The form in which a run saves its spec.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::{Variant, variables, variants, yaml};

/// The text of `spec.yaml`: the first variant in full, and the others by how they differ from it.
///
/// Each header's value becomes a variable to be set again, and a secret that came from a variable stays that variable.
pub(crate) fn saved_yaml(variants: &[Variant]) -> String {
    // From a variable to the variant and header that it stands for.
    let mut taken = HashMap::new();
    let mut whole = |variant: &Variant| {
        let mut value = serde_json::to_value(&variant.spec).expect("a spec is plain data");
        variables::restore_references("", &mut value);
        let headers = value.pointer_mut("/target/headers").and_then(Value::as_object_mut);
        for (header, secret) in headers.into_iter().flatten() {
            let [own, first] = [variant, &variants[0]].map(|one| one.spec.target.endpoint()?.headers.get(header));
            let owner = (variant.name.clone().filter(|_| own != first), header.clone());
            let name = owner.0.as_ref().map_or_else(|| header.clone(), |variant| format!("{variant}_{header}"));
            let mut name = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            while *taken.entry(name.clone()).or_insert_with(|| owner.clone()) != owner {
                name.push('_');
            }
            *secret = format!("${{INFERLAB_HEADER_{name}}}").into();
        }
        value
    };
    let mut base = whole(&variants[0]);
    let changes: Map<String, Value> = variants
        .iter()
        .filter_map(|variant| Some((variant.name.clone()?, variants::difference(&base, &whole(variant)))))
        .collect();
    if !changes.is_empty() {
        base["variants"] = changes.into();
    }
    yaml::write(&base)
}
