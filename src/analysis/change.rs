//! How much a metric changed between two sets of repeats, and how sure that is.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::Verdict;
use crate::metric::Worse;

/// A change that is exactly its allowance passes, however it was rounded.
const ROUNDING: f64 = 1e-12;
/// The normal quantile that makes a planned number of repeats enough four times in five.
const LIKELY: f64 = 0.84;
const MOST_REPEATS: usize = 1000;

/// Noise is mostly in proportion, so this works on logarithms. Where a value is zero, it works on differences.
#[derive(Clone, Copy)]
pub(super) struct RelativeChange {
    /// The means of the repeats: geometric ones, on logarithms.
    pub reference: f64,
    pub value: f64,
    is_logarithmic: bool,
    center: f64,
    /// `None` with a single repeat on either side.
    error: Option<Spread>,
    repeats: usize,
}

#[derive(Clone, Copy)]
struct Spread {
    standard_error: f64,
    freedom: f64,
}

impl Spread {
    /// Student's t, for a two-sided 95% interval.
    fn factor(freedom: f64) -> f64 {
        StudentsT::new(0.0, 1.0, freedom.max(1.0)).expect("the degrees of freedom are positive").inverse_cdf(0.975)
    }

    fn around(self, center: f64) -> [f64; 2] {
        let reach = Self::factor(self.freedom) * self.standard_error;
        [center - reach, center + reach]
    }

    /// That of the mean of `values`.
    fn of_mean(values: &[f64]) -> Option<Self> {
        let (count, mean) = (values.len() as f64, mean(values));
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        (count > 1.0).then(|| Self { standard_error: (squares / (count - 1.0) / count).sqrt(), freedom: count - 1.0 })
    }

    /// That of a difference of two means, after Welch.
    fn of_difference(self, other: Self) -> Self {
        let [(own, own_freedom), (others, other_freedom)] =
            [self, other].map(|spread| (spread.standard_error.powi(2), spread.freedom));
        let weights = own * own / own_freedom + others * others / other_freedom;
        let freedom = if weights > 0.0 { (own + others).powi(2) / weights } else { own_freedom };
        Self { standard_error: (own + others).sqrt(), freedom }
    }
}

fn mean(values: &[f64]) -> f64 {
    // About the first, so that equal values give just that value.
    values[0] + values.iter().map(|value| value - values[0]).sum::<f64>() / values.len() as f64
}

/// The 95% interval of the mean of `values`, which are never negative.
pub(super) fn interval_of_mean(values: &[f64]) -> Option<[f64; 2]> {
    Some(Spread::of_mean(values)?.around(mean(values)).map(|end| end.max(0.0)))
}

impl RelativeChange {
    /// Neither side is empty. With `is_paired`, each repeat is held against the one of the same number.
    pub fn between(reference: &[f64], values: &[f64], is_paired: bool) -> Self {
        let is_logarithmic = reference.iter().chain(values).all(|&value| value > 0.0);
        let scaled = |side: &[f64]| -> Vec<f64> {
            side.iter().map(|&value| if is_logarithmic { value.ln() } else { value }).collect()
        };
        let (before, after) = (scaled(reference), scaled(values));
        let error = if is_paired && before.len() == after.len() {
            Spread::of_mean(&after.iter().zip(&before).map(|(after, before)| after - before).collect::<Vec<_>>())
        } else {
            Spread::of_mean(&before).zip(Spread::of_mean(&after)).map(|(before, after)| before.of_difference(after))
        };
        let middle = |side: &[f64], scaled: &[f64]| match is_logarithmic {
            true => side[0] * (mean(scaled) - scaled[0]).exp(),
            false => mean(side),
        };
        Self {
            reference: middle(reference, &before),
            value: middle(values, &after),
            is_logarithmic,
            center: mean(&after) - mean(&before),
            error,
            repeats: before.len().min(after.len()),
        }
    }

    /// The change if the new values were `factor` times what they are.
    pub fn scaled(&self, factor: f64) -> Self {
        let shift = if self.is_logarithmic { factor.ln() } else { (factor - 1.0) * self.value };
        Self { value: factor * self.value, center: self.center + shift, ..*self }
    }

    /// As a share of the reference. A rise from zero has none.
    fn as_share(&self, change: f64) -> Option<f64> {
        match change {
            _ if self.is_logarithmic => Some(change.exp_m1()),
            0.0 => Some(0.0),
            _ => Some(change / self.reference).filter(|_| self.reference > 0.0).map(|share| share.max(-1.0)),
        }
        .filter(|share| share.is_finite())
    }

    pub fn share(&self) -> Option<f64> {
        self.as_share(self.center)
    }

    pub fn has_repeats(&self) -> bool {
        self.error.is_some()
    }

    pub fn interval(&self) -> Option<[f64; 2]> {
        let [low, high] = self.error?.around(self.center);
        Some([self.as_share(low)?, self.as_share(high)?])
    }

    /// The changes that are allowed.
    fn bounds(&self, worse: Worse, allowance: f64) -> [f64; 2] {
        let scaled = |share: f64| if self.is_logarithmic { share.max(-1.0).ln_1p() } else { share * self.reference };
        [
            if worse == Worse::Higher { f64::NEG_INFINITY } else { scaled(-allowance) - ROUNDING },
            if worse == Worse::Lower { f64::INFINITY } else { scaled(allowance) + ROUNDING },
        ]
    }

    pub fn verdict(&self, worse: Worse, allowance: f64) -> Verdict {
        let [least, most] = self.bounds(worse, allowance);
        match self.error.map_or([self.center; 2], |error| error.around(self.center)) {
            [low, high] if least <= low && high <= most => Verdict::Pass,
            [low, high] if high < least || most < low => Verdict::Fail,
            _ => Verdict::Inconclusive,
        }
    }

    /// How many more repeats would likely decide it, if the change and the noise are what they seem.
    pub fn more_repeats(&self, worse: Worse, allowance: f64) -> Option<usize> {
        let (Spread { standard_error, freedom }, now) = (self.error?, self.repeats as f64);
        let [least, most] = self.bounds(worse, allowance);
        let room = (self.center - least).abs().min((self.center - most).abs());
        let is_short = |&total: &usize| {
            let factor = Spread::factor(freedom * (total as f64 - 1.0) / (now - 1.0));
            (factor + LIKELY) * standard_error * (now / total as f64).sqrt() > room
        };
        let totals: Vec<usize> = (self.repeats + 1..=MOST_REPEATS).collect();
        totals.get(totals.partition_point(is_short)).map(|total| total - self.repeats)
    }
}
