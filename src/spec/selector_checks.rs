//! Checks each gate's `where` against the variants of its spec, so that no gate silently judges nothing.

use std::collections::BTreeSet;

use super::{gate::Gate, selector::Selector, settings::Settings, source::Source, variants::Variant};
use crate::{
    document::Problem,
    error::{Error, Result},
    metric::{Dimension, Metric, Tag},
    secrets,
    text::{closest_match, excerpt},
};

/// A fix lists at most this many of the values that would match.
const MAX_LISTED_VALUES: usize = 8;
/// A value is cut to this many characters in a message.
const MAX_SHOWN_CHARS: usize = 120;

pub(super) fn check(variants: &[Variant]) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (index, gate) in variants[0].settings.gates.iter().enumerate() {
        if let Some(selector) = &gate.selector {
            problems.extend(check_selector(selector, &format!("gates.{index}.where"), variants));
        }
        problems.extend(check_class(gate, &format!("gates.{index}.where.class"), &variants[0].settings));
    }
    if problems.is_empty() {
        problems.extend(check_each_search_has_a_gate(variants));
    }
    problems
}

/// Checks a gate's class as far as the spec alone can. Only the population shows which classes a file has.
fn check_class(gate: &Gate, path: &str, settings: &Settings) -> Option<Problem> {
    let class = gate.selector.as_ref()?.class.as_ref()?;
    let source = &settings.source;
    let names: Vec<&str> = source.classes().map(|(name, _)| name.as_str()).collect();
    let are_names_known = matches!(source, Source::Classes(_)) || source.is_generated();
    if are_names_known && !names.contains(&class.as_str()) {
        let fix = suggest(class, &names).unwrap_or_else(|| "use `source.kind: classes`, or remove this key".into());
        return Some(Problem::new(path, format!("there is no class `{}`", show(class)), fix));
    }
    let class_slos = source.class_slos();
    let has_no_limits = settings.slo.is_none() && !class_slos.contains_key(class);
    (has_no_limits && Metric::parse(&gate.metric)?.has_tag(Tag::NeedsSlo)).then(|| {
        let message = format!("`{}` needs an `slo`, and class `{}` has none", gate.metric, show(class));
        Problem::new(path, message, "give the class or the spec an `slo`, or gate `error_rate`")
    })
}

impl Settings {
    /// Refuses a gate whose `where` names a class that is not among the `measured` ones.
    pub fn require_gated_classes(&self, measured: &[&str]) -> Result<()> {
        for (index, gate) in self.gates.iter().enumerate() {
            let class = gate.selector.as_ref().and_then(|selector| selector.class.as_deref());
            let Some(class) = class.filter(|class| !measured.contains(class)) else { continue };
            let fix = match &self.source {
                Source::Classes(_) => "measure more requests, or raise the class's `weight`".into(),
                _ => {
                    suggest(class, measured).unwrap_or_else(|| "set `source.columns.class`, or remove this key".into())
                }
            };
            let cause = format!("gates.{index}.where.class: no measured request has the class `{}`", show(class));
            return Err(Error::input(cause).fix(fix));
        }
        Ok(())
    }

    /// Refuses limits in a replay's `classes` for a class that is not among those of its entries, which are `present`.
    pub fn require_replayed_classes(&self, present: &[&str]) -> Result<()> {
        let Source::Replay(replay) = &self.source else { return Ok(()) };
        let Some(class) = replay.classes.keys().find(|class| !present.contains(&class.as_str())) else { return Ok(()) };
        let fix = suggest(class, present).unwrap_or_else(|| "set `source.columns.class`, or remove this key".into());
        Err(Error::input(format!("source.classes: no row that is sent has the class `{}`", show(class))).fix(fix))
    }
}

