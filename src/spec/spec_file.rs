//! Loads a spec file, the flags that change it, or those flags alone into a checked `Spec`.

use std::{path::Path, sync::Arc};

use super::{
    checks, class_request, cost_gates,
    flags::{self, SpecFlags},
    gate::Gate,
    prompt::PromptKind,
    selector_checks,
    settings::Settings,
    slo,
    sweep::{self, Sweep},
    target::TargetSpec,
    unused_vars,
    variants::{self, Variant},
};
use crate::{
    document::{Document, Problem},
    error::Result,
    metric::Scalar,
};

/// A checked spec.
#[derive(Clone)]
pub struct Spec {
    /// There is one for each of the spec's variants, or else a single one without a name. With a sweep, they are those
    /// of its first point.
    pub(crate) variants: Vec<Variant>,
    pub(crate) sweep: Option<Arc<Sweep>>,
    /// Whether the spec has an `output_match` gate, or had one before its overrides.
    ///
    /// The gates before the overrides count, because a baseline is made by running the spec with its gates removed.
    pub(crate) compares_outputs: bool,
    /// The file's gates, if the overrides removed them all. A run of such a spec is a baseline for those gates.
    pub(crate) removed_gates: Vec<Gate>,
    /// Whether nobody chose `prompt`, which has the default of a run without a spec file.
    has_default_prompt: bool,
}

impl Spec {
    /// Reads a spec, applies `KEY=VALUE` overrides, and checks it. The error lists every problem found.
    pub fn load(path: &Path, overrides: &[String]) -> Result<Self> {
        Self::from_flags(Some(path), &SpecFlags { overrides: overrides.to_vec(), ..SpecFlags::default() })
    }

    /// Reads the spec at `path`, applies the flags, and checks it.
    ///
    /// Without a path, the flags must name a target. The defaults are then chat requests of 256 input and 128 output
    /// tokens, at a concurrency of 1, 4 and 16.
    ///
    /// ```
    /// let mut flags = inferlab::SpecFlags::default();
    /// flags.urls = vec!["http://127.0.0.1:8000".into()];
    /// flags.concurrency = vec![1, 8];
    /// let spec = inferlab::Spec::from_flags(None, &flags)?;
    /// # Ok::<(), inferlab::Error>(())
    /// ```
    pub fn from_flags(path: Option<&Path>, flags: &SpecFlags) -> Result<Self> {
        let Some(path) = path else { return Self::without_file(flags) };
        let mut document = Document::read(path, &flags.overrides)?;
        flags::apply(flags, &mut document)?;
        Self::from_document(document, &path.file_stem().unwrap_or_default().to_string_lossy())
    }

    fn without_file(flags: &SpecFlags) -> Result<Self> {
        let mut document = Document::parse(Path::new(""), String::new(), &flags.overrides, &|_| None)?;
        flags::require_target(flags, &document)?;
        flags::apply(flags, &mut document)?;
        flags::fill_defaults(&mut document);
        let has_default_prompt = !document.is_from_override("prompt");
        let name = flags::run_name(&document);
        Ok(Self { has_default_prompt, ..Self::from_document(document, &name)? })
    }

    /// Checks a parsed spec. `default_name` names the run if the spec does not.
    pub(crate) fn from_document(mut document: Document, default_name: &str) -> Result<Self> {
        let check = |document: &mut Document| check_variants(document, default_name);
        let sweep = sweep::expand(&mut document, check).map_err(|problems| document.report(&problems))?;
        let variants = match &sweep {
            Some(sweep) => sweep.points[0].variants.clone(),
            None => check(&mut document).map_err(|problems| document.report(&problems))?,
        };
        let compares_outputs = has_output_gate(&variants) || has_gate_before_overrides(&document, Scalar::OutputMatch);
        let has_gates = !variants[0].settings.gates.is_empty();
        let removed_gates = if has_gates { Vec::new() } else { gates_before_overrides(&document) };
        Ok(Self { variants, sweep: sweep.map(Arc::new), compares_outputs, removed_gates, has_default_prompt: false })
    }

