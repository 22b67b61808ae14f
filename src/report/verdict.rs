//! Puts a run's verdict into words, for the reports. The text is not yet escaped.

use super::{answer::has_capacity_answer, numbers::format_percent};
use crate::{
    analysis::{RequestCounts, Summary, Verdict},
    text::{excerpt, serialized_name},
};

/// The longest excerpt of an error message in the explanation, in characters.
const MAX_ERROR_LENGTH: usize = 200;

/// Returns the verdict's name. A run without gates is shown as `no gates`, since it has not passed anything.
pub(super) fn verdict_label(summary: &Summary) -> String {
    if summary.has_no_gates() { "no gates".into() } else { serialized_name(summary.verdict) }
}

/// Returns the reason for the verdict and the number of successful requests, with the first error if all failed.
pub(super) fn explain_verdict(summary: &Summary) -> String {
    let attempted: u64 = summary.cases.iter().map(|case| case.pooled.requests.attempted).sum();
    let succeeded: u64 = summary.cases.iter().map(|case| case.pooled.requests.ok).sum();
    let abandoned: u64 = summary.cases.iter().map(|case| case.pooled.requests.abandoned).sum();
    let mut text = match summary.points.iter().filter(|point| point.error.is_some()).count() {
        0 => String::new(),
        failed => format!("{failed} of {} points could not be measured. ", summary.points.len()),
    };
    text += &format!("{}. {succeeded} of {attempted} requests succeeded.", describe_outcome(summary));
    if abandoned > 0 {
        text += &format!(
            " Clients abandoned {abandoned}, so the times are of the requests that `request.cancel` did not choose."
        );
    }
    let skipped: u64 = summary.cases.iter().map(|case| case.pooled.requests.skipped).sum();
    if skipped > 0 {
        text += &format!(" Sessions that ended early skipped {skipped} of their turns.");
    }

    if succeeded == 0
        && let Some(error) = summary.cases.iter().find_map(|case| case.errors.first())
    {
        text += &format!(" The first error: {}", excerpt(&error.message, MAX_ERROR_LENGTH));
    }
    text
}

/// Says how many requests of a case were abandoned, if any, and which requests its times are of.
pub(super) fn describe_abandoned(requests: RequestCounts) -> Option<String> {
    (requests.abandoned > 0).then(|| {
        format!(
            "{} abandoned; times and shares are of the {} that `request.cancel` did not choose",
            requests.abandoned,
            requests.sampled()
        )
    })
}

fn describe_outcome(summary: &Summary) -> String {
    if summary.verdict == Verdict::Interrupted {
        return "The run did not come to its end".into();
    }
    match summary.search.as_slice() {
        [] if summary.gates.is_empty() => describe_run_without_gates(summary),
        [] => describe_gates(summary),
        [search] => format!("The search {}", describe_search_verdict(search.verdict)),
        searches => {
            let worst = searches.iter().map(|search| search.verdict).max().unwrap_or(Verdict::Pass);
            let count = searches.iter().filter(|search| search.verdict == worst).count();
            format!("{count} of {} searches {}", searches.len(), describe_search_verdict(worst))
        }
    }
}

fn describe_search_verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "found a load that passes",
        Verdict::Fail => "found no load that passes",
        Verdict::Inconclusive | Verdict::Interrupted => "could not be decided",
    }
}

fn describe_gates(summary: &Summary) -> String {
    let count = |verdict| summary.gates.iter().filter(|gate| gate.verdict == verdict).count();
    let failed = count(Verdict::Fail);
    let inconclusive = count(Verdict::Inconclusive);
    let total = summary.gates.len();
    let noun = if total == 1 { "gate" } else { "gates" };

    if failed > 0 {
        format!("{failed} of {total} {noun} failed")
    } else if inconclusive > 0 && summary.allow_inconclusive {
        format!("{inconclusive} of {total} {noun} could not be decided, which the spec allows")
    } else if inconclusive > 0 {
        format!("{inconclusive} of {total} {noun} could not be decided")
    } else {
        format!("{total} of {total} {noun} passed")
    }
}

fn describe_run_without_gates(summary: &Summary) -> String {
    if summary.has_unjudged_gates() {
        return "No gate was judged, as there was no baseline".into();
    }
    // The capacities say more than one share over several loads or points would.
    match overall_good_ratio(summary).filter(|_| !has_capacity_answer(summary)) {
        Some(ratio) => {
            format!("There were no gates to pass or fail, and {} of the requests met the SLO", format_percent(ratio))
        }
        None => "There were no gates to pass or fail".into(),
    }
}

/// Returns the share of all measured requests that met the SLO, if there is an SLO and every case's share is known.
fn overall_good_ratio(summary: &Summary) -> Option<f64> {
    let mut good = 0.0;
    let mut attempted = 0.0;
    for case in &summary.cases {
        let case_attempted = case.pooled.requests.attempted as f64;
        good += case.pooled.metrics.good_ratio? * case_attempted;
        attempted += case_attempted;
    }
    let ratio = good / attempted;
    ratio.is_finite().then_some(ratio)
}