fn check_selector(selector: &Selector, path: &str, variants: &[Variant]) -> Option<Problem> {
    let allowed: Vec<&Variant> =
        variants.iter().filter(|variant| selector.allows_variant(variant.name.as_deref())).collect();
    if let Some(name) = selector.variant.as_ref().filter(|_| allowed.is_empty()) {
        let names: Vec<&str> = variants.iter().filter_map(|variant| variant.name.as_deref()).collect();
        let fix = suggest(name, &names).unwrap_or_else(|| "add `variants`, or remove this key".into());
        return Some(Problem::new(path, format!("there is no variant `{}`", show(name)), fix).under("variant"));
    }

    let targets: Vec<_> = allowed.iter().map(|variant| variant.selectable_values()).collect();
    for (dimension, value) in selector.named_values() {
        let known: BTreeSet<&str> = targets.iter().flat_map(|target| target.of(dimension)).copied().collect();
        if !targets.iter().any(|target| target.has(dimension, value)) {
            return Some(unknown_value(selector, dimension, &Vec::from_iter(known), path));
        }
    }
    if !targets.iter().any(|target| target.has_values_of(selector)) {
        let fix = "name a `url` and a `model` of the same variant";
        return Some(Problem::new(path, "no variant has all of these, so no request can match", fix).at_key());
    }
    check_url_label(selector.value(Dimension::Url)?, &allowed, path)
}

fn unknown_value(selector: &Selector, dimension: Dimension, known: &[&str], path: &str) -> Problem {
    let key = dimension.name();
    let value = selector.value(dimension).unwrap_or_default();
    let mut message = format!("`{}` is not in `target.{key}`", show(value));
    if let Some(variant) = &selector.variant {
        message += &format!(" of variant `{variant}`");
    }
    let differs_only_in_secrets = known.iter().any(|other| show(other) == show(value));
    let fix = match suggest(value, known) {
        _ if differs_only_in_secrets => format!("write it exactly as in `target.{key}`, with the same query"),
        Some(fix) => fix,
        None => format!("name it in the `target.{key}` of a server, or remove this key"),
    };
    Problem::new(path, message, fix).under(key)
}

/// Refuses an address that the results, which hide its secrets, could confuse with one of another variant.
fn check_url_label(url: &str, variants: &[&Variant], path: &str) -> Option<Problem> {
    let mut own_labels = BTreeSet::new();
    let mut other_labels = BTreeSet::new();
    for endpoint in variants.iter().filter_map(|variant| variant.settings.target.endpoint()) {
        for (replica_url, label) in endpoint.urls().iter().zip(endpoint.replica_labels()) {
            let labels = if replica_url.trim() == url { &mut own_labels } else { &mut other_labels };
            labels.insert(label);
        }
    }
    let is_ambiguous = own_labels.len() > 1 || !own_labels.is_disjoint(&other_labels);
    let message = "several variants have addresses that differ from this one only in their secrets";
    is_ambiguous.then(|| Problem::new(path, message, "add `variant` to this `where`").under("url"))
}

/// Every load would pass in the search of a variant that no gate selects.
fn check_each_search_has_a_gate(variants: &[Variant]) -> Option<Problem> {
    let settings = &variants[0].settings;
    let search = settings.load.search.as_ref()?;
    let has_slo = settings.slo.is_some() || !settings.source.class_slos().is_empty();
    if has_slo && search.holds_steps_to_slo(&settings.gates) {
        return None;
    }
    let has_gate = |variant: &Variant| settings.gates.iter().any(|gate| gate.selects(&variant.selectable_values()));
    let name = variants.iter().find(|variant| !has_gate(variant))?.name.as_deref()?;
    let message = format!("no gate selects variant `{name}`, so its search cannot tell which loads pass");
    Some(Problem::new("gates", message, "add a gate for it, or one without `where`").at_key())
}

/// Returns the fix for a value that is not among the `known` ones, if there are any.
fn suggest(value: &str, known: &[&str]) -> Option<String> {
    if let Some(similar) = closest_match(value, known.iter().copied()) {
        return Some(format!("did you mean `{}`?", show(similar)));
    }
    let listed: Vec<String> = known.iter().take(MAX_LISTED_VALUES).map(|value| show(value)).collect();
    let ellipsis = if known.len() > listed.len() { ", …" } else { "" };
    (!known.is_empty()).then(|| format!("use one of {}{ellipsis}", listed.join(", ")))
}

fn show(value: &str) -> String {
    excerpt(&secrets::redact(value), MAX_SHOWN_CHARS)
}
