//! Joins the summaries of a sweep's points into one, in which every case and conclusion names its point.

use crate::{
    analysis::{
        capacity::best_choices,
        format::{Environment, PointManifest, PointSummary, Summary, SweepManifest, Verdict},
    },
    case_key::Point,
};

/// A point with the summary that it has as a run of its own.
pub(super) struct JudgedPoint {
    /// Its position among the sweep's points.
    pub index: usize,
    pub summary: Summary,
}

/// Returns the summary of the whole sweep, or `None` if no point was judged.
pub(super) fn join(sweep: &SweepManifest, judged: Vec<JudgedPoint>) -> Option<Summary> {
    let unmeasured = |entry: &PointManifest| PointSummary::unmeasured(entry.point.clone(), entry.error.clone());
    let mut points: Vec<PointSummary> = sweep.points.iter().map(unmeasured).collect();
    let mut warnings = join_warnings(sweep, &judged);
    warnings.extend(check_same_client(&judged));
    let fit_for_baseline = judged.len() == points.len() && judged.iter().all(|point| point.summary.fit_for_baseline);

    let mut joined: Option<Summary> = None;
    for JudgedPoint { index, mut summary } in judged {
        let entry = &sweep.points[index];
        points[index] = describe_point(entry, &summary);
        set_point(&mut summary, &entry.point);
        match &mut joined {
            Some(joined) => append(joined, summary),
            None => joined = Some(summary),
        }
    }
    warnings.extend(describe_missing_points(&points));
    let verdict = points.iter().map(|point| point.verdict).max()?;
    let joined = Summary { verdict, fit_for_baseline, points, warnings, ..joined? };
    Some(Summary { best: best_choices(&joined), ..joined })
}

fn describe_point(entry: &PointManifest, summary: &Summary) -> PointSummary {
    PointSummary {
        point: entry.point.clone(),
        verdict: if entry.error.is_some() { Verdict::Fail } else { summary.verdict },
        error: entry.error.clone(),
        population: Some(summary.population.clone()),
        population_file: entry.population_file.clone(),
        target: Some(summary.target.clone()),
        cache: Some(summary.cache.clone()),
        environment: Some(summary.environment.clone()),
        cost: summary.cost,
        variants: summary.variants.clone(),
        slo: summary.slo,
        class_slos: summary.class_slos.clone(),
    }
}

fn set_point(summary: &mut Summary, point: &Point) {
    let cases = summary.cases.iter_mut().map(|case| &mut case.point);
    let gates = summary.gates.iter_mut().map(|gate| &mut gate.measured.point);
    let comparisons = summary.comparisons.iter_mut().map(|comparison| &mut comparison.point);
    let searches = summary.search.iter_mut().map(|search| &mut search.point);
    let capacities = summary.capacity.iter_mut().map(|capacity| &mut capacity.point);
    let server_changes = summary.server_changes.iter_mut().map(|change| &mut change.point);
    for field in cases.chain(gates).chain(comparisons).chain(searches).chain(capacities).chain(server_changes) {
        *field = Some(point.clone());
    }
}

fn append(joined: &mut Summary, summary: Summary) {
    joined.cases.extend(summary.cases);
    joined.gates.extend(summary.gates);
    joined.comparisons.extend(summary.comparisons);
    joined.search.extend(summary.search);
    joined.capacity.extend(summary.capacity);
    joined.server_changes.extend(summary.server_changes);
    joined.allow_inconclusive &= summary.allow_inconclusive;
}

/// Returns each warning once, behind the names of its points unless all have it.
fn join_warnings(sweep: &SweepManifest, judged: &[JudgedPoint]) -> Vec<String> {
    let mut distinct: Vec<&String> = Vec::new();
    for warning in judged.iter().flat_map(|point| &point.summary.warnings) {
        if !distinct.contains(&warning) {
            distinct.push(warning);
        }
    }
    let with_points = |warning: &String| {
        let warned = judged.iter().filter(|point| point.summary.warnings.contains(warning));
        let labels: Vec<String> = warned.map(|point| format!("[{}]", sweep.points[point.index].point)).collect();
        if labels.len() == sweep.points.len() { warning.clone() } else { format!("{}: {warning}", labels.join(", ")) }
    };
    distinct.into_iter().map(with_points).collect()
}

/// Returns a warning if the sweep was resumed on another machine, or by another version.
fn check_same_client(judged: &[JudgedPoint]) -> Option<String> {
    let describe = |point: &JudgedPoint| {
        let Environment { inferlab, os, arch, cpu, cores, .. } = &point.summary.environment;
        format!("inferlab {inferlab} on {os}, {cores} cores of {}", cpu.as_ref().unwrap_or(arch))
    };
    let first = describe(judged.first()?);
    let other = judged.iter().map(describe).find(|other| *other != first)?;
    Some(format!(
        "the points were not all sent from the same client ({first}, and {other}); make sure that this is meant"
    ))
}

fn describe_missing_points(points: &[PointSummary]) -> Vec<String> {
    let describe_error = |point: &PointSummary| {
        Some(format!("the point {} could not be measured: {}", point.point, point.error.as_ref()?))
    };
    let mut warnings: Vec<String> = points.iter().filter_map(describe_error).collect();
    let missing = warnings.len() + points.iter().filter(|point| point.verdict == Verdict::Interrupted).count();
    if missing > 0 {
        warnings.push(format!(
            "{missing} of {} points did not run to their end; `inferlab run --resume` with this folder runs them again",
            points.len()
        ));
    }
    warnings
}
