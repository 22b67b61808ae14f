//! Tells the user why noise left a regression gate undecided, and what this setup could decide.

use super::relative_change::{NoiseSource, RelativeChange};
use crate::{analysis::format::CaseLoad, metric::Direction};

/// Returns the reason of a gate whose interval spans its allowance.
pub(super) fn explain_undecided(
    change: &RelativeChange,
    source: NoiseSource,
    worse: Direction,
    allowance: f64,
    load: &CaseLoad,
) -> String {
    let key = if load.repeat_range.is_some() { "load.repeats.max" } else { "load.repeats" };
    let remedy = match source {
        NoiseSource::LatestRun => {
            return "the baseline's latest run is far from those before it, and the verdict depends on which is right; \
                    add another run to the baseline"
                .into();
        }
        NoiseSource::Repeats => format!("for less, raise `{key}` or `load.{}`", load.unit()),
        NoiseSource::ReferenceRepeats => "for less, make the reference again with more repeats".into(),
        NoiseSource::FewRuns => "for less, add runs to the baseline".into(),
        NoiseSource::Runs => "the noise is between runs, so for less, use steadier machines or variants".into(),
    };
    match change.decidable_allowance(worse) {
        None => format!("its interval spans the allowance, and is too wide to decide any; {remedy}"),
        Some(decidable) if decidable <= allowance => format!(
            "its interval spans the allowance: the change is too near that to tell, though this setup can decide an \
             allowance of about {}",
            format_allowance(decidable)
        ),
        Some(decidable) => format!(
            "its interval spans the allowance: this setup can decide an allowance of about {}; {remedy}",
            format_allowance(decidable)
        ),
    }
}

/// Formats an allowance as a percentage, rounded up so that it is still enough.
pub(super) fn format_allowance(share: f64) -> String {
    let steps_per_percent = if share < 0.1 { 10.0 } else { 1.0 };
    // A share such as 0.07 is a little over 7% as a binary number.
    let steps = (100.0 * share * steps_per_percent - 1e-9).ceil().max(0.0);
    format!("{}%", steps / steps_per_percent)
}
