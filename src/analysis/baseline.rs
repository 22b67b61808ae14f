//! An earlier run to compare with, and the checks of whether it did the same work. It is stored as `baseline.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    format::{CaseLoad, CaseSummary, Environment, FORMAT, PopulationSummary, Summary, TargetSummary, Verdict},
    stats::{CaseStats, Curves, OutputSample},
    validity::cache_contamination::CaseOnTarget,
};
use crate::{
    case_key::Point,
    text::{excerpt, serialized_name},
};

/// The fix for a baseline that did other work.
const REMAKE: &str = "make it again with this spec";
/// A warning shows at most this many characters of a run's models, of which a mix may have hundreds.
const MAX_SHOWN_MODEL_CHARS: usize = 200;
/// A warning names at most this many of the runs that a baseline leaves out.
const MAX_NAMED_RUNS: usize = 3;

/// What a run keeps of its baseline, so that its folder stands alone. Of several runs, this is the latest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "inferlab baseline")]
pub(crate) struct Baseline {
    /// The version of the results folder's format.
    pub format: u32,
    /// The folder that it was read from.
    pub folder: String,
    /// Its summary.
    pub summary: Summary,
    /// For each case, from a series to the shares and values of its percentile curve.
    pub curves: Vec<Curves>,
    /// For each case, the repeat, the entry and the start of the output's digest of each successful request, in order.
    pub(super) outputs: Vec<Vec<OutputSample>>,
    /// The other runs of a baseline of several, from the oldest. Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_runs: Vec<EarlierRun>,
    /// Each run that was found and is not used, with the reason. Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed_over: Vec<String>,
    /// This stands for a point of a sweep that the baseline lacks, or that failed there.
    #[serde(skip)]
    pub(super) lacks_point: bool,
}

/// A run of the baseline before its latest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct EarlierRun {
    /// The folder that it was read from.
    folder: String,
    /// Its summary, without its conclusions and breakdowns.
    summary: Summary,
}

