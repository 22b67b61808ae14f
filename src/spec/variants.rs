//! Resolves the spec's `variants`, which run the same population against several targets or settings.

use super::{batches, checks, settings::Settings, variant_edits::edits_of};
use crate::{
    document::{Document, Edit, KeyPath, Problem},
    error::{Error, Result},
};

/// One variant of a spec. A spec without variants has a single one, without a name.
#[derive(Clone, Debug)]
pub(crate) struct Variant {
    pub name: Option<String>,
    /// The whole spec, with this variant's edits made.
    pub settings: Settings,
}

impl Variant {
    /// Adds the variant's name to `error`.
    pub fn add_name_to_error(&self, error: Error) -> Error {
        match &self.name {
            Some(name) => error.at(format!("variant `{name}`")),
            None => error,
        }
    }
}

/// Checks each variant of `base` as a spec of its own. Each problem points at the edit that caused it.
pub(super) fn resolve(document: &Document, base: &Settings, default_name: &str) -> Result<Vec<Variant>> {
    let mut variants = Vec::new();
    let mut problems = Vec::new();
    for (name, body) in &base.variants {
        let edits = edits_of(name, body);
        match edited_settings(document, &edits) {
            Ok(mut settings) => {
                settings.variants.clear();
                settings.resolve(default_name, document.folder());
                variants.push(Variant { name: Some(name.clone()), settings });
            }
            Err(variant_problems) => {
                for mut problem in variant_problems {
                    problem.message = format!("in variant `{name}`, {}", problem.message);
                    if let Some(path) = path_of_causing_edit(&problem.path, &edits) {
                        problem.path = path;
                    }
                    problems.push(problem);
                }
            }
        }
    }
    problems.extend(batches::check_variants(&variants));
    if problems.is_empty() { Ok(variants) } else { Err(document.report(&problems)) }
}

fn edited_settings(document: &Document, edits: &[Edit]) -> Result<Settings, Vec<Problem>> {
    document.with_edits(edits)?.validate_unreported(checks::check_without_variants)
}

/// Returns where the last edit that touches `problem_path` is written.
fn path_of_causing_edit(problem_path: &[String], edits: &[Edit]) -> Option<KeyPath> {
    for edit in edits.iter().rev() {
        if let Some(inner_path) = problem_path.strip_prefix(edit.path.as_slice()) {
            return Some([&edit.written_at, inner_path].concat());
        }
        if edit.path.starts_with(problem_path) {
            return Some(edit.written_at.clone());
        }
    }
    None
}
