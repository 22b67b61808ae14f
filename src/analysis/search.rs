//! The search for the highest load that passes the gates: which load to try next, and what the trials add up to.
//!
//! The load doubles until one fails, or halves until one passes. Then the range between the two is bisected. A load's
//! level is its rate, its concurrency or its speed.

use super::format::{SearchResult, Verdict};
use crate::{
    spec::{Search, SearchBy},
    text::serialized_name,
};

/// One load that a search measured.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trial {
    pub level: f64,
    pub verdict: Verdict,
    /// Whether the server stopped answering, which ends the search.
    pub is_server_lost: bool,
}

/// The range in which the limit lies, as far as the trials show.
#[derive(Clone, Copy)]
struct Bracket {
    highest_passing: Option<f64>,
    /// The trial with the lowest level above that. It failed, or it was inconclusive.
    next_above: Option<Trial>,
}

impl Bracket {
    fn of(trials: &[Trial]) -> Self {
        let passing = trials.iter().filter(|trial| trial.verdict == Verdict::Pass);
        let highest_passing = passing.map(|trial| trial.level).max_by(f64::total_cmp);
        let next_above = trials_above(trials, highest_passing).min_by(|a, b| a.level.total_cmp(&b.level));
        Self { highest_passing, next_above }
    }
}

/// Returns the trials above a level, or all of them if there is no such level.
fn trials_above(trials: &[Trial], level: Option<f64>) -> impl Iterator<Item = Trial> {
    trials.iter().copied().filter(move |trial| level.is_none_or(|level| trial.level > level))
}

fn is_within_resolution(search: &Search, low: f64, high: f64) -> bool {
    let are_neighbours = search.by == SearchBy::Concurrency && high - low <= 1.0;
    are_neighbours || high - low <= low * search.resolution.fraction() * (1.0 + 1e-9)
}

/// Returns the level to measure next, or `None` if the search is over.
pub(crate) fn next_level(search: &Search, trials: &[Trial]) -> Option<f64> {
    if trials.iter().any(|trial| trial.is_server_lost) {
        return None;
    }
    if let Some(&initial_level) = search.initial_levels().get(trials.len()) {
        return Some(initial_level);
    }

    let bracket = Bracket::of(trials);
    let range = search.level_range();
    let mut level = match (bracket.highest_passing, bracket.next_above) {
        (Some(low), None) => 2.0 * low,
        (None, Some(high)) if high.verdict == Verdict::Fail => high.level / 2.0,
        (Some(low), Some(high)) if !is_within_resolution(search, low, high.level) => match search.by {
            SearchBy::Concurrency => low.midpoint(high.level),
            // The level is rounded to five digits, which keeps the case's name short.
            SearchBy::Rate | SearchBy::Speed => format!("{:.4e}", low.midpoint(high.level)).parse().ok()?,
        },
        _ => return None,
    };
    if search.by == SearchBy::Concurrency {
        level = level.floor().min(*range.end());
    }
    let is_new = trials.iter().all(|trial| trial.level != level);
    (trials.len() < search.step_limit() && is_new && range.contains(&level)).then_some(level)
}

/// Returns what the trials of one variant show.
pub(super) fn summarize_search(search: &Search, variant: Option<String>, trials: &[Trial]) -> SearchResult {
    let bracket = Bracket::of(trials);
    let highest_passing = bracket.highest_passing;
    let failing = trials_above(trials, highest_passing).filter(|trial| trial.verdict == Verdict::Fail);
    let lowest_failing = failing.map(|trial| trial.level).min_by(f64::total_cmp);
    let ends = highest_passing.zip(lowest_failing);
    let mut result = SearchResult {
        variant,
        point: None,
        by: search.by,
        highest_passing,
        lowest_failing,
        highest_passing_rate: highest_passing.filter(|_| search.by == SearchBy::Rate),
        lowest_failing_rate: lowest_failing.filter(|_| search.by == SearchBy::Rate),
        found_limit: ends.is_some_and(|(low, high)| is_within_resolution(search, low, high)),
        // A search has the best verdict of its trials.
        verdict: trials.iter().map(|trial| trial.verdict).min().unwrap_or(Verdict::Inconclusive),
        reason: "the limit was found, within the resolution".into(),
    };

    if let Some(lost) = trials.iter().find(|trial| trial.is_server_lost) {
        let reason = format!(
            "the limit was not found: the server stopped answering at {}; read its log, and search again",
            describe_level(search.by, lost.level)
        );
        return SearchResult { found_limit: false, verdict: Verdict::Inconclusive, reason, ..result };
    }
    if !result.found_limit {
        result.reason = explain_missing_limit(search, bracket);
    }
    let is_failure_below_pass =
        |trial: &&Trial| trial.verdict == Verdict::Fail && highest_passing.is_some_and(|level| trial.level < level);
    if let Some(trial) = trials.iter().find(is_failure_below_pass) {
        let noun = serialized_name(search.by);
        result.reason +=
            &format!("; the lower {noun} {} failed, so passing does not follow the {noun} alone", trial.level);
    }
    result
}

fn describe_level(by: SearchBy, level: f64) -> String {
    match by {
        SearchBy::Rate => format!("{level} a second"),
        SearchBy::Concurrency | SearchBy::Speed => format!("{} {level}", serialized_name(by)),
    }
}

fn explain_missing_limit(search: &Search, bracket: Bracket) -> String {
    let noun = serialized_name(search.by);
    let fix = format!("raise `max_steps`, or start nearer with `{}`", search.by.initial_key());
    match (bracket.highest_passing, bracket.next_above) {
        (_, Some(Trial { level, verdict: Verdict::Inconclusive, .. })) => {
            format!("the limit was not found: the gates were inconclusive at {}", describe_level(search.by, level))
        }
        (Some(_), Some(_)) => format!("the limit was not found within the resolution; {fix}"),
        (Some(level), None) if search.by == SearchBy::Concurrency && level == *search.level_range().end() => {
            format!("the limit was not found: the search stops at concurrency {level}; raise its `max_concurrency`")
        }
        (Some(_), None) => format!("the limit was not found: no higher {noun} failed; {fix}"),
        (None, _) => format!("the limit was not found: no {noun} passed; start lower, or check the gates"),
    }
}
