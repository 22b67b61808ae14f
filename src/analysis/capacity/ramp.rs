//! Says at which rate a ramp broke the SLO.

use super::slo_share::MIN_GOOD_PERCENT;
use crate::{
    analysis::format::{CaseSummary, RampFigures, RampPart},
    spec::Pace,
};

const NO_CAPACITY: &str = "a ramp's figures mix all its rates, and show no capacity";

pub(crate) fn ramp_figures(parts: Vec<RampPart>) -> RampFigures {
    RampFigures { slo_broke_at_rate: parts.iter().find(|part| has_broken(part)).map(|part| part.from_rate), parts }
}

fn has_broken(part: &RampPart) -> bool {
    100 * part.missed > (100 - MIN_GOOD_PERCENT) * part.requests
}

fn has_held(part: &RampPart) -> bool {
    100 * part.good >= MIN_GOOD_PERCENT * part.requests
}

/// Returns what a reader of a ramp's figures must know, or `None` for any other load.
pub(crate) fn ramp_warning(case: &CaseSummary) -> Option<String> {
    let Pace::Ramp { .. } = case.load.pace else { return None };
    let Some(figures) = &case.ramp else {
        return Some(format!("{NO_CAPACITY}; add an `slo` to learn at which rate it breaks"));
    };
    let caution = if case.validity_issues.is_empty() { "" } else { ", as far as its doubts let it show" };
    let outcome = describe_parts(&figures.parts, case.load.unit());
    Some(format!("{outcome}{caution}; {NO_CAPACITY}, so confirm a rate with `load.search`"))
}

fn describe_parts(parts: &[RampPart], unit: &str) -> String {
    let Some(first_broken) = parts.iter().position(has_broken) else {
        return match parts.last() {
            Some(last) if parts.iter().all(has_held) => {
                format!("the SLO held while the rate rose to {} {unit} a second", format_rate(last.to_rate))
            }
            _ => "too few replies could be held to the SLO to show where it breaks".into(),
        };
    };
    let broken = parts[first_broken];
    let mut text = format!(
        "the SLO first broke between {} and {} {unit} a second, where {} of {} requests missed it",
        format_rate(broken.from_rate),
        format_rate(broken.to_rate),
        broken.missed,
        broken.requests
    );
    if let Some(held) = parts[first_broken..].iter().rfind(|part| has_held(part)) {
        text += &format!(", though it held again at {}", format_rate(held.to_rate));
    }
    text
}

/// Writes a rate to three significant digits.
fn format_rate(rate: f64) -> String {
    let decimals = (2.0 - rate.log10().floor()) as usize;
    format!("{rate:.decimals$}")
}
