//! Checks and describes a run whose entries name their own models, as those of a log may.

use std::collections::BTreeMap;

use crate::{
    error::{Error, Result},
    progress::Progress,
    secrets,
    spec::{CachePolicy, ModelChoice, Settings, Source, TargetSpec, Variant, WeightedModel},
    text::{escape_for_terminal, excerpt},
    workload::Entry,
};

/// A message shows at most this many characters of a list of models.
const MAX_LIST_CHARACTERS: usize = 200;

/// Refuses a spec that cannot send each entry to its own model, or whose gates name a model that no entry asks for.
pub(super) fn check(variants: &[Variant], entries: &[Entry], progress: &dyn Progress) -> Result<()> {
    let named_count = entries.iter().filter(|entry| entry.details.model.is_some()).count();
    if named_count > 0 {
        for variant in variants {
            check_settings(&variant.settings).map_err(|error| variant.add_name_to_error(error))?;
        }
        let names_model = |variant: &Variant| variant.settings.target.endpoint().is_some_and(|to| to.model.is_some());
        // The spec itself shows the model of a class.
        let is_from_file = variants[0].settings.source.classes().next().is_none();
        if is_from_file && variants.iter().any(names_model) {
            progress.warning(&format!(
                "{named_count} of {} entries name their own model, and ask for it in place of `target.model`",
                entries.len()
            ));
        }
    }
    if variants[0].settings.source.may_name_models() { check_gates(variants, entries) } else { Ok(()) }
}

fn check_settings(settings: &Settings) -> Result<()> {
    let refuse = |obstacle: &str, fix: &str| {
        Err(Error::input(format!("the entries name their own models, and {obstacle}"))
            .fix(format!("{fix}, or remove `model` from the source's `columns` or classes")))
    };
    let (TargetSpec::Openai(endpoint) | TargetSpec::Anthropic(endpoint)) = &settings.target else {
        return refuse(&format!("a target of `kind: {}` has only one", settings.target.kind()), "use `kind: openai`");
    };
    if let Some(ModelChoice::Mix(_)) = endpoint.model {
        return refuse("`target.model` is a mix", "remove the mix");
    }
    // Each class has a primer of its own, and a file has one for all its rows.
    if settings.cache == Some(CachePolicy::Primed) && matches!(settings.source, Source::Replay(_)) {
        return refuse("`cache: primed` would prime only one", "use `cache: cold`");
    }
    Ok(())
}

/// Checks the models that the gates select, which could not be known before the source's file was read.
fn check_gates(variants: &[Variant], entries: &[Entry]) -> Result<()> {
    for (index, gate) in variants[0].settings.gates.iter().enumerate() {
        let Some(selector) = &gate.selector else { continue };
        let Some(wanted) = selector.model.as_deref() else { continue };

        let mut known: Vec<String> = Vec::new();
        for variant in variants.iter().filter(|variant| selector.allows_variant(variant.name.as_deref())) {
            let target = with_entry_models(&variant.settings.target, entries);
            known.extend(target.endpoint().into_iter().flat_map(|endpoint| endpoint.model_names()).map(String::from));
        }
        if !known.iter().any(|name| name == wanted) {
            let fix = match known.is_empty() {
                true => "name it in `target.model`, or remove this key".into(),
                false => format!("use one of {}", excerpt(&secrets::redact(&known.join(", ")), MAX_LIST_CHARACTERS)),
            };
            let cause = format!("gates.{index}.where.model: no request asks for `{wanted}`");
            return Err(Error::input(escape_for_terminal(&cause)).fix(escape_for_terminal(&fix)));
        }
    }
    Ok(())
}

/// Returns the target as the results describe it: with the models that the entries ask for, weighted by their numbers.
pub(super) fn with_entry_models(target: &TargetSpec, entries: &[Entry]) -> TargetSpec {
    let mut described = target.clone();
    let has_named_model = entries.iter().any(|entry| entry.details.model.is_some());
    let Some(endpoint) = described.http_endpoint_mut().filter(|_| has_named_model) else { return described };

    let default_name = endpoint.model.as_ref().map(ModelChoice::first_name);
    let mut counts: BTreeMap<&str, u32> = BTreeMap::new();
    for name in entries.iter().filter_map(|entry| entry.details.model.as_deref().or(default_name)) {
        *counts.entry(name).or_default() += 1;
    }
    let models: Vec<WeightedModel> =
        counts.into_iter().map(|(name, count)| WeightedModel { name: name.into(), weight: count.into() }).collect();
    endpoint.model = Some(match &models[..] {
        [only] => ModelChoice::One(only.name.clone()),
        _ => ModelChoice::Mix(models),
    });
    described
}
