//! Builds the summary of a whole run: it summarizes each case, finds its reference, applies the gates and gives the verdict.

use super::{
    adaptive_repeats,
    baseline::Baseline,
    capacity,
    case_summary::summarize_case,
    findings,
    format::{
        CacheSummary, CasePlan, CaseSummary, FORMAT, GateResult, IssueScope, Manifest, SearchResult, ShardSummary,
        Summary, VariantSummary, Verdict,
    },
    gates::{self, Reference, ReferenceCase, gate_result},
    search::{Trial, summarize_search},
    search_step, server_changes,
    stats::CaseStats,
    validity::cache_contamination::{self, CaseOnTarget},
};
use crate::spec::{Gate, Search};

/// This name stands in place of a metric, in the result which says that the baseline cannot be compared with.
const BASELINE_CHECK: &str = "baseline";

/// Returns the summary of a run. `stats` has an item for each of the manifest's cases, and the manifest has a variant.
pub(crate) fn summarize_run(manifest: &Manifest, stats: &[CaseStats], baseline: Option<&Baseline>) -> Summary {
    let mut summary = summarize_without_gates(manifest, stats, baseline);
    findings::explain_cases(&mut summary, manifest, stats);
    if summary.is_partial() {
        judge_shard(&mut summary, manifest);
    } else {
        judge_cases(&mut summary, manifest, stats, baseline);
        adaptive_repeats::add_baseline_warnings(&mut summary, manifest);
    }

    if let Some(search) = &manifest.search {
        summary.search = summarize_searches(search, manifest, &summary.cases, stats);
    }
    summary.capacity = capacity::highest_loads(&summary, manifest, stats);
    summary.warnings.extend(capacity::search_warning(&summary));
    summary.best = super::best_choices(&summary);
    // These results are listed under the last load that was measured, so they must come after its capacity is known.
    let skipped_gates = capacity::gates_on_skipped_loads(&summary, manifest);
    summary.gates.extend(skipped_gates);

    let worst_verdict = match &manifest.search {
        Some(_) => summary.search.iter().map(|result| result.verdict).max(),
        None => summary.gates.iter().map(|gate| gate.verdict).max(),
    };
    summary.verdict = match worst_verdict {
        _ if !manifest.is_complete() => Verdict::Interrupted,
        Some(Verdict::Inconclusive) if manifest.allow_inconclusive => Verdict::Pass,
        Some(verdict) => verdict,
        None => Verdict::Pass,
    };
    summary.fit_for_baseline =
        manifest.is_complete() && !summary.is_partial() && summary.cases.iter().all(CaseSummary::is_fit_for_baseline);
    summary
}

/// Returns the trial that a finished case of a search amounts to. `index` is the case's position in the manifest.
pub(crate) fn judge_search_case(manifest: &Manifest, index: usize, stats: &CaseStats) -> Option<Trial> {
    let case = summarize_and_check_repeats(manifest, &manifest.cases[index], stats);
    trial_of(manifest, &case, stats)
}

fn summarize_without_gates(manifest: &Manifest, stats: &[CaseStats], baseline: Option<&Baseline>) -> Summary {
    let cases =
        manifest.cases.iter().zip(stats).map(|(plan, stats)| summarize_and_check_repeats(manifest, plan, stats));
    let with_verified_cache = |variant: &VariantSummary| VariantSummary {
        cache: verify_cache_summary(variant, manifest, stats),
        ..variant.clone()
    };
    let first_variant = with_verified_cache(&manifest.variants[0]);
    Summary {
        format: FORMAT,
        name: manifest.name.clone(),
        tags: manifest.tags.clone(),
        verdict: Verdict::Pass,
        fit_for_baseline: false,
        population: manifest.population.clone(),
        target: first_variant.target,
        cache: first_variant.cache,
        cost: first_variant.cost,
        variants: manifest.variants.iter().filter(|variant| variant.name.is_some()).map(with_verified_cache).collect(),
        environment: manifest.environment.clone(),
        shard: manifest.shard.clone(),
        slo: manifest.slo,
        class_slos: manifest.class_slos.clone(),
        baseline: baseline.map(|baseline| baseline.folder.clone()),
        baseline_runs: baseline.map(Baseline::folders).unwrap_or_default(),
        capacity: Vec::new(),
        best: Vec::new(),
        points: Vec::new(),
        cases: cases.collect(),
        gates: Vec::new(),
        allow_inconclusive: manifest.allow_inconclusive,
        comparisons: Vec::new(),
        server_changes: Vec::new(),
        search: Vec::new(),
        warnings: Vec::new(),
    }
}

