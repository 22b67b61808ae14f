//! From a run's manifest and the accounts of its records to its summary.

use super::{
    Baseline, CaseStats, CaseSummary, FORMAT, GateResult, IssueScope, Manifest, SearchResult, Summary, VariantSummary,
    Verdict,
    cache_contamination::{self, CaseOnTarget},
    case_stats::OutputSample,
    gates::{self, Reference},
    search::Trial,
    search_step,
};
use crate::spec::{CachePolicy, Gate, Pace};

/// There is an account for each of the manifest's cases, and the manifest has a variant.
pub(crate) fn conclude(manifest: &Manifest, accounts: &[CaseStats], baseline: Option<&Baseline>) -> Summary {
    let first = &manifest.variants[0];
    let mut summary = Summary {
        format: FORMAT,
        name: manifest.name.clone(),
        verdict: Verdict::Pass,
        fit_for_baseline: false,
        population: manifest.population.clone(),
        target: first.target.clone(),
        cache: first.cache.clone(),
        variants: manifest.variants.iter().filter(|variant| variant.name.is_some()).cloned().collect(),
        environment: manifest.environment.clone(),
        shard: manifest.shard.clone(),
        slo: manifest.slo,
        baseline: baseline.map(|baseline| baseline.folder.clone()),
        cases: accounts.iter().enumerate().map(|(index, account)| summarize(manifest, index, account)).collect(),
        gates: Vec::new(),
        allow_inconclusive: manifest.allow_inconclusive,
        comparisons: Vec::new(),
        search: Vec::new(),
        warnings: Vec::new(),
    };
    withdraw_cleared(&mut summary, accounts);
    if summary.is_partial() {
        let failures = |case| gates::failures(case, Reference::None, &manifest.gates);
        summary.gates = summary.cases.iter().filter_map(failures).collect();
        summary
            .warnings
            .push("these are one shard's figures; `inferlab merge` joins the shards and judges the gates".into());
    } else {
        judge(&mut summary, manifest, accounts, baseline);
    }
    let mut verdicts: Vec<Verdict> = summary.gates.iter().map(|gate| gate.verdict).collect();
    if let Some(search) = &manifest.search {
        for VariantSummary { name, .. } in &manifest.variants {
            let own = summary.cases.iter().zip(accounts).filter(|(case, _)| case.variant == *name);
            let mut tried: Vec<_> = own.filter_map(|(case, account)| trial(manifest, case, account)).collect();
            // The last rate of an interrupted search was not measured to its end.
            tried.truncate(tried.len().saturating_sub(usize::from(manifest.records.is_none())));
            summary.search.push(SearchResult::new(search, name.clone(), &tried));
        }
        verdicts = summary.search.iter().map(|found| found.verdict).collect();
    }
    summary.verdict = if manifest.records.is_none() { Verdict::Interrupted } else { worst(manifest, verdicts) };
    summary.fit_for_baseline =
        manifest.records.is_some() && !summary.is_partial() && summary.cases.iter().all(CaseSummary::is_sound);
    summary
}

/// A cache counts as cleared only if the server's own counts agree.
fn withdraw_cleared(summary: &mut Summary, accounts: &[CaseStats]) {
    let first = summary.cases.first().and_then(|case| case.variant.clone());
    let variants = summary.variants.iter_mut().map(|variant| (variant.name.clone(), &mut variant.cache));
    for (name, cache) in variants.chain([(first, &mut summary.cache)]) {
        let mut own = summary.cases.iter().zip(accounts).filter(|(case, _)| case.variant == name);
        if cache.cleared && own.any(|(_, account)| account.anomalies.unexplained_cache().is_some()) {
            cache.cleared = false;
            cache.detail += ", but its counts show that it kept earlier prompts";
        }
    }
}

/// It stands for a metric in the result that says that a baseline cannot be compared with.
const BASELINE: &str = "baseline";

fn worst(manifest: &Manifest, verdicts: impl IntoIterator<Item = Verdict>) -> Verdict {
    match verdicts.into_iter().max() {
        Some(Verdict::Inconclusive) if manifest.allow_inconclusive => Verdict::Pass,
        worst => worst.unwrap_or(Verdict::Pass),
    }
}

/// The rate of a search's case, and what the gates say of it.
pub(crate) fn rate_verdict(manifest: &Manifest, index: usize, account: &CaseStats) -> Option<Trial> {
    trial(manifest, &summarize(manifest, index, account), account)
}

/// An inconclusive rate never counts as passed: that would report a capacity that was not shown.
fn trial(manifest: &Manifest, case: &CaseSummary, account: &CaseStats) -> Option<Trial> {
    let Pace::Open { rate, .. } = case.load.pace else { return None };
    let worst = results_of(manifest, case, account, Reference::None).into_iter().map(|gate| gate.verdict).max();
    let worst = worst.unwrap_or(Verdict::Pass);
    let is_server_lost = worst != Verdict::Pass && search_step::is_server_lost(case, account);
    let verdict = if is_server_lost { Verdict::Inconclusive } else { worst };
    Some(Trial { rate, verdict, is_server_lost })
}