impl Baseline {
    /// Builds a baseline from a run's summary and the statistics of each of its cases.
    pub fn new<'a>(folder: String, summary: Summary, stats: impl IntoIterator<Item = &'a CaseStats>) -> Self {
        let stats = Vec::from_iter(stats);
        Self {
            format: FORMAT,
            folder,
            summary,
            curves: stats.iter().map(|stats| stats.curves()).collect(),
            outputs: stats.iter().map(|stats| stats.outputs.sorted()).collect(),
            earlier_runs: Vec::new(),
            passed_over: Vec::new(),
            lacks_point: false,
        }
    }

    /// Adds a run that is older than all so far. The error says why it does not belong with the latest.
    pub fn add_earlier_run(&mut self, earlier: Self) -> Result<(), String> {
        if earlier.incompatibility(&self.summary).is_some() {
            return Err("it did other work than the latest run".into());
        }
        let Self { folder, mut summary, .. } = earlier;
        if summary.slo != self.summary.slo || summary.class_slos != self.summary.class_slos {
            return Err("it has another `slo` than the latest run".into());
        }
        if models_of(&summary) != models_of(&self.summary) {
            return Err("it has another model than the latest run".into());
        }
        summary.gates.clear();
        summary.comparisons.clear();
        summary.cases.iter_mut().for_each(|case| case.breakdowns.clear());
        self.earlier_runs.insert(0, EarlierRun { folder, summary });
        Ok(())
    }

    /// Returns the folder of each run, from the oldest.
    pub fn folders(&self) -> Vec<String> {
        self.earlier_runs.iter().map(|run| &run.folder).chain([&self.folder]).cloned().collect()
    }

    /// Returns the case that `case` is compared with in each earlier run, from the oldest.
    pub(super) fn earlier_counterparts(&self, case: &CaseSummary) -> Vec<CaseOnTarget<'_>> {
        let summaries = self.earlier_runs.iter().map(|run| &run.summary);
        summaries.filter_map(|summary| Some(CaseOnTarget::new(summary, counterpart_in(summary, case)?))).collect()
    }

    /// Returns the baseline of one point of a sweep, as if that point had been a run of its own.
    pub fn at_point(&self, point: &Point) -> Self {
        let has_failed = self.summary.points.iter().any(|old| old.point == *point && old.error.is_some());
        let cases = self.summary.cases.iter().enumerate();
        let indices: Vec<usize> =
            cases.filter(|(_, case)| case.point.as_ref() == Some(point)).map(|(index, _)| index).collect();
        let earlier_at_point =
            |run: &EarlierRun| EarlierRun { folder: run.folder.clone(), summary: run.summary.at_point(point) };
        Self {
            format: self.format,
            folder: self.folder.clone(),
            summary: self.summary.at_point(point),
            curves: indices.iter().filter_map(|&index| self.curves.get(index).cloned()).collect(),
            outputs: indices.iter().filter_map(|&index| self.outputs.get(index).cloned()).collect(),
            earlier_runs: self.earlier_runs.iter().map(earlier_at_point).collect(),
            passed_over: self.passed_over.clone(),
            lacks_point: indices.is_empty() || has_failed,
        }
    }

    /// Returns the index of the baseline's case that `case` is compared with.
    pub(super) fn counterpart(&self, case: &CaseSummary) -> Option<usize> {
        counterpart_in(&self.summary, case)
    }

    /// Returns why the new run cannot be compared with the baseline, or `None` if it can.
    pub fn incompatibility(&self, new: &Summary) -> Option<String> {
        let old = &self.summary;
        if self.lacks_point {
            return Some(format!("the baseline did not measure this point; {REMAKE}"));
        }
        if !new.points.is_empty() {
            let mut measured = new.points.iter().filter(|point| point.population.is_some()).map(|point| &point.point);
            return measured.find_map(|point| self.at_point(point).incompatibility(&new.at_point(point)));
        }
        if !old.points.is_empty() {
            return Some(format!("the baseline is a sweep, and this run is not; {REMAKE}"));
        }
        if old.verdict == Verdict::Interrupted {
            return Some(format!("the baseline was interrupted; {REMAKE}"));
        }
        if old.is_partial() {
            return Some("the baseline is a single shard; merge it with the others first".into());
        }
        let old_names = case_names(old);
        let new_names = case_names(new);
        if old_names != new_names {
            return Some(format!("the baseline has other cases, {old_names} and not {new_names}; {REMAKE}"));
        }
        if let Some(reason) = new.cases.iter().find_map(|case| self.case_incompatibility(case)) {
            return Some(reason);
        }
        if old.cache.policy != new.cache.policy {
            return Some(format!("the baseline ran with `cache: {}`; {REMAKE}", serialized_name(old.cache.policy)));
        }
        population_incompatibility(&old.population, &new.population)
    }

    fn case_incompatibility(&self, case: &CaseSummary) -> Option<String> {
        let Some(index) = self.counterpart(case) else {
            return Some(format!("the baseline has no case {}; {REMAKE}", case.key()));
        };
        let old = &self.summary.cases[index];
        if old.pooled.requests.ok == 0 {
            return Some(format!("no request of the baseline succeeded in {}; {REMAKE}", case.key()));
        }
        if old.load.counts_sessions != case.load.counts_sessions {
            return Some(format!(
                "the baseline's load counts {}, and not {}; {REMAKE}",
                old.load.unit(),
                case.load.unit()
            ));
        }
        let key = first_differing_key(old.load, case.load)?;
        // A load of sessions stores their number as `requests`.
        let key = if key == "requests" { case.load.unit() } else { &key };
        Some(format!("the baseline has another load in {}: its `{key}` differs; {REMAKE}", case.name))
    }

    /// Returns the differences that do not prevent a comparison, because they may be just what is being tested.
    pub(super) fn warnings(&self, new: &Summary) -> Vec<String> {
        let old = &self.summary;
        let mut warnings = Vec::new();
        if self.lacks_point {
            return warnings;
        }
        warnings.extend(self.passed_over_warning());
        let mut warn_if_changed = |what: &str, describe: fn(&Summary) -> String| {
            let before = describe(old);
            let after = describe(new);
            // A baseline of several runs has measured the noise between the machines that they ran on.
            if before != after && !self.earlier_runs.iter().any(|run| describe(&run.summary) == after) {
                let [before, after] = [before, after].map(|text| excerpt(&text, MAX_SHOWN_MODEL_CHARS));
                warnings.push(format!("the baseline {what} ({before}, against {after}); make sure that this is meant"));
            }
        };
        warn_if_changed("ran on a different machine", |run| describe_machine(&run.environment));
        warn_if_changed("ran on a different device", |run| run.target.device.as_deref().unwrap_or("none").into());
        warn_if_changed("ran with a different tuning", |run| {
            let tuning = run.target.loaded.as_ref().and_then(|engine| engine.tuning.as_deref());
            tuning.unwrap_or("default").into()
        });
        warn_if_changed("had a different model", |run| run.target.model.as_deref().unwrap_or("none").into());

        let has_other_cost = |case: &CaseSummary| {
            let before = self.counterpart(case).and_then(|index| old.cost_of(&old.cases[index]));
            before.zip(new.cost_of(case)).is_some_and(|(before, after)| before != after)
        };
        if new.cases.iter().any(has_other_cost) {
            warnings.push(
                "the baseline had another `cost`, and keeps it in the comparison; make sure that this is meant".into(),
            );
        }

        let failed: u64 = old.cases.iter().map(|case| case.pooled.requests.failed).sum();
        if failed > 0 {
            warnings.push(format!("{failed} of the baseline's requests failed, which lowers its rates"));
        }
        warnings.extend(self.changed_target_settings(new));
        warnings.extend(self.changed_request_settings(new));
        warnings
    }

    pub fn passed_over_warning(&self) -> Option<String> {
        let named = self.passed_over.iter().take(MAX_NAMED_RUNS).map(String::as_str).collect::<Vec<_>>().join("; ");
        match self.passed_over.len() {
            0 => None,
            1..=MAX_NAMED_RUNS => Some(format!("the baseline leaves out {named}")),
            count => Some(format!("the baseline leaves out {named}; and {} more", count - MAX_NAMED_RUNS)),
        }
    }

    /// Returns a warning that lists how each variant's requests were sent differently.
    fn changed_target_settings(&self, new: &Summary) -> Option<String> {
        let mut changes = Vec::new();
        for case in &new.cases {
            let Some(index) = self.counterpart(case) else { continue };
            for change in target_changes(self.summary.target_of(&self.summary.cases[index]), new.target_of(case)) {
                if !changes.contains(&change) {
                    changes.push(change);
                }
            }
        }
        (!changes.is_empty())
            .then(|| format!("the baseline had another target ({}); make sure that this is meant", changes.join("; ")))
    }

    /// Returns a warning that lists the changed keys of `request`. Results of release 0.1.0 do not have those keys.
    fn changed_request_settings(&self, new: &Summary) -> Option<String> {
        let show = |value: Option<&Value>| value.map_or("unset".into(), |value| excerpt(&value.to_string(), 60));
        let mut changes = Vec::new();
        for case in &new.cases {
            let Some(index) = self.counterpart(case) else { continue };
            let before = self.summary.target_of(&self.summary.cases[index]).request.as_ref()?;
            let after = new.target_of(case).request.as_ref()?;
            for key in before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key)) {
                let change = format!("`request.{key}` was {}, and is {}", show(before.get(key)), show(after.get(key)));
                if !changes.contains(&change) {
                    changes.push(change);
                }
            }
        }
        (!changes.is_empty())
            .then(|| format!("the baseline had other settings ({}); make sure that this is meant", changes.join("; ")))
    }
}

