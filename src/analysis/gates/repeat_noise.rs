//! Estimates how much the noise between repeats blurs the difference between a case and its reference's runs.

use super::statistics::{StandardError, Stopping, mean};

/// Says whether each repeat is compared with the reference's repeat of the same number.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pairing {
    Paired,
    Independent,
}

/// A metric's values in the repeats of a case and of one run of its reference. Each side has at least one.
#[derive(Clone)]
pub(super) struct RepeatValues {
    pub case: Vec<f64>,
    pub reference: Vec<f64>,
}

impl RepeatValues {
    pub fn difference(&self) -> f64 {
        mean(&self.case) - mean(&self.reference)
    }
}

/// The noise between repeats, as it affects the mean difference from the reference's runs.
#[derive(Clone, Copy)]
pub(super) struct RepeatNoise {
    pub error: StandardError,
    /// The variance that this noise gives the mean of one of the reference's runs. It is zero if that is not known.
    pub reference_run_variance: f64,
    /// Whether the reference has the larger part of the error, which more repeats of the case cannot lessen.
    pub is_mostly_in_reference: bool,
}

impl RepeatNoise {
    /// Returns `None` if there are too few repeats to tell.
    pub fn estimate(runs: &[RepeatValues], pairing: Pairing, stopping: Stopping) -> Option<Self> {
        match pairing {
            Pairing::Paired => Self::of_pairs(runs),
            Pairing::Independent => Self::of_independent_repeats(runs, stopping),
        }
    }

    /// Pairs do not show which side a deviation is from, so this takes no credit for having several runs.
    fn of_pairs(runs: &[RepeatValues]) -> Option<Self> {
        let error_of = |run: &RepeatValues| {
            let differences = run.case.iter().zip(&run.reference).map(|(value, reference)| value - reference);
            StandardError::of_mean(&Vec::from_iter(differences))
        };
        let errors: Vec<StandardError> = runs.iter().filter_map(error_of).collect();
        let average = StandardError::of_average(&errors)?;
        let count = errors.len() as f64;
        let error = StandardError {
            value: average.value * count.sqrt(),
            degrees_of_freedom: average.degrees_of_freedom / count,
            effective_repeats: average.effective_repeats / count,
        };
        Some(Self { error, reference_run_variance: 0.0, is_mostly_in_reference: false })
    }

    fn of_independent_repeats(runs: &[RepeatValues], stopping: Stopping) -> Option<Self> {
        let values = runs.iter().map(|run| &run.case).min_by_key(|values| values.len())?;
        let run_errors: Vec<_> = runs.iter().filter_map(|run| StandardError::of_mean(&run.reference)).collect();
        let reference = StandardError::of_average(&run_errors)?;
        let own = match StandardError::of_mean(values) {
            Some(own) => own,
            // A single repeat is taken to be as noisy as one of the reference.
            None if runs.len() > 1 => {
                StandardError { value: reference.repeat_variance().sqrt(), effective_repeats: 1.0, ..reference }
            }
            None => return None,
        };

        let mut error = StandardError::of_difference(reference, own);
        if stopping == Stopping::Adaptive {
            // A run must not stop early just because its first few repeats happen to agree.
            let pooled_own_variance = pooled_repeat_variance(own, reference) / own.effective_repeats;
            error.value = error.value.max((pooled_own_variance + reference.variance()).sqrt());
        }
        Some(Self {
            error,
            reference_run_variance: reference.variance() * run_errors.len() as f64,
            is_mostly_in_reference: reference.value > own.value,
        })
    }
}

fn pooled_repeat_variance(first: StandardError, second: StandardError) -> f64 {
    let squares = |error: StandardError| error.repeat_variance() * error.degrees_of_freedom;
    (squares(first) + squares(second)) / (first.degrees_of_freedom + second.degrees_of_freedom)
}
