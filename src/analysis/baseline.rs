//! An earlier run to compare with, and whether it can be. A results folder keeps it as `baseline.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    CaseLoad, CaseStats, CaseSummary, Curves, Environment, FORMAT, Summary, Verdict, case_stats::OutputSample,
};
use crate::text::{excerpt, name_of};

/// What a run keeps of its baseline, so that its folder stands alone.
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
}

impl Baseline {
    pub fn new(folder: String, summary: Summary, accounts: &[CaseStats]) -> Self {
        Self {
            format: FORMAT,
            folder,
            summary,
            curves: accounts.iter().map(CaseStats::curves).collect(),
            outputs: accounts.iter().map(CaseStats::outputs).collect(),
        }
    }

    /// The index of its case that is like `case`. Where only one of the runs has variants, it is its first of that name.
    pub(super) fn counterpart(&self, case: &CaseSummary) -> Option<usize> {
        self.summary.cases.iter().position(|old| {
            old.name == case.name && (old.variant == case.variant || old.variant.is_none() || case.variant.is_none())
        })
    }

    /// Why the two runs did not do the same work, if they did not.
    pub fn obstacle(&self, new: &Summary) -> Option<String> {
        let old = &self.summary;
        let names = |summary: &Summary| {
            let mut names: Vec<&str> = summary.cases.iter().map(|case| case.name.as_str()).collect();
            names.dedup();
            names.join(", ")
        };
        let again = "make it again with this spec";
        if old.verdict == Verdict::Interrupted {
            return Some(format!("the baseline was interrupted; {again}"));
        }
        if old.is_partial() {
            return Some("the baseline is a single shard; merge it with the others first".into());
        }
        if names(old) != names(new) {
            return Some(format!("the baseline has other cases, {} and not {}; {again}", names(old), names(new)));
        }
        for case in &new.cases {
            let Some(index) = self.counterpart(case) else {
                return Some(format!("the baseline has no case {}; {again}", case.label()));
            };
            if old.cases[index].pooled.requests.ok == 0 {
                return Some(format!("no request of the baseline succeeded in {}; {again}", case.label()));
            }
            if let Some(key) = other_load(old.cases[index].load, case.load) {
                return Some(format!("the baseline has another load in {}: its `{key}` differs; {again}", case.name));
            }
        }
        if old.cache.policy != new.cache.policy {
            return Some(format!("the baseline ran with `cache: {}`; {again}", name_of(old.cache.policy)));
        }
        let (before, after) = (&old.population, &new.population);
        let mut slices = before.slices.iter().zip(&after.slices).enumerate();
        if let Some((number, (before, after))) = slices.find(|(_, (before, after))| before.sha256 != after.sha256) {
            return Some(format!(
                "the baseline sent other requests: the digest of its slice {number} is {:.12}…, not {:.12}…; use the same source, seed and tokenizer",
                before.sha256, after.sha256
            ));
        }
        // The images' digest covers all repeats.
        let has_other_images = match before.entries == after.entries {
            true => before.images_sha256 != after.images_sha256,
            false => before.images_sha256.is_some() != after.images_sha256.is_some(),
        };
        has_other_images.then(|| format!("the baseline sent other images; {again}"))
    }

    /// What else differs, and may be just what is being tested.
    pub(super) fn warnings(&self, new: &Summary) -> Vec<String> {
        let machine = |Environment { os, arch, cpu, cores, .. }: &Environment| {
            format!("{cores} cores of {}, {os} on {arch}", cpu.as_deref().unwrap_or("an unnamed processor"))
        };
        let shown = |value: &Option<String>| value.clone().unwrap_or_else(|| "none".into());
        let facts = [
            ("ran on a different machine", [&self.summary, new].map(|run| machine(&run.environment))),
            ("ran on a different device", [&self.summary, new].map(|run| shown(&run.target.device))),
            ("had a different model", [&self.summary, new].map(|run| shown(&run.target.model))),
        ];
        let differing = facts.into_iter().filter(|(_, [old, new])| old != new);
        let failed: u64 = self.summary.cases.iter().map(|case| case.pooled.requests.failed).sum();
        let failures =
            (failed > 0).then(|| format!("{failed} of the baseline's requests failed, which lowers its rates"));
        differing
            .map(|(what, [old, new])| {
                format!("the baseline {what} ({old}, against {new}); make sure that this is meant")
            })
            .chain(failures)
            .chain(self.other_request_settings(new))
            .collect()
    }

    fn other_request_settings(&self, new: &Summary) -> Option<String> {
        let mut changes = Vec::new();
        for case in &new.cases {
            let Some(index) = self.counterpart(case) else { continue };
            let before = self.summary.variant_of(&self.summary.cases[index]).0.request.as_ref()?;
            let after = new.variant_of(case).0.request.as_ref()?;
            let shown = |value: Option<&Value>| value.map_or("unset".into(), |value| excerpt(&value.to_string(), 60));
            for key in before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key)) {
                let change =
                    format!("`request.{key}` was {}, and is {}", shown(before.get(key)), shown(after.get(key)));
                if !changes.contains(&change) {
                    changes.push(change);
                }
            }
        }
        (!changes.is_empty())
            .then(|| format!("the baseline had other settings ({}); make sure that this is meant", changes.join("; ")))
    }
}

/// The first key that differs. More repeats only add to a run.
fn other_load(old: CaseLoad, new: CaseLoad) -> Option<String> {
    let [old, new] = [CaseLoad { repeats: new.repeats, ..old }, new].map(|load| serde_json::json!(load));
    new.as_object()?.iter().find(|(key, value)| old[*key] != **value).map(|(key, _)| key.clone())
}