fn counterpart_in(summary: &Summary, case: &CaseSummary) -> Option<usize> {
    summary.cases.iter().position(|old| case.key().matches_baseline(old.key()))
}

fn models_of(summary: &Summary) -> Vec<Option<&str>> {
    summary.cases.iter().map(|case| summary.target_of(case).model.as_deref()).collect()
}

/// Describes each difference between two servers' APIs, replicas, routing and mixes.
fn target_changes(old: &TargetSummary, new: &TargetSummary) -> Vec<String> {
    // The warning about the device covers a change between a server and the embedded engine.
    if old.url.is_none() || new.url.is_none() {
        return Vec::new();
    }
    let mut changes = Vec::new();
    let mut note_if_changed = |what: &str, describe: fn(&TargetSummary) -> String| {
        let before = describe(old);
        let after = describe(new);
        if before != after {
            changes.push(format!("{what} was {before}, and is {after}"));
        }
    };
    note_if_changed("`target.kind`", |target| target.kind.clone());
    note_if_changed("`target.api`", |target| target.api.map_or("unset".into(), serialized_name));
    note_if_changed("`target.launch`", |target| {
        target.launch.as_ref().map_or("unset".into(), |launch| format!("`{}`", launch.command))
    });
    note_if_changed("the number of replicas", |target| target.urls().len().to_string());
    if old.routing.is_some() && new.routing.is_some() {
        note_if_changed("`target.routing`", |target| target.routing.map(serialized_name).unwrap_or_default());
    }
    changes.extend(mix_change(old, new));
    changes
}

