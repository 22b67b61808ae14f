//! Writes the `spec.yaml` of a sweep.
//!
//! Defaults may differ from point to point, so the file has none filled in. It is the spec as it was written, with the
//! changes of the command line, and with paths that still hold in the results folder.

use std::{collections::HashSet, path::Path};

use serde_json::{Map, Value, json};

use super::{
    axis::{Axis, SWEEP},
    launch_directory,
    secret_values::SecretValues,
};
use crate::{
    assets::resolve_local_path,
    document::{Document, child_path, write_yaml},
    spec::variants::Variant,
};

/// Returns the text of `spec.yaml`. `variants` are those of all the points.
pub(super) fn saved_yaml(
    document: &Document,
    axes: &[Axis],
    variants: &[&Variant],
    secret_values: &mut SecretValues,
) -> String {
    let mut checked_texts = CheckedTexts::default();
    for variant in variants {
        checked_texts.collect(&[], &json!(variant.settings));
    }
    let mut root = document.value_at("").cloned().unwrap_or_default();
    checked_texts.write_into(document, &[], &mut root);
    launch_directory::write_defaults(&mut root, axes, document.folder());
    root["name"] = variants[0].settings.name().into();

    let mut lists = root[SWEEP].take();
    let mut sweep = Map::new();
    for axis in axes {
        let Value::Array(values) = lists[&axis.written_key].take() else { continue };
        let key = axis.key();
        let hidden_values = values.into_iter().map(|value| secret_values.hide(&key, value)).collect();
        sweep.insert(key, hidden_values);
    }
    let mut root = secret_values.hide("", root);
    root[SWEEP] = sweep.into();
    write_yaml(&root)
}

/// The texts in the checked settings, in which paths are absolute and numbers that stand for a name are text.
#[derive(Default)]
struct CheckedTexts {
    texts: HashSet<KeyedText>,
}

#[derive(PartialEq, Eq, Hash)]
struct KeyedText {
    key: String,
    text: String,
}

impl CheckedTexts {
    fn collect(&mut self, path: &[String], value: &Value) {
        match value {
            Value::Object(entries) => {
                entries.iter().for_each(|(key, child)| self.collect(&child_path(path, key), child))
            }
            Value::Array(items) => items.iter().for_each(|item| self.collect(path, item)),
            Value::String(text) => {
                let key = setting_key(path);
                self.texts.insert(KeyedText { key: key.into(), text: text.clone() });
                // A spec may write a file's path in place of a mapping that has the key `path`.
                if key == "path" {
                    self.collect(&path[..path.len() - 1], value);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// Replaces each part of `value`, which is at `path` in the document, by the text that it was checked as.
    fn write_into(&self, document: &Document, path: &[String], value: &mut Value) {
        let candidate = match value {
            Value::Object(entries) => {
                for (key, child) in entries {
                    self.write_into(document, &child_path(path, key), child);
                }
                return;
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.write_into(document, &child_path(path, &index.to_string()), item);
                }
                return;
            }
            Value::String(text) => resolve_local_path(Path::new(text), document.folder()).to_str().map(String::from),
            Value::Null | Value::Bool(_) | Value::Number(_) => {
                let written = value.to_string();
                document.original_text(path).filter(|text| *text != written).map(String::from)
            }
        };
        let Some(text) = candidate else { return };
        let keyed = KeyedText { key: setting_key(path).into(), text };
        if self.texts.contains(&keyed) {
            *value = keyed.text.into();
        }
    }
}

/// Returns the last key of a path that is no index of a list. The keys of the path may be dotted.
fn setting_key(path: &[String]) -> &str {
    let mut keys = path.iter().flat_map(|key| key.split('.'));
    keys.rfind(|key| key.parse::<usize>().is_err()).unwrap_or("")
}