    /// Returns the spec of each point of the sweep, in order. None of them has a sweep of its own.
    pub(crate) fn point_specs(&self) -> Vec<Self> {
        let points = self.sweep.iter().flat_map(|sweep| &sweep.points);
        let to_spec = |variants: &[Variant]| Self {
            variants: variants.to_vec(),
            sweep: None,
            compares_outputs: self.compares_outputs || has_output_gate(variants),
            removed_gates: self.removed_gates.clone(),
            has_default_prompt: false,
        };
        points.map(|point| to_spec(&point.variants)).collect()
    }

    /// Returns whether the embedded engine is to get chat messages only because that is the default.
    pub(crate) fn has_default_chat_on_engine(&self) -> bool {
        let settings = self.settings();
        self.has_default_prompt
            && matches!(settings.target, TargetSpec::Embedded(_))
            && settings.prompt == Some(PromptKind::ServerChat)
            && settings.source.parts().iter().all(|part| part.chat_only_key().is_none())
    }

    /// Returns whether inferlab starts the server of any variant.
    pub(crate) fn launches_servers(&self) -> bool {
        self.variants.iter().any(|variant| variant.settings.target.launch().is_some())
    }

    /// Returns whether a launched server must be stopped for another variant to run.
    pub(crate) fn has_rival_launches(&self) -> bool {
        let all_settings = || self.variants.iter().map(|variant| &variant.settings);
        let mut commands = all_settings().filter_map(|settings| settings.launch_command(None));
        let Some(first) = commands.next() else { return false };
        let has_engine = all_settings().any(|settings| matches!(settings.target, TargetSpec::Embedded(_)));
        has_engine || commands.any(|command| command != first)
    }

    /// Returns the same spec with `prompt: flat`.
    pub(crate) fn with_flat_prompts(&self) -> Self {
        let mut spec = self.clone();
        for variant in &mut spec.variants {
            variant.settings.prompt = Some(PromptKind::Flat);
        }
        spec
    }

    /// Returns the settings of the first variant. The others differ only in the sections that a variant may set.
    pub(crate) fn settings(&self) -> &Settings {
        &self.variants[0].settings
    }
}

/// Checks a document that has no sweep, and returns its variants.
fn check_variants(document: &mut Document, default_name: &str) -> Result<Vec<Variant>, Vec<Problem>> {
    let mut settings: Settings = document.validate_unreported(checks::check_spec).map_err(|problems| {
        Vec::from_iter(problems.into_iter().map(slo::explain_peer_key).map(class_request::explain_shared_key))
    })?;
    let shared_vars = settings.vars.clone();
    let mut variants = if settings.variants.is_empty() {
        settings.resolve(default_name, document.folder());
        vec![Variant { name: None, settings }]
    } else {
        variants::resolve(document, &settings, default_name)?
    };
    let mut problems = selector_checks::check(&variants);
    problems.extend(cost_gates::check(&variants));
    problems.extend(unused_vars::check(&shared_vars, &variants));
    unused_vars::remove(&mut variants);
    if problems.is_empty() { Ok(variants) } else { Err(problems) }
}

fn has_output_gate(variants: &[Variant]) -> bool {
    variants[0].settings.gates.iter().any(|gate| gate.is_on_metric(Scalar::OutputMatch))
}

fn has_gate_before_overrides(document: &Document, metric: Scalar) -> bool {
    let gates = document.value_before_overrides("gates").as_array();
    gates.is_some_and(|gates| gates.iter().any(|gate| gate["metric"] == metric.name()))
}

/// Returns the file's own gates, or none if they are not well formed. Nothing has checked them, as they do not apply.
fn gates_before_overrides(document: &Document) -> Vec<Gate> {
    serde_json::from_value(document.value_before_overrides("gates").clone()).unwrap_or_default()
}
