//! The steps of a search for the highest rate that passes, as a function of the rates measured so far.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Verdict;
use crate::spec::{Rate, Search};

/// What a search found. Each rate in it was measured.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SearchResult {
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The highest rate that passed the gates.
    pub highest_passing_rate: Option<f64>,
    /// The lowest rate above that which failed them.
    pub lowest_failing_rate: Option<f64>,
    /// Whether the two are within the resolution.
    pub found_limit: bool,
    /// It passes if any rate did, unless the server stopped answering.
    pub verdict: Verdict,
    /// The outcome in words.
    pub reason: String,
}

/// One rate that a search measured.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trial {
    pub rate: f64,
    pub verdict: Verdict,
    /// The server stopped answering, which ends the search.
    pub is_server_lost: bool,
}

/// The highest rate that passed, and the lowest trial above it.
fn bracket(tried: &[Trial]) -> (Option<f64>, Option<Trial>) {
    let low =
        tried.iter().filter(|trial| trial.verdict == Verdict::Pass).map(|trial| trial.rate).max_by(f64::total_cmp);
    let above = tried.iter().filter(|trial| low.is_none_or(|low| trial.rate > low));
    (low, above.min_by(|a, b| a.rate.total_cmp(&b.rate)).copied())
}

fn is_narrow(search: &Search, low: f64, high: f64) -> bool {
    high - low <= low * search.resolution.share() * (1.0 + 1e-9)
}

/// The rate to measure next, if any is.
pub(crate) fn next_rate(search: &Search, tried: &[Trial]) -> Option<f64> {
    if tried.iter().any(|trial| trial.is_server_lost) {
        return None;
    }
    if let Some(&initial) = search.initial_rates().get(tried.len()) {
        return Some(initial);
    }
    let rate = match bracket(tried) {
        (Some(low), None) => 2.0 * low,
        (None, Some(Trial { rate: high, verdict: Verdict::Fail, .. })) => high / 2.0,
        // Five digits keep a case's name short.
        (Some(low), Some(Trial { rate: high, .. })) if !is_narrow(search, low, high) => {
            format!("{:.4e}", low.midpoint(high)).parse().ok()?
        }
        _ => return None,
    };
    (tried.len() < search.max_steps.0 as usize && (Rate::LOWEST..=Rate::HIGHEST).contains(&rate)).then_some(rate)
}

impl SearchResult {
    pub(super) fn new(search: &Search, variant: Option<String>, tried: &[Trial]) -> Self {
        let (low, above) = bracket(tried);
        let failed =
            tried.iter().filter(|trial| trial.verdict == Verdict::Fail && low.is_none_or(|low| trial.rate > low));
        let high = failed.map(|trial| trial.rate).min_by(f64::total_cmp);
        if let Some(Trial { rate, .. }) = tried.iter().find(|trial| trial.is_server_lost) {
            return Self {
                variant,
                highest_passing_rate: low,
                lowest_failing_rate: high,
                found_limit: false,
                verdict: Verdict::Inconclusive,
                reason: format!(
                    "the limit was not found: the server stopped answering at {rate} a second; read its log, and search again"
                ),
            };
        }
        let found_limit = low.zip(high).is_some_and(|(low, high)| is_narrow(search, low, high));
        let more = "raise `max_steps`, or start nearer with `initial_rates`";
        let mut reason = match (low, above) {
            _ if found_limit => "the limit was found, within the resolution".into(),
            (_, Some(Trial { rate, verdict: Verdict::Inconclusive, .. })) => {
                format!("the limit was not found: the gates were inconclusive at {rate} a second")
            }
            (Some(_), Some(_)) => format!("the limit was not found within the resolution; {more}"),
            (Some(_), None) => format!("the limit was not found: no higher rate failed; {more}"),
            (None, _) => "the limit was not found: no rate passed; start lower, or check the gates".into(),
        };
        if let Some(Trial { rate, .. }) =
            tried.iter().find(|trial| trial.verdict == Verdict::Fail && low.is_some_and(|low| trial.rate < low))
        {
            reason += &format!("; the lower rate {rate} failed, so passing does not follow the rate alone");
        }
        let verdict = tried.iter().map(|trial| trial.verdict).min().unwrap_or(Verdict::Inconclusive);
        Self { variant, highest_passing_rate: low, lowest_failing_rate: high, found_limit, verdict, reason }
    }
}
