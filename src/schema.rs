//! The JSON Schemas of everything that users write or store, generated from the types that read it.

use schemars::{
    schema_for,
    transform::{RecursiveTransform, Transform},
};

use crate::{
    analysis::{Baseline, Manifest, Summary},
    engine,
    record::Record,
    spec,
    workload::Entry,
};

/// A file format with a JSON Schema.
#[derive(Clone, Copy)]
pub struct Schema {
    name: &'static str,
    generate: fn() -> schemars::Schema,
}

impl Schema {
    /// Every schema, the spec's first.
    pub const ALL: &[Self] = &[
        Self { name: "spec", generate: || schema_for!(spec::Settings) },
        Self { name: "catalog", generate: || schema_for!(spec::CatalogFile) },
        Self { name: "population", generate: || schema_for!(Entry) },
        Self { name: "record", generate: || schema_for!(Record) },
        Self { name: "summary", generate: || schema_for!(Summary) },
        Self { name: "run", generate: || schema_for!(Manifest) },
        Self { name: "baseline", generate: || schema_for!(Baseline) },
        Self { name: "engine", generate: || schema_for!(engine::EngineSettings) },
    ];

    /// The name that `inferlab schema` knows it by.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The schema as indented JSON, with a final newline.
    pub fn to_json(&self) -> String {
        let mut schema = (self.generate)();
        RecursiveTransform(describe_fields).transform(&mut schema);
        format!("{:#}\n", schema.as_value())
    }
}

/// schemars leaves the fields that stand for an enum's variant undescribed. They get the variant's description.
fn describe_fields(schema: &mut schemars::Schema) {
    let Some(description) = schema.get("description").cloned() else { return };
    let fields = schema.get_mut("properties").and_then(|fields| fields.as_object_mut());
    for field in fields.into_iter().flat_map(|fields| fields.values_mut()).filter_map(|field| field.as_object_mut()) {
        field.entry("description").or_insert_with(|| description.clone());
    }
}