/// Describes the first model whose share of the requests differs, if either target has a mix.
fn mix_change(old: &TargetSummary, new: &TargetSummary) -> Option<String> {
    let percent_in = |target: &TargetSummary, name: &str| {
        let share = match target.model_shares().find(|(other, _)| *other == name) {
            Some((_, share)) => share,
            None => f64::from(target.mix.is_empty() && target.model.as_deref() == Some(name)),
        };
        // Rounding makes weights that were only scaled compare as equal.
        (share * 1e6).round() / 1e4
    };
    old.mix.iter().chain(&new.mix).find_map(|model| {
        let before = percent_in(old, &model.name);
        let after = percent_in(new, &model.name);
        (before != after).then(|| format!("the share of `{}` in the mix was {before}%, and is {after}%", model.name))
    })
}

/// Returns the names of a run's cases as a list, with each name once however many variants it has.
fn case_names(summary: &Summary) -> String {
    let mut names: Vec<&str> = Vec::new();
    for case in &summary.cases {
        if !names.contains(&case.name.as_str()) {
            names.push(&case.name);
        }
    }
    names.join(", ")
}

fn describe_machine(environment: &Environment) -> String {
    let Environment { os, arch, cpu, cores, .. } = environment;
    format!("{cores} cores of {}, {os} on {arch}", cpu.as_deref().unwrap_or("an unnamed processor"))
}

/// Returns the first key in which two loads differ. The number of repeats may differ, because more only add to a run.
fn first_differing_key(old: CaseLoad, new: CaseLoad) -> Option<String> {
    let old = json!(CaseLoad { repeats: new.repeats, repeat_range: new.repeat_range, ..old });
    let new = json!(new);
    let (key, _) = new.as_object()?.iter().find(|(key, value)| old[*key] != **value)?;
    Some(key.clone())
}

fn population_incompatibility(old: &PopulationSummary, new: &PopulationSummary) -> Option<String> {
    for (number, (old_slice, new_slice)) in old.slices.iter().zip(&new.slices).enumerate() {
        if old_slice.sha256 != new_slice.sha256 {
            return Some(format!(
                "the baseline sent other requests: the digest of its slice {number} is {:.12}…, not {:.12}…; use the same source, seed and tokenizer",
                old_slice.sha256, new_slice.sha256
            ));
        }
    }
    // The images' digest covers all repeats, so it can be compared only if both runs have as many entries.
    let has_other_images = if old.entries == new.entries {
        old.images_sha256 != new.images_sha256
    } else {
        old.images_sha256.is_some() != new.images_sha256.is_some()
    };
    has_other_images.then(|| format!("the baseline sent other images; {REMAKE}"))
}