fn summarize_and_check_repeats(manifest: &Manifest, plan: &CasePlan, stats: &CaseStats) -> CaseSummary {
    let mut case = summarize_case(plan, stats);
    let Some(variant) = manifest.variants.iter().find(|variant| variant.owns(plan.key())) else { return case };
    if let Some(issue) = cache_contamination::warmed_by_first_repeat(&case, &variant.cache) {
        case.add_issue(issue);
    }
    // One shard has only a part of the tokens that the whole price pays for.
    let is_partial = manifest.shard.as_ref().is_some_and(ShardSummary::is_partial);
    if let Some(cost) = variant.cost.filter(|_| !is_partial) {
        case.repeats.iter_mut().chain([&mut case.pooled]).for_each(|figures| figures.apply_cost(cost));
    }
    // A `where` may name a replica or a model that only another variant, or another run, has.
    let selectable = variant.selectable_values();
    case.selections.retain(|selection| selectable.has_values_of(&selection.selector));
    case
}

/// Returns a variant's cache summary. The cache counts as cleared only if the server's cached token counts agree.
fn verify_cache_summary(variant: &VariantSummary, manifest: &Manifest, stats: &[CaseStats]) -> CacheSummary {
    let mut cases = manifest.cases.iter().zip(stats).filter(|(plan, _)| variant.owns(plan.key()));
    let mut cache = variant.cache.clone();
    if cache.cleared && cases.any(|(_, stats)| stats.anomalies.unexplained_cache_share().is_some()) {
        cache.cleared = false;
        cache.detail += ", but its counts show that it kept earlier prompts";
    }
    cache
}

/// Judges only the failed requests, because one shard has just a part of the records that the gates need.
fn judge_shard(summary: &mut Summary, manifest: &Manifest) {
    let judge = |case| gates::judge_failed_requests(case, Reference::None, &manifest.gates);
    summary.gates = summary.cases.iter().filter_map(judge).collect();
    summary
        .warnings
        .push("these are one shard's figures; `inferlab merge` joins the shards and judges the gates".into());
}

/// The reference of one case.
struct ReferenceLink {
    /// The reference's position among the baseline's cases or, without a baseline, among the run's own.
    index: usize,
    /// Why a cache may have favoured one of the two cases, if it may have.
    cache_mismatch: Option<String>,
}

/// Fills in the gates' results and the comparisons, and adds the issues and warnings that comparing cases reveals.
fn judge_cases(summary: &mut Summary, manifest: &Manifest, stats: &[CaseStats], baseline: Option<&Baseline>) {
    let incompatibility = baseline.and_then(|baseline| baseline.incompatibility(summary));
    summary.warnings.extend(incompatibility.clone());
    if let Some(baseline) = baseline {
        summary.warnings.extend(baseline.warnings(summary));
        summary.server_changes = server_changes::server_changes(baseline, summary);
        summary.warnings.extend(server_changes::warning(&summary.server_changes));
    }

    let mut links = Vec::new();
    for index in 0..summary.cases.len() {
        let reference_index = match baseline {
            Some(_) if incompatibility.is_some() => None,
            Some(baseline) => baseline.counterpart(&summary.cases[index]),
            None => first_variant_counterpart(summary, manifest, &summary.cases[index]),
        };
        links.push(reference_index.map(|reference| link_to_reference(summary, stats, baseline, index, reference)));
    }
    add_issues_from_earlier_cases(summary);

    let reference_run = baseline.map_or(&*summary, |baseline| &baseline.summary);
    let mut results = Vec::new();
    let mut comparisons = Vec::new();
    for ((case, stats), link) in summary.cases.iter().zip(stats).zip(&links) {
        let earlier_cases = baseline.map(|baseline| baseline.earlier_counterparts(case)).unwrap_or_default();
        let earlier: Vec<&CaseSummary> = earlier_cases.iter().map(|earlier| earlier.case).collect();
        let reference = match (&incompatibility, link) {
            (Some(reason), _) => Reference::Incomparable(reason),
            (None, Some(link)) => Reference::Case(ReferenceCase {
                case: &reference_run.cases[link.index],
                earlier: &earlier,
                is_in_same_run: baseline.is_none(),
                cache_policy: summary.cache.policy,
                has_same_slo: reference_run.slo == summary.slo && reference_run.class_slos == summary.class_slos,
                cache_mismatch: link.cache_mismatch.as_deref(),
            }),
            (None, None) if is_skipped_by_first_variant(summary, manifest, case) => {
                Reference::Incomparable("the first variant was saturated at a lower load, and skipped this one")
            }
            (None, None) => Reference::None,
        };
        results.extend(judge_case(manifest, case, stats, reference));
        comparisons.extend(gates::compare_main_metrics(case, reference));
    }
    summary.gates = results;
    summary.comparisons = comparisons;

    if baseline.is_some() && !manifest.gates.iter().any(Gate::needs_reference) {
        // A comparison that was asked for and could not be made is not a pass, whatever the gates are.
        if let (Some(reason), Some(first_case)) = (incompatibility, summary.cases.first()) {
            summary.gates.push(gate_result(BASELINE_CHECK, first_case, Verdict::Inconclusive, reason));
        }
        summary.warnings.push(
            "no gate limits a regression, so the baseline cannot fail this run; give a gate `max_regression`, or `compare` the flag `--max-regression 5%`".into(),
        );
    }
}

