//! Gives each `launch` of a sweep's saved spec its `directory`, whose default would otherwise become the results folder.

use std::path::Path;

use serde_json::{Map, Value};

use super::axis::Axis;
use crate::assets::resolve_local_path;

const LAUNCH: [&str; 2] = ["target", "launch"];

/// Writes `folder`, which is the original spec's, into each launch of `root` that names no directory.
pub(super) fn write_defaults(root: &mut Value, axes: &[Axis], folder: &Path) {
    let is_in_launch = |axis: &Axis| axis.path.iter().zip(LAUNCH).all(|(key, wanted)| key == wanted);
    let sweeps_part_of_launch = axes.iter().any(|axis| axis.path.len() > LAUNCH.len() && is_in_launch(axis));
    if sweeps_part_of_launch && let Some(target) = root["target"].as_object_mut() {
        let launch = target.entry("launch").or_insert(Value::Null);
        if launch.is_null() {
            *launch = Map::new().into();
        }
    }
    let writer = DirectoryWriter {
        directory: resolve_local_path(Path::new("."), folder).to_string_lossy().into(),
        variants_inherit_launch: root.pointer("/target/launch").is_some_and(Value::is_object),
    };
    writer.visit("", root);
}

struct DirectoryWriter {
    directory: String,
    variants_inherit_launch: bool,
}

impl DirectoryWriter {
    /// Visits the `value` at a dotted `key`. The values in a sweep's list have the key of that list.
    fn visit(&self, key: &str, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.visit(key, item)),
            Value::Object(entries) => {
                if let Some(directory_key) = self.directory_key(key, entries) {
                    let directory = entries.entry(directory_key).or_insert(Value::Null);
                    if directory.is_null() {
                        *directory = self.directory.as_str().into();
                    }
                }
                for (child_key, child) in entries {
                    self.visit(&format!("{key}.{child_key}"), child);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
        }
    }

    /// Returns the key for the directory, if the mapping is a launch, or is a variant that adds one by a dotted key.
    fn directory_key(&self, key: &str, entries: &Map<String, Value>) -> Option<String> {
        if key.ends_with(".target.launch") {
            return Some("directory".into());
        }
        if self.variants_inherit_launch || !key.starts_with(".variants.") {
            return None;
        }
        let prefix = entries.keys().find_map(|child_key| child_key.strip_suffix("launch.command"))?;
        Some(format!("{prefix}launch.directory"))
    }
}
