//! The search for the highest rate that passes the gates: which rate to try next, and what the trials add up to.
//!
//! The rate doubles until one fails, or halves until one passes. Then the range between the two is bisected.

use super::format::{SearchResult, Verdict};
use crate::spec::{Rate, Search};

/// One rate that a search measured.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trial {
    pub rate: f64,
    pub verdict: Verdict,
    /// Whether the server stopped answering, which ends the search.
    pub is_server_lost: bool,
}

/// The range in which the limit lies, as far as the trials show.
#[derive(Clone, Copy)]
struct Bracket {
    highest_passing_rate: Option<f64>,
    /// The trial with the lowest rate above that. It failed, or it was inconclusive.
    next_above: Option<Trial>,
}

impl Bracket {
    fn of(trials: &[Trial]) -> Self {
        let passing = trials.iter().filter(|trial| trial.verdict == Verdict::Pass);
        let highest_passing_rate = passing.map(|trial| trial.rate).max_by(f64::total_cmp);
        let next_above = trials_above(trials, highest_passing_rate).min_by(|a, b| a.rate.total_cmp(&b.rate));
        Self { highest_passing_rate, next_above }
    }
}

/// Returns the trials above a rate, or all of them if there is no such rate.
fn trials_above(trials: &[Trial], rate: Option<f64>) -> impl Iterator<Item = Trial> {
    trials.iter().copied().filter(move |trial| rate.is_none_or(|rate| trial.rate > rate))
}

fn is_within_resolution(search: &Search, low: f64, high: f64) -> bool {
    high - low <= low * search.resolution.fraction() * (1.0 + 1e-9)
}

/// Returns the rate to measure next, or `None` if the search is over.
pub(crate) fn next_rate(search: &Search, trials: &[Trial]) -> Option<f64> {
    if trials.iter().any(|trial| trial.is_server_lost) {
        return None;
    }
    if let Some(&initial_rate) = search.initial_rates().get(trials.len()) {
        return Some(initial_rate);
    }

    let bracket = Bracket::of(trials);
    let rate = match (bracket.highest_passing_rate, bracket.next_above) {
        (Some(low), None) => 2.0 * low,
        (None, Some(high)) if high.verdict == Verdict::Fail => high.rate / 2.0,
        (Some(low), Some(high)) if !is_within_resolution(search, low, high.rate) => {
            // The rate is rounded to five digits, which keeps the case's name short.
            format!("{:.4e}", low.midpoint(high.rate)).parse().ok()?
        }
        _ => return None,
    };
    let has_steps_left = trials.len() < search.max_steps.0 as usize;
    (has_steps_left && (Rate::MIN..=Rate::MAX).contains(&rate)).then_some(rate)
}

/// Returns what the trials of one variant show.
pub(super) fn summarize_search(search: &Search, variant: Option<String>, trials: &[Trial]) -> SearchResult {
    let bracket = Bracket::of(trials);
    let highest_passing_rate = bracket.highest_passing_rate;
    let failing = trials_above(trials, highest_passing_rate).filter(|trial| trial.verdict == Verdict::Fail);
    let lowest_failing_rate = failing.map(|trial| trial.rate).min_by(f64::total_cmp);

    if let Some(lost) = trials.iter().find(|trial| trial.is_server_lost) {
        let reason = format!(
            "the limit was not found: the server stopped answering at {} a second; read its log, and search again",
            lost.rate
        );
        let verdict = Verdict::Inconclusive;
        return SearchResult {
            variant,
            point: None,
            highest_passing_rate,
            lowest_failing_rate,
            found_limit: false,
            verdict,
            reason,
        };
    }

    let ends = highest_passing_rate.zip(lowest_failing_rate);
    let found_limit = ends.is_some_and(|(low, high)| is_within_resolution(search, low, high));
    let mut reason =
        if found_limit { "the limit was found, within the resolution".into() } else { explain_missing_limit(bracket) };
    let is_failure_below_pass =
        |trial: &&Trial| trial.verdict == Verdict::Fail && highest_passing_rate.is_some_and(|rate| trial.rate < rate);
    if let Some(trial) = trials.iter().find(is_failure_below_pass) {
        reason += &format!("; the lower rate {} failed, so passing does not follow the rate alone", trial.rate);
    }

    // A search has the best verdict of its trials.
    let verdict = trials.iter().map(|trial| trial.verdict).min().unwrap_or(Verdict::Inconclusive);
    SearchResult { variant, point: None, highest_passing_rate, lowest_failing_rate, found_limit, verdict, reason }
}

fn explain_missing_limit(bracket: Bracket) -> String {
    let fix = "raise `max_steps`, or start nearer with `initial_rates`";
    match (bracket.highest_passing_rate, bracket.next_above) {
        (_, Some(Trial { rate, verdict: Verdict::Inconclusive, .. })) => {
            format!("the limit was not found: the gates were inconclusive at {rate} a second")
        }
        (Some(_), Some(_)) => format!("the limit was not found within the resolution; {fix}"),
        (Some(_), None) => format!("the limit was not found: no higher rate failed; {fix}"),
        (None, _) => "the limit was not found: no rate passed; start lower, or check the gates".into(),
    }
}