/// Returns the index of the first variant's case with the same load, which is the reference in a run without a baseline.
fn first_variant_counterpart(summary: &Summary, manifest: &Manifest, case: &CaseSummary) -> Option<usize> {
    let first_variant = &manifest.variants[0];
    // The variants of a search may reach the same load in different steps, and so with different entries.
    if manifest.search.is_some() || first_variant.owns(case.key()) {
        return None;
    }
    summary.position_of(case.key().with_variant(first_variant.name.as_deref()))
}

fn is_skipped_by_first_variant(summary: &Summary, manifest: &Manifest, case: &CaseSummary) -> bool {
    let first_cases = summary.cases.iter().filter(|other| manifest.variants[0].owns(other.key()));
    first_cases.filter_map(|other| other.saturation.as_ref()).any(|saturation| saturation.skipped.contains(&case.name))
}

/// Compares a case's outputs and cache with those of its reference, and records the findings in the case.
fn link_to_reference(
    summary: &mut Summary,
    stats: &[CaseStats],
    baseline: Option<&Baseline>,
    index: usize,
    reference_index: usize,
) -> ReferenceLink {
    let current = CaseOnTarget::new(summary, index);
    let reference = CaseOnTarget::new(baseline.map_or(summary, |baseline| &baseline.summary), reference_index);

    // With different salts, the two cases sent different prompts, so no output can be compared.
    let reference_outputs = match baseline {
        _ if current.cache.salt != reference.cache.salt => Vec::new(),
        Some(baseline) => baseline.outputs.get(reference_index).cloned().unwrap_or_default(),
        None => stats[reference_index].outputs.sorted(),
    };
    let earlier = baseline.map(|baseline| baseline.earlier_counterparts(current.case)).unwrap_or_default();
    let mismatch_with = |run| cache_contamination::cached_ratio_mismatch(current, run);
    let cache_mismatch = [reference].into_iter().chain(earlier).find_map(mismatch_with);
    let issue = cache_contamination::warmed_by_reference(current, reference);
    let warning = cache_mismatch.clone().or_else(|| cache_contamination::shared_cache_warning(current, reference));

    let case = &mut summary.cases[index];
    case.pooled.metrics.output_match = stats[index].outputs.matching_share(&reference_outputs);
    for selection in &mut case.selections {
        let selected = stats[index].selections.iter().find(|selected| selected.selector == selection.selector);
        selection.pooled.metrics.output_match =
            selected.and_then(|selected| selected.outputs.matching_share(&reference_outputs));
    }
    match issue {
        Some(issue) => case.add_issue(issue),
        None => case.warnings.extend(warning),
    }
    ReferenceLink { index: reference_index, cache_mismatch }
}

/// Adds an issue to each case for which an earlier case of the same run may have warmed the server's cache.
fn add_issues_from_earlier_cases(summary: &mut Summary) {
    for index in 0..summary.cases.len() {
        let current = CaseOnTarget::new(summary, index);
        if !current.cache.may_be_warm() || current.case.has_issue(IssueScope::Cache) {
            continue;
        }
        let mut earlier_cases = (0..index).map(|earlier| CaseOnTarget::new(summary, earlier));
        if let Some(issue) =
            earlier_cases.find_map(|earlier| cache_contamination::warmed_by_earlier_case(current, earlier))
        {
            summary.cases[index].add_issue(issue);
        }
    }
}

fn judge_case(manifest: &Manifest, case: &CaseSummary, stats: &CaseStats, reference: Reference) -> Vec<GateResult> {
    let mut results = gates::judge(case, reference, &manifest.gates);
    if let Some(search) = &manifest.search {
        if search.holds_steps_to_slo(&manifest.gates) {
            results.extend(capacity::slo_checks(case, manifest));
        }
        results.extend(search_step::checks(case, stats));
    }
    results
}

/// Returns the result of each variant's search.
fn summarize_searches(
    search: &Search,
    manifest: &Manifest,
    cases: &[CaseSummary],
    stats: &[CaseStats],
) -> Vec<SearchResult> {
    let mut results = Vec::new();
    for variant in &manifest.variants {
        let variant_cases = cases.iter().zip(stats).filter(|(case, _)| variant.owns(case.key()));
        let mut trials: Vec<Trial> =
            variant_cases.filter_map(|(case, stats)| trial_of(manifest, case, stats)).collect();
        // The last load of an interrupted search was not measured to its end.
        if !manifest.is_complete() {
            trials.pop();
        }
        results.push(summarize_search(search, variant.name.clone(), &trials));
    }
    results
}

/// Judges one load of a search. `allow_inconclusive` does not apply, because it would report a capacity that was not shown.
fn trial_of(manifest: &Manifest, case: &CaseSummary, stats: &CaseStats) -> Option<Trial> {
    let level = case.load.pace.level()?;
    let results = judge_case(manifest, case, stats, Reference::None);
    let worst_verdict = results.iter().map(|result| result.verdict).max().unwrap_or(Verdict::Pass);
    let is_server_lost = worst_verdict != Verdict::Pass && search_step::is_server_lost(case, stats);
    let verdict = if is_server_lost { Verdict::Inconclusive } else { worst_verdict };
    Some(Trial { level, verdict, is_server_lost })
}
