//! From a run's manifest and the accounts of its records to its summary.

use super::{
    Account, Baseline, CaseSummary, FORMAT, GateResult, Manifest, SearchResult, Summary, VariantSummary, Verdict,
    account::Output,
    gates::{self, Reference},
    warming,
};
use crate::spec::{CachePolicy, Gate, Pace};

/// There is an account for each of the manifest's cases, and the manifest has a variant.
pub(crate) fn conclude(manifest: &Manifest, accounts: &[Account], baseline: Option<&Baseline>) -> Summary {
    let first = &manifest.variants[0];
    let mut summary = Summary {
        format: FORMAT,
        name: manifest.name.clone(),
        verdict: Verdict::Pass,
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
            let own = summary.cases.iter().filter(|case| case.variant == *name);
            let mut tried: Vec<_> = own.filter_map(|case| trial(manifest, case)).collect();
            // The last rate of an interrupted search was not measured to its end.
            tried.truncate(tried.len().saturating_sub(usize::from(manifest.records.is_none())));
            summary.search.push(SearchResult::new(search, name.clone(), &tried));
        }
        verdicts = summary.search.iter().map(|found| found.verdict).collect();
    }
    summary.verdict = if manifest.records.is_none() { Verdict::Interrupted } else { worst(manifest, verdicts) };
    summary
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
pub(crate) fn rate_verdict(manifest: &Manifest, index: usize, account: &Account) -> Option<(f64, Verdict)> {
    trial(manifest, &summarize(manifest, index, account))
}

/// An inconclusive rate never counts as passed: that would report a capacity that was not shown.
fn trial(manifest: &Manifest, case: &CaseSummary) -> Option<(f64, Verdict)> {
    let Pace::Open { rate, .. } = case.load.pace else { return None };
    let worst = results_of(manifest, case, Reference::None).into_iter().map(|gate| gate.verdict).max();
    Some((rate, worst.unwrap_or(Verdict::Pass)))
}

fn results_of(manifest: &Manifest, case: &CaseSummary, reference: Reference) -> Vec<GateResult> {
    let mut results = gates::judge(case, reference, &manifest.gates);
    results.extend(manifest.search.as_ref().and_then(|_| gates::unsent_rate(case)));
    results
}

fn judge(summary: &mut Summary, manifest: &Manifest, accounts: &[Account], baseline: Option<&Baseline>) {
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
    for ((case, account), reference) in summary.cases.iter_mut().zip(accounts).zip(&references) {
        let outputs = |index: usize| -> Vec<Output> {
            baseline
                .map_or_else(|| accounts[index].outputs(), |old| old.outputs.get(index).cloned().unwrap_or_default())
        };
        case.pooled.metrics.output_match = reference.and_then(|index| account.output_match(&outputs(index)));
        if let Some((old, index)) = baseline.zip(*reference) {
            warming::by_baseline(case, account, manifest, &old.summary, &old.summary.cases[index]);
        }
    }

    let (mut results, mut comparisons) = (Vec::new(), Vec::new());
    let others = baseline.map_or(&*summary, |baseline| &baseline.summary);
    let (is_fresh, has_same_slo) = (summary.cache.policy == CachePolicy::Fresh, others.slo == summary.slo);
    for (case, reference) in summary.cases.iter().zip(references) {
        let reference = match (&obstacle, reference) {
            (Some(why), _) => Reference::Unfit(why),
            (_, Some(index)) => Reference::Fit { case: &others.cases[index], is_fresh, has_same_slo },
            _ => Reference::None,
        };
        results.extend(results_of(manifest, case, reference));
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

fn summarize(manifest: &Manifest, index: usize, account: &Account) -> CaseSummary {
    let mut case = account.summarize(&manifest.cases[index]);
    warming::by_variants(&mut case, account, manifest);
    case
}
