//! Finds each variant's capacity: the highest measured load that was shown to meet the SLO and the gates.

use super::slo_share::{has_slo, slo_checks};
use crate::{
    analysis::{
        format::{Capacity, CaseSummary, GateResult, Manifest, SearchResult, Summary, VariantSummary, Verdict},
        search_step,
        stats::CaseStats,
    },
    metric::{Metric, Tag},
    spec::Gate,
};

/// One measured load of a variant.
struct JudgedLoad<'a> {
    case: &'a CaseSummary,
    level: f64,
    verdict: Verdict,
    /// Why it did not pass.
    reason: String,
}

/// Returns the capacity of each variant. There are none if nothing limits the load, or for a ramp or a single shard.
pub(crate) fn highest_loads(summary: &Summary, manifest: &Manifest, stats: &[CaseStats]) -> Vec<Capacity> {
    let has_limits = has_slo(manifest) || manifest.gates.iter().any(Gate::limits_load);
    let is_ramp = summary.cases.iter().any(|case| case.load.pace.level().is_none());
    if !has_limits || is_ramp || summary.is_partial() {
        return Vec::new();
    }

    let last_start_ns = stats.iter().filter_map(latest_start_ns).max();
    let mut capacities = Vec::new();
    for variant in &manifest.variants {
        let mut loads = Vec::new();
        for (case, stats) in summary.cases.iter().zip(stats).filter(|(case, _)| variant.owns(case.key())) {
            // In an interrupted run, only the start of a later round shows that an earlier one came to its end.
            let has_all_repeats = stats.pooled.repeats.len() == case.load.repeats as usize;
            let was_followed = has_all_repeats && latest_start_ns(stats) < last_start_ns && manifest.shard.is_none();
            let (verdict, reason) = if manifest.is_complete() || was_followed {
                judge(case, stats, variant, summary, manifest)
            } else {
                (Verdict::Inconclusive, "the run ended early".into())
            };
            loads.extend(case.load.pace.level().map(|level| JudgedLoad { case, level, verdict, reason }));
        }
        loads.sort_by(|a, b| a.level.total_cmp(&b.level));
        let search = summary.search.iter().find(|search| search.variant == variant.name);
        capacities.push(Capacity { variant: variant.name.clone(), ..capacity_of(&loads, search) });
    }
    capacities
}

/// Returns when the last of a case's repeats began.
fn latest_start_ns(stats: &CaseStats) -> Option<u64> {
    stats.pooled.repeats.values().map(|timing| timing.due.first_ns).max()
}

/// Returns the verdict on a load, and why it did not pass. `allow_inconclusive` does not apply.
fn judge(
    case: &CaseSummary,
    stats: &CaseStats,
    variant: &VariantSummary,
    summary: &Summary,
    manifest: &Manifest,
) -> (Verdict, String) {
    let gates = summary.gates.iter().filter(|result| result.measured.case_key() == case.key()).cloned();
    let results: Vec<GateResult> =
        gates.chain(slo_checks(case, manifest)).chain(search_step::checks(case, stats)).collect();
    let first_with = |verdict| results.iter().find(|result| result.verdict == verdict);
    let limits_case =
        |gate: &Gate| gate.limits_load() && gate.applies_to(case.key()) && gate.selects(&variant.selectable_values());

    match first_with(Verdict::Fail).or(first_with(Verdict::Inconclusive)) {
        Some(_) if search_step::is_server_lost(case, stats) => {
            (Verdict::Inconclusive, "the server stopped answering".into())
        }
        Some(result) => (result.verdict, explain(result, stats)),
        None if has_slo(manifest) || manifest.gates.iter().any(limits_case) => (Verdict::Pass, String::new()),
        None => (Verdict::Inconclusive, "no gate bounds it".into()),
    }
}

/// Returns the reason of a gate that did not pass. If the SLO failed it, that says which limits were missed.
fn explain(result: &GateResult, stats: &CaseStats) -> String {
    let mut reason = format!("`{}`: {}", result.measured.metric, result.reason);
    let is_on_slo = Metric::parse(&result.measured.metric).is_some_and(|metric| metric.has_tag(Tag::NeedsSlo));
    if let Some(slo) = stats.pooled.slo().filter(|_| is_on_slo && result.verdict == Verdict::Fail) {
        for (limit, count) in slo.misses_by_limit() {
            reason += &format!("; {count} missed `{limit}`");
        }
    }
    reason
}

/// Returns a warning if a search passed a higher load than counts as the capacity.
pub(crate) fn search_warning(summary: &Summary) -> Option<String> {
    let is_above_capacity = |search: &SearchResult| {
        let capacity = summary.capacity.iter().find(|capacity| capacity.variant == search.variant);
        capacity.is_some_and(|capacity| search.highest_passing > capacity.load.and_then(|load| load.pace.level()))
    };
    summary.search.iter().any(is_above_capacity).then(|| {
        "the search followed its gates, and passed a load that was not shown to meet the SLO; add a gate on `good_ratio` to search for the SLO's limit".into()
    })
}

/// Returns what the loads of one variant show. They are in rising order.
fn capacity_of(loads: &[JudgedLoad], search: Option<&SearchResult>) -> Capacity {
    let passing_index = loads.iter().rposition(|load| load.verdict == Verdict::Pass);
    let next_above = loads.get(passing_index.map_or(0, |index| index + 1));
    let failing_case = next_above.filter(|load| load.verdict == Verdict::Fail).map(|load| load.case.name.clone());
    let Some(passing_index) = passing_index else {
        let reason =
            next_above.map_or("no load was measured".into(), |load| format!("the lowest load, {}", describe(load)));
        return Capacity { failing_case, reason, ..Capacity::default() };
    };

    let highest = &loads[passing_index];
    let mut limit_found = failing_case.is_some();
    let mut reason = match (next_above, &highest.case.saturation) {
        (Some(load), _) => format!("the next load, {}", describe(load)),
        (None, Some(saturation)) => format!("the higher loads were skipped, as {}", saturation.reason),
        (None, None) => "no higher load was measured".into(),
    };
    if let Some(search) = search.filter(|search| search.highest_passing == Some(highest.level)) {
        limit_found = search.found_limit;
        if next_above.is_none() {
            reason = search.reason.clone();
        } else if !limit_found && failing_case.is_some() {
            reason += &format!("; {}", search.reason);
        }
    } else if search.is_some() {
        // The search went on above this load, so it did not narrow down this limit.
        limit_found = false;
    }
    if let Some(lower) = loads[..passing_index].iter().rfind(|load| load.verdict == Verdict::Fail) {
        reason += &format!("; but a lower load, {}", describe(lower));
    }

    let metrics = &highest.case.pooled.metrics;
    Capacity {
        variant: None,
        point: None,
        case: Some(highest.case.name.clone()),
        load: Some(highest.case.load),
        requests_per_s: metrics.requests_per_s,
        output_tokens_per_s: metrics.output_tokens_per_s,
        cost_per_million_output_tokens: metrics.cost_per_million_output_tokens,
        limit_found,
        failing_case,
        reason,
    }
}

fn describe(load: &JudgedLoad) -> String {
    let outcome = if load.verdict == Verdict::Fail { "failed" } else { "was inconclusive" };
    format!("{}, {outcome} ({})", load.case.name, load.reason)
}