fn results_of(manifest: &Manifest, case: &CaseSummary, account: &CaseStats, reference: Reference) -> Vec<GateResult> {
    let mut results = gates::judge(case, reference, &manifest.gates);
    if manifest.search.is_some() {
        results.extend(search_step::checks(case, account));
    }
    results
}

/// Doubts each case that another case of the same run may have warmed the server for.
fn doubt_warmed_cases(summary: &mut Summary) {
    for index in 0..summary.cases.len() {
        let own = side(summary, index);
        if !own.cache.may_be_warm() || own.case.doubts.iter().any(|doubt| doubt.scope == IssueScope::Cache) {
            continue;
        }
        let mut earlier = (0..index).map(|other| side(summary, other));
        if let Some(reason) = earlier.find_map(|other| cache_contamination::warmed_by_case(own, other)) {
            summary.cases[index].add_doubt(IssueScope::Cache, reason);
        }
    }
}

fn side(summary: &Summary, index: usize) -> CaseOnTarget<'_> {
    let case = &summary.cases[index];
    let (target, cache) = summary.variant_of(case);
    CaseOnTarget { case, target, cache }
}

fn judge(summary: &mut Summary, manifest: &Manifest, accounts: &[CaseStats], baseline: Option<&Baseline>) {
    let obstacle = baseline.and_then(|baseline| baseline.obstacle(summary));
    summary.warnings.extend(obstacle.clone());
    summary.warnings.extend(baseline.map(|baseline| baseline.warnings(summary)).unwrap_or_default());

    // The index of each case's reference, among the baseline's cases or among the run's own.
    let find = |case: &CaseSummary| match baseline {
        Some(baseline) => baseline.counterpart(case).filter(|_| obstacle.is_none()),
        // The variants of a search send other entries at the same rate.
        None if manifest.search.is_some() || case.variant == manifest.variants[0].name => None,
        None => summary.cases.iter().position(|other| other.name == case.name),
    };
    let references: Vec<Option<usize>> = summary.cases.iter().map(find).collect();
    let mut cache_doubts = vec![None; references.len()];
    for (index, other_index) in references.iter().enumerate().filter_map(|(index, other)| Some((index, (*other)?))) {
        let own = side(summary, index);
        let other = side(baseline.map_or(&*summary, |baseline| &baseline.summary), other_index);
        let outputs: Vec<OutputSample> = match baseline {
            _ if own.cache.salt != other.cache.salt => Vec::new(),
            Some(baseline) => baseline.outputs.get(other_index).cloned().unwrap_or_default(),
            None => accounts[other_index].outputs(),
        };
        cache_doubts[index] = cache_contamination::other_cached_share(own, other);
        let warmed = cache_contamination::warmed_by_reference(own, other);
        let warning = cache_doubts[index].clone().or_else(|| cache_contamination::warning(own, other));
        let case = &mut summary.cases[index];
        case.pooled.metrics.output_match = accounts[index].output_match(&outputs);
        match warmed {
            Some(reason) => case.add_doubt(IssueScope::Cache, reason),
            None => case.warnings.extend(warning),
        }
    }
    doubt_warmed_cases(summary);

    let (mut results, mut comparisons) = (Vec::new(), Vec::new());
    let others = baseline.map_or(&*summary, |baseline| &baseline.summary);
    let (is_fresh, has_same_slo) = (summary.cache.policy == CachePolicy::Fresh, others.slo == summary.slo);
    for (own, (case, reference)) in summary.cases.iter().zip(references).enumerate() {
        let cache_doubt = cache_doubts[own].as_deref();
        let reference = match (&obstacle, reference) {
            (Some(why), _) => Reference::Unfit(why),
            (_, Some(index)) => Reference::Fit { case: &others.cases[index], is_fresh, has_same_slo, cache_doubt },
            _ => Reference::None,
        };
        results.extend(results_of(manifest, case, &accounts[own], reference));
        comparisons.extend(gates::comparisons(case, reference));
    }
    if baseline.is_some() && !manifest.gates.iter().any(Gate::needs_reference) {
        // A comparison that was asked for and could not be made is no pass, whatever the gates are.
        let unfit = obstacle.zip(summary.cases.first());
        results.extend(unfit.map(|(why, case)| GateResult::new(BASELINE, case, Verdict::Inconclusive, why)));
        summary.warnings.push(
            "no gate limits a regression, so the baseline cannot fail this run; give a gate `max_regression`, or `compare` the flag `--max-regression 5%`".into(),
        );
    }
    (summary.gates, summary.comparisons) = (results, comparisons);
}

fn summarize(manifest: &Manifest, index: usize, account: &CaseStats) -> CaseSummary {
    let mut case = account.summarize(&manifest.cases[index]);
    if let Some(variant) = manifest.variants.iter().find(|variant| variant.name == case.variant) {
        cache_contamination::check_repeats(&mut case, &variant.cache);
    }
    case
}
