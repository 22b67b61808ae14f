//! Resolves the spec's `variants`, which run the same population against several targets or settings.

use super::{checks, selector::SelectableValues, settings::Settings, variant_edits::edits_of};
use crate::{
    document::{Document, Edit, KeyPath, Problem},
    error::{Error, Result},
    metric::Dimension,
};

/// One variant of a spec. A spec without variants has a single one, without a name.
#[derive(Clone, Debug)]
pub(crate) struct Variant {
    pub name: Option<String>,
    /// The whole spec, with this variant's edits made.
    pub settings: Settings,
}

impl Variant {
    /// Returns what a gate's `where` can name of this variant, as the spec has it.
    pub fn selectable_values(&self) -> SelectableValues<'_> {
        let by_dimension = self.settings.target.endpoint().map(|endpoint| {
            let urls = endpoint.urls().iter().map(|url| url.trim()).collect();
            [(Dimension::Url, urls), (Dimension::Model, endpoint.model_names())].into()
        });
        SelectableValues {
            variant: self.name.as_deref(),
            by_dimension: by_dimension.unwrap_or_default(),
            open_dimensions: Vec::from_iter(self.settings.source.may_name_models().then_some(Dimension::Model)),
        }
    }

    /// Adds the variant's name to `error`.
    pub fn add_name_to_error(&self, error: Error) -> Error {
        match &self.name {
            Some(name) => error.at(format!("variant `{name}`")),
            None => error,
        }
    }
}

/// Checks each variant of `base` as a spec of its own. Each problem points at the edit that caused it.
pub(super) fn resolve(document: &Document, base: &Settings, default_name: &str) -> Result<Vec<Variant>, Vec<Problem>> {
    let mut variants = Vec::new();
    let mut problems = Vec::new();
    for (name, body) in &base.variants {
        let edits = edits_of(name, body);
        match edited_settings(document, name, &edits) {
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
    problems.extend(check_same_batches(&variants));
    if problems.is_empty() { Ok(variants) } else { Err(problems) }
}

fn edited_settings(document: &Document, name: &str, edits: &[Edit]) -> Result<Settings, Vec<Problem>> {
    document.with_edits(edits)?.validate_unreported(|edited| checks::check_without_variants(edited, Some(name)))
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

/// Refuses variants that would need other entries than the first one, since all get the same population.
fn check_same_batches(variants: &[Variant]) -> Vec<Problem> {
    let Some((first, others)) = variants.split_first() else { return Vec::new() };
    let mut problems = Vec::new();
    for variant in others.iter().filter(|variant| variant.settings.batch_shape() != first.settings.batch_shape()) {
        let name = variant.name.clone().unwrap_or_default();
        let message = format!(
            "the `api` or the `batch_size` of variant `{name}` needs other requests than the first variant's, but all get the same population"
        );
        let fix = "run the spec once for each, as with `--set request.batch_size=32`";
        problems.push(Problem::at_path(vec!["variants".into(), name], message, fix).at_key());
    }
    problems
}
