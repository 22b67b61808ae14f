//! Builds the summary of a history from the summaries of its runs.

use super::{
    format::{Change, Effect, History, HistorySummary, ListedRun, MetricSeries, RunValue, Subject},
    groups::{Group, Part, group_runs},
    shifts::{Shift, find_course},
    values::{CaseOverRuns, Sample, Samples},
};
use crate::{
    analysis::{
        format::{FORMAT, Summary},
        gates::MAIN_METRICS,
    },
    metric::{Direction, Metric, ratio},
};

/// At most this share of folders in which nothing changed get any mark. All their series share it equally.
const FALSE_ALARM_BOUND: f64 = 0.04;

/// A run, and the folder that it was read from.
pub(crate) struct FoundRun {
    pub folder: String,
    pub summary: Summary,
}

/// A series whose changes are not yet known.
struct Measured<'a> {
    subject: Subject,
    metric: Metric,
    samples: Samples<'a>,
}

/// Returns the history of runs that are in time order. Without `metrics`, it has the main ones and those of the gates.
pub(crate) fn summarize_history(found: Vec<FoundRun>, metrics: &[Metric]) -> HistorySummary {
    let mut runs = Vec::new();
    let mut gate_metrics = Vec::new();
    let mut comparable = Vec::new();
    for (index, FoundRun { folder, summary }) in found.into_iter().enumerate() {
        runs.push(list_run(folder, &summary));
        gate_metrics.push(Vec::from_iter(summary.gates.iter().map(|gate| gate.measured.metric.clone())));
        match Part::all_of(index, summary) {
            Ok(parts) => comparable.push(parts),
            Err(reason) => runs[index].set_apart = Some(reason),
        }
    }
    let groups = group_runs(comparable);
    let histories = assign_runs(&groups, &mut runs);

    let mut measured = Vec::new();
    for (history, group) in groups.iter().enumerate().take(histories.len()) {
        let mut names = Vec::from_iter(group.runs.iter().flat_map(|&run| &gate_metrics[run]));
        names.sort();
        names.dedup();
        let gated = Vec::from_iter(names.into_iter().filter_map(|name| Metric::parse(name)));
        measured.extend(match metrics {
            [] => measure(history, group, &gated, &MAIN_METRICS),
            _ => measure(history, group, metrics, &[]),
        });
    }

    let mut summary = HistorySummary {
        format: FORMAT,
        runs,
        changes: Vec::new(),
        histories,
        series: Vec::new(),
        passed_over: Vec::new(),
    };
    let varying = measured.iter().filter(|series| has_different_values(&series.samples.sound)).count();
    for series in measured {
        add_series(&mut summary, series, FALSE_ALARM_BOUND / varying.max(1) as f64);
    }
    summary.changes.sort_by_key(|change| (change.run, change.previous_run, change.kind));
    summary
}

fn list_run(folder: String, summary: &Summary) -> ListedRun {
    ListedRun {
        folder,
        name: summary.name.clone(),
        started_at: summary.environment.started_at.clone(),
        tags: summary.tags.clone(),
        verdict: summary.verdict,
        has_no_gates: summary.has_no_gates(),
        history: None,
        set_apart: None,
    }
}

/// Makes a history of the first group and of each with several runs, and sets the runs of the remaining groups apart.
fn assign_runs(groups: &[Group], runs: &mut [ListedRun]) -> Vec<History> {
    let mut histories = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let namesake = groups[..index].iter().find(|larger| larger.name == group.name);
        if index == 0 || group.runs.len() > 1 {
            let difference = namesake.and_then(|larger| larger.refusal(&group.parts));
            histories.push(History { name: group.name.clone(), runs: group.runs.clone(), difference });
            group.runs.iter().for_each(|&run| runs[run].history = Some(index));
        } else {
            let reason = namesake.unwrap_or(&groups[0]).refusal(&group.parts);
            runs[group.runs[0]].set_apart = reason.or_else(|| Some("no other run did the same work".into()));
        }
    }
    histories
}

/// Returns the series of a group. An `optional` metric has one only if a run has a sound value of it.
fn measure<'a>(history: usize, group: &'a Group, wanted: &[Metric], optional: &[Metric]) -> Vec<Measured<'a>> {
    let mut metrics = Vec::new();
    for &metric in optional.iter().chain(wanted) {
        if !metrics.contains(&metric) {
            metrics.push(metric);
        }
    }

    let mut all = Vec::new();
    for case in CaseOverRuns::all_in(group) {
        let key = case.key;
        let mut of_case = Vec::new();
        for &metric in &metrics {
            let subject = Subject {
                history,
                case: key.name.into(),
                variant: key.variant.map(String::from),
                point: key.point.cloned(),
                metric: metric.to_string(),
            };
            of_case.push(Measured { subject, metric, samples: case.samples_of(metric) });
        }
        // A case without any sound value keeps its series, since they say why it has none.
        let has_values = of_case.iter().any(|series| !series.samples.sound.is_empty());
        all.extend(of_case.into_iter().filter(|Measured { metric, samples, .. }| {
            let explains_a_gap = !samples.left_out.is_empty() && (wanted.contains(metric) || !has_values);
            !samples.sound.is_empty() || explains_a_gap
        }));
    }
    all
}

fn has_different_values(samples: &[Sample]) -> bool {
    samples.windows(2).any(|pair| pair[0].value != pair[1].value)
}

/// Adds a series and its changes to the summary.
fn add_series(summary: &mut HistorySummary, Measured { subject, metric, samples }: Measured, false_alarms: f64) {
    let course = find_course(metric, &samples.sound, false_alarms);
    for Shift { kind, from, to } in course.shifts {
        let earlier = samples.sound[from].part;
        let later = samples.sound[to].part;
        let before = course.levels[from];
        let after = course.levels[to];
        summary.changes.push(Change {
            kind,
            folder: summary.runs[later.run].folder.clone(),
            run: later.run,
            tags: later.summary().tags.clone(),
            previous_folder: summary.runs[earlier.run].folder.clone(),
            previous_run: earlier.run,
            previous_tags: earlier.summary().tags.clone(),
            subject: subject.clone(),
            before,
            after,
            change: ratio(after, before).map(|ratio| ratio - 1.0),
            effect: effect_of(metric, after - before),
            differences: earlier.differences_in(later),
        });
    }
    let values = samples.sound.iter().zip(course.levels).map(|(sample, level)| RunValue {
        run: sample.part.run,
        value: sample.value,
        interval: sample.interval,
        level,
    });
    summary.series.push(MetricSeries { subject, values: values.collect(), left_out: samples.left_out });
}

fn effect_of(metric: Metric, rise: f64) -> Effect {
    match metric.worse_direction() {
        Direction::Higher if rise < 0.0 => Effect::Better,
        Direction::Lower if rise > 0.0 => Effect::Better,
        _ => Effect::Worse,
    }
}
