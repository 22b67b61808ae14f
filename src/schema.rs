//! Generates the JSON Schema of each file that users write or store, from the type that reads it.

use schemars::{
    schema_for,
    transform::{RecursiveTransform, Transform},
};
use serde_json::Value;

use crate::{
    analysis::{Baseline, RunFile, ServerSample, Summary, history::HistorySummary},
    engine,
    record::Record,
    spec,
    workload::FrozenLine,
};

/// A file format with a JSON Schema.
#[derive(Clone, Copy)]
pub struct Schema {
    name: &'static str,
    generate: fn() -> schemars::Schema,
}

impl Schema {
    /// This lists every schema, and the spec's comes first.
    pub const ALL: &[Self] = &[
        Self { name: "spec", generate: || schema_for!(spec::Settings) },
        Self { name: "catalog", generate: || schema_for!(spec::CatalogFile) },
        Self { name: "population", generate: || schema_for!(FrozenLine) },
        Self { name: "record", generate: || schema_for!(Record) },
        Self { name: "server_metrics", generate: || schema_for!(ServerSample) },
        Self { name: "summary", generate: || schema_for!(Summary) },
        Self { name: "run", generate: || schema_for!(RunFile) },
        Self { name: "baseline", generate: || schema_for!(Baseline) },
        Self { name: "history", generate: || schema_for!(HistorySummary) },
        Self { name: "engine", generate: || schema_for!(engine::EngineSettings) },
    ];

    /// Returns the name by which `inferlab schema` knows the schema.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Returns the schema as indented JSON, with a final newline.
    pub fn to_json(&self) -> String {
        let mut schema = (self.generate)();
        RecursiveTransform(describe_variant_fields).transform(&mut schema);
        format!("{:#}\n", schema.as_value())
    }
}

/// Gives an enum variant's description to the fields that stand for the variant, which schemars leaves undescribed.
fn describe_variant_fields(schema: &mut schemars::Schema) {
    let Some(description) = schema.get("description").cloned() else { return };
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return };
    for field in fields.values_mut() {
        if let Value::Object(field_schema) = field {
            field_schema.entry("description").or_insert_with(|| description.clone());
        }
    }
}
