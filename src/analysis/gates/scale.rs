//! The scale on which a metric's values are averaged and compared.

use super::statistics::mean;
use crate::metric::Direction;

/// A normal value is below this many standard deviations 19 times in 20.
const POWER_QUANTILE: f64 = 1.645;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChangeScale {
    /// This is the usual scale, because noise is mostly proportional to the value.
    Logarithmic,
    /// This scale is used if any value is zero.
    Linear,
}

impl ChangeScale {
    pub fn suited_to<'a>(values: impl IntoIterator<Item = &'a f64>) -> Self {
        if values.into_iter().all(|&value| value > 0.0) { Self::Logarithmic } else { Self::Linear }
    }

    pub fn apply(self, values: &[f64]) -> Vec<f64> {
        match self {
            Self::Logarithmic => values.iter().map(|value| value.ln()).collect(),
            Self::Linear => values.to_vec(),
        }
    }

    /// Returns the geometric or the arithmetic mean.
    pub fn average(self, values: &[f64]) -> f64 {
        match self {
            Self::Logarithmic => values[0] * (mean(&self.apply(values)) - values[0].ln()).exp(),
            Self::Linear => mean(values),
        }
    }

    /// Converts a difference on this scale to a share of the reference. A rise from zero has none.
    pub fn difference_to_share(self, difference: f64, reference: f64) -> Option<f64> {
        let share = match self {
            Self::Logarithmic => difference.exp_m1(),
            Self::Linear if difference == 0.0 => 0.0,
            Self::Linear if reference > 0.0 => (difference / reference).max(-1.0),
            Self::Linear => return None,
        };
        (difference.is_finite() && share.is_finite()).then_some(share)
    }

    pub fn share_to_difference(self, share: f64, reference: f64) -> f64 {
        match self {
            Self::Logarithmic => share.max(-1.0).ln_1p(),
            Self::Linear => share * reference,
        }
    }

    /// Returns the allowance that an unchanged run would pass 19 times in 20, if its difference from the reference has
    /// this standard deviation, and its interval this margin.
    pub fn decidable_allowance(self, margin: f64, deviation: f64, worse: Direction, reference: f64) -> Option<f64> {
        let reach = margin + POWER_QUANTILE * deviation;
        let worst_difference = if worse == Direction::Lower { -reach } else { reach };
        self.difference_to_share(worst_difference, reference).map(f64::abs)
    }
}
