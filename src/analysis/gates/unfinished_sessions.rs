//! Finds the figures that look better than they are because sessions did not send all their turns.
//!
//! The turns that are missing are the late ones, with the longest prompts, and the sessions that are missing are the
//! long or slow ones. So the worse a server is, the easier is the work that is left in its figures.

use crate::{
    analysis::format::CaseSummary,
    metric::{Metric, Scalar, Series, Statistic, Tag},
};

/// A percentile is trusted while the missing samples are at most this share of those above it.
const MAX_MISSING_SHARE_OF_TAIL: f64 = 0.1;
/// A mean or a rate is trusted while at most this share of the samples is missing.
const MAX_MISSING_SHARE: f64 = 0.01;
/// Every duration ends some sessions, whatever the server does. Their turns may be this share of all the turns.
const MAX_CUT_OFF_SHARE: f64 = 0.1;
/// A case did less work than its reference if its prompts had less than this share of the reference's tokens.
const MIN_PROMPT_SHARE: f64 = 0.9;

/// Returns why a metric of the case may look better than it is, if it may.
pub(super) fn flattering_cause(metric: Metric, case: &CaseSummary) -> Option<String> {
    match metric {
        _ if !metric.has_tag(Tag::Speed) => None,
        Metric::Series(Series::Session, _) => incomplete_sessions(metric, case),
        // `good_ratio` counts a turn that a failure cost as a request that was not good.
        Metric::Scalar(Scalar::GoodRatio) if case.pooled.requests.abandoned == 0 => cut_off_turns(case),
        _ => skipped_turns(metric, case).or_else(|| cut_off_turns(case)),
    }
}

fn is_too_many_missing(metric: Metric, missing: u64, total: u64) -> bool {
    let max_share = match metric {
        Metric::Series(_, Statistic::Max) => 0.0,
        Metric::Series(series, Statistic::Min) if series.is_speed() => 0.0,
        Metric::Series(_, statistic) => match statistic.per_mille() {
            Some(per_mille) => MAX_MISSING_SHARE_OF_TAIL * (1000 - per_mille) as f64 / 1000.0,
            None => MAX_MISSING_SHARE,
        },
        Metric::Scalar(_) => MAX_MISSING_SHARE,
    };
    missing as f64 > max_share * total as f64
}

fn incomplete_sessions(metric: Metric, case: &CaseSummary) -> Option<String> {
    let sessions = case.pooled.sessions?;
    let incomplete = sessions.started.saturating_sub(sessions.completed);
    let fix = if 2 * sessions.cut_off > incomplete {
        "set `load.sessions` in place of `load.duration`, so that every session ends"
    } else {
        "remove the cause of the failed or abandoned turns"
    };
    is_too_many_missing(metric, incomplete, sessions.started).then(|| {
        format!("{incomplete} of {} sessions did not complete, and may be the slowest; {fix}", sessions.started)
    })
}

fn skipped_turns(metric: Metric, case: &CaseSummary) -> Option<String> {
    let requests = case.pooled.requests;
    let turns = requests.attempted.saturating_add(requests.skipped);
    let fix = match requests.abandoned {
        0 => "remove the cause of the failed turns, or gate `good_ratio`",
        _ => "lower `request.cancel.ratio`",
    };
    is_too_many_missing(metric, requests.skipped, turns).then(|| {
        format!("{} of {turns} turns were skipped, and would have had the longest prompts; {fix}", requests.skipped)
    })
}

fn cut_off_turns(case: &CaseSummary) -> Option<String> {
    let unsent = case.pooled.sessions?.cut_off_turns;
    let turns = case.pooled.requests.attempted.saturating_add(unsent);
    (unsent as f64 > MAX_CUT_OFF_SHARE * turns as f64).then(|| {
        format!(
            "`load.duration` cut off {unsent} of {turns} turns, which would have had the longest prompts; raise it, or set `load.sessions` in its place"
        )
    })
}

/// Returns an objection if the duration cut sessions off before their prompts were as long as the reference's.
pub(super) fn shorter_prompts(metric: Metric, case: &CaseSummary, reference: &CaseSummary) -> Option<String> {
    let share = case.pooled.metrics.input_tokens?.mean / reference.pooled.metrics.input_tokens?.mean;
    (case.load.counts_sessions && share < MIN_PROMPT_SHARE && metric.has_tag(Tag::Speed)).then(|| {
        format!(
            "its prompts had {}% of the reference's tokens, as its sessions had fewer turns or shorter replies; set `load.sessions` and `request.ignore_eos`",
            (100.0 * share).floor()
        )
    })
}
