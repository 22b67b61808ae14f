//! Loads a spec file into a checked `Spec`.

use std::path::Path;

use super::{
    checks, selector_checks,
    settings::Settings,
    variants::{self, Variant},
};
use crate::{document::Document, error::Result, metric::Scalar};

/// A checked spec.
#[derive(Clone)]
pub struct Spec {
    /// There is one for each of the spec's variants, or else a single one without a name.
    pub(crate) variants: Vec<Variant>,
    /// Whether the spec has an `output_match` gate, or had one before its overrides.
    ///
    /// The gates before the overrides count, because a baseline is made by running the spec with its gates removed.
    pub(crate) compares_outputs: bool,
}

impl Spec {
    /// Reads a spec, applies `KEY=VALUE` overrides, and checks it. The error lists every problem found.
    pub fn load(path: &Path, overrides: &[String]) -> Result<Self> {
        let file_stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::from_document(Document::read(path, overrides)?, &file_stem)
    }

    /// Checks a parsed spec. `default_name` names the run if the spec does not.
    pub(crate) fn from_document(mut document: Document, default_name: &str) -> Result<Self> {
        let mut settings: Settings = document.validate(checks::check_spec)?;
        let compares_outputs = settings.gates.iter().any(|gate| gate.is_on_metric(Scalar::OutputMatch))
            || has_gate_before_overrides(&document, Scalar::OutputMatch);
        let variants = if settings.variants.is_empty() {
            settings.resolve(default_name, document.folder());
            vec![Variant { name: None, settings }]
        } else {
            variants::resolve(&document, &settings, default_name)?
        };
        let problems = selector_checks::check(&variants);
        if !problems.is_empty() {
            return Err(document.report(&problems));
        }
        Ok(Self { variants, compares_outputs })
    }

    /// Returns the settings of the first variant. The others differ only in their `target`, `request` and `timeouts`.
    pub(crate) fn settings(&self) -> &Settings {
        &self.variants[0].settings
    }
}

fn has_gate_before_overrides(document: &Document, metric: Scalar) -> bool {
    let gates = document.value_before_overrides("gates").as_array();
    gates.is_some_and(|gates| gates.iter().any(|gate| gate["metric"] == metric.name()))
}
