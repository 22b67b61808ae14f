//! The spec: its types, and the way from a YAML file to them.
//!
//! A file is parsed, its variables and overrides are applied, it is held to the generated schema,
//! and then its meaning is checked. Nothing here touches the network or a model.

mod bare_keys;
mod cache;
mod catalog;
mod conform;
mod dataset;
mod document;
mod gate;
mod grammar;
mod length;
mod limits;
mod load;
mod overrides;
mod problem;
mod request;
mod saved;
mod search;
mod settings;
mod slo;
mod snippet;
mod source;
mod target;
#[cfg(test)]
mod tests;
mod time_unit;
mod values;
mod variables;
mod variants;
mod yaml;

use std::path::Path;

pub(crate) use self::{
    cache::CachePolicy,
    catalog::{CatalogFile, DatasetFormat, Selection},
    dataset::Dataset,
    document::Document,
    gate::{Gate, Surroundings},
    grammar::GrammarSource,
    length::{Length, PrefixShare},
    load::{Arrival, Case, Load, Pace, Rate},
    problem::Problem,
    request::{OWNED_FIELDS, RequestSettings, Timeouts},
    saved::saved_yaml,
    search::Search,
    settings::{PromptKind, Settings, TokenizerChoice},
    slo::Slo,
    source::{CorpusFile, Images, Replay, Shape, Source},
    target::{Endpoint, TargetSpec, check_engine},
    time_unit::TimeUnit,
    values::{HumanDuration, Percent},
    variables::restore_references,
    variants::Variant,
};
use crate::{error::Result, metric::Plain};

/// YAML that reads back as `value`, even where its text looks like a variable.
pub(crate) fn to_yaml(mut value: serde_json::Value) -> String {
    variables::escape(&mut value);
    yaml::write(&value)
}

/// A checked spec.
#[derive(Clone)]
pub struct Spec {
    /// One for each variant, or a single one without a name.
    pub(crate) variants: Vec<Variant>,
    /// Whether it has an `output_match` gate, or had one before its overrides. A baseline is made with its gates removed.
    pub(crate) compares_outputs: bool,
}

impl Spec {
    /// Reads a spec, applies `KEY=VALUE` overrides, and checks it. The error lists every problem found.
    pub fn load(path: &Path, overrides: &[String]) -> Result<Self> {
        Self::from_document(Document::read(path, overrides)?, &path.file_stem().unwrap_or_default().to_string_lossy())
    }

    pub(crate) fn from_document(mut document: Document, stem: &str) -> Result<Self> {
        let mut settings: Settings = document.check(Settings::check)?;
        let metric = Plain::OutputMatch;
        let compares_outputs =
            settings.gates.iter().any(|gate| gate.is_on(metric)) || document.had_gate_on(metric.name());
        if !settings.variants.is_empty() {
            return variants::resolve(&mut document, &settings, stem)
                .map(|variants| Self { variants, compares_outputs });
        }
        settings.settle(stem, document.folder());
        Ok(Self { variants: vec![Variant { name: None, spec: settings }], compares_outputs })
    }

    /// The first variant. The others differ only in their `target`, `request` and `timeouts`.
    pub(crate) fn settings(&self) -> &Settings {
        &self.variants[0].spec
    }
}
