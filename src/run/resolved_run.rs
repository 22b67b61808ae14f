//! A spec with every default and every answer from its targets applied. It never changes once `resolve` has built it.

use serde_json::json;

use super::{cache_plan::CachePlan, describe::case_load, options::RunOptions, shard::Shard, workload::Workload};
use crate::{
    analysis::{Baseline, CaseLoad, Environment, FORMAT, Manifest, TargetSummary},
    digest,
    random::RandomStream,
    secrets,
    spec::{self, Gate, Pace, Selector, Settings, Variant},
    workload::Round,
};

pub(super) struct ResolvedRun {
    pub workload: Workload,
    /// A spec without `variants` has one, which has no name.
    pub variants: Vec<ResolvedVariant>,
}

pub(super) struct ResolvedVariant {
    /// The variant as the results folder saves it, with its model, dialect, tokenizer and digests filled in.
    pub variant: Variant,
    /// The description of the target as it was at start-up.
    pub target: TargetSummary,
    pub cache: CachePlan,
}

impl ResolvedRun {
    /// Returns the settings that all variants share, such as the load, the seed and the gates.
    pub fn settings(&self) -> &Settings {
        &self.variants[0].variant.settings
    }

    /// Returns a spec that repeats this run.
    pub fn to_yaml(&self) -> String {
        let variants: Vec<Variant> = self.variants.iter().map(|resolved| resolved.variant.clone()).collect();
        spec::saved_yaml(&variants)
    }

    /// Returns what a variant is sent for the spec's load at `load_index`. A search chooses its own `pace`.
    pub fn case_load(&self, load_index: usize, variant: usize, pace: Pace) -> CaseLoad {
        let settings = self.settings();
        let request = &self.variants[variant].variant.settings.request;
        let case = &settings.load.cases()[load_index];
        let planned = case_load(case, &settings.load, request, &self.workload.population);
        let available = self.round(load_index, 0).measured.len();
        let requests_for_streams = settings.load.requests_for_streams(pace).map(|count| count.min(available) as u64);
        CaseLoad { pace, requests: requests_for_streams.or(planned.requests), ..planned }
    }

    /// Returns the lines of the population for one repeat of the spec's load at `load_index`.
    pub fn round(&self, load_index: usize, repeat: u32) -> &Round {
        let rounds = &self.workload.population.rounds;
        let rounds_per_repeat = rounds.len() / self.settings().load.max_repeats() as usize;
        &rounds[repeat as usize * rounds_per_repeat + load_index]
    }

    /// Derives the salt of a variant's prompts. Variants on one server get different salts, as they share its cache.
    /// Variants on different servers get the same salt, so that their outputs can be compared.
    pub fn variant_salt(&self, index: usize, run_salt: u64) -> u64 {
        let target = &self.variants[index].target;
        let earlier_on_same_server = self.variants[..index].iter().filter(|other| other.target.is_same_server(target));
        RandomStream::new(run_salt, "variant", &[earlier_on_same_server.count() as u64]).next_u64()
    }

    /// Returns the parts of the manifest that are known before the first request.
    pub fn initial_manifest(
        &self,
        environment: Environment,
        options: &RunOptions,
        baseline: Option<&Baseline>,
        removed_gates: &[Gate],
    ) -> Manifest {
        let settings = self.settings();
        Manifest {
            format: FORMAT,
            name: settings.name().into(),
            tags: options.tags.redacted(),
            records: None,
            population: self.workload.summary(),
            settings_sha256: self.settings_sha256(),
            variants: Vec::new(),
            environment,
            shard: options.shard.as_ref().map(Shard::summary),
            cases: Vec::new(),
            search: settings.load.search.clone(),
            slo: settings.slo,
            class_slos: settings.source.class_slos(),
            gates: self.stored_gates(),
            allow_inconclusive: settings.allow_inconclusive,
            has_baseline: baseline.is_some(),
            as_baseline: options.as_baseline,
            removed_gates: removed_gates.iter().map(|gate| self.stored_gate(gate)).collect(),
        }
    }

    /// Returns the gates as results store them: each `where` has its values as the records do, without their secrets.
    pub fn stored_gates(&self) -> Vec<Gate> {
        self.settings().gates.iter().map(|gate| self.stored_gate(gate)).collect()
    }

    fn stored_gate(&self, gate: &Gate) -> Gate {
        let stored_selector = |selector: &Selector| Selector {
            url: selector.url.as_deref().map(|url| self.replica_label(selector, url)),
            model: selector.model.as_deref().map(secrets::redact),
            ..selector.clone()
        };
        Gate { selector: gate.selector.as_ref().map(stored_selector), ..gate.clone() }
    }

    fn replica_label(&self, selector: &Selector, url: &str) -> String {
        let mut allowed =
            self.variants.iter().filter(|resolved| selector.allows_variant(resolved.variant.name.as_deref()));
        let label = allowed.find_map(|resolved| {
            let position = resolved.variant.settings.target.endpoint()?.position_of(url)?;
            resolved.target.urls().get(position).copied()
        });
        label.map_or_else(|| secrets::redact(url), String::from)
    }

    /// Returns a digest of the settings that decide how the entries are sent, on which all shards must agree.
    fn settings_sha256(&self) -> String {
        let specs = self.variants.iter().map(|resolved| &resolved.variant.settings);
        let per_variant: Vec<_> = specs.map(|spec| json!([spec.request, spec.timeouts])).collect();
        digest::of_bytes(json!([self.settings().seed, per_variant]).to_string().as_bytes())
    }
}
