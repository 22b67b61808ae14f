//! Works out whether a run is precise enough for later runs to decide their regression gates against it.

use statrs::distribution::{ChiSquared, ContinuousCDF};

use super::{
    advice::format_allowance,
    comparison::{Reference, differs_between_repeats, values_of},
    repeat_noise::Pairing,
    scale::ChangeScale,
    selection::with_selected,
    shares::least_margin_of_share,
    statistics::{StandardError, Stopping},
};
use crate::{
    analysis::format::{CaseLoad, CaseSummary},
    metric::{Direction, Metric},
    spec::{CachePolicy, Gate},
};

/// A baseline stops repeating only if it is precise enough with a variance that the true one exceeds this rarely.
const VARIANCE_ERROR_PROBABILITY: f64 = 0.05;

/// How well one case can serve as the baseline of one gate.
#[derive(Default)]
pub(crate) struct BaselineFitness {
    pub needs_more_repeats: bool,
    /// Why later runs are likely to leave the gate undecided, if they are.
    pub warning: Option<String>,
}

/// Returns a case's fitness for a gate, or `None` if the gate limits no regression of this case.
pub(crate) fn baseline_fitness(gate: &Gate, case: &CaseSummary, policy: CachePolicy) -> Option<BaselineFitness> {
    let allowance = gate.max_regression.as_ref()?.fraction();
    let metric = Metric::parse(&gate.metric)?;
    with_selected(gate, case, Reference::None, |case, _| assess(metric, allowance, case, policy))
}

fn assess(metric: Metric, allowance: f64, case: &CaseSummary, policy: CachePolicy) -> BaselineFitness {
    // Such a case has its own warning, and more repeats would not make it a baseline.
    if case.has_many_failures() {
        return BaselineFitness::default();
    }
    let values = match values_of(metric, case.each_repeat(), " in a repeat") {
        Ok(values) => values,
        Err(reason) => {
            let warning = format!("no later run can decide a regression of `{metric}` against this one: {reason}");
            return BaselineFitness { needs_more_repeats: false, warning: Some(warning) };
        }
    };
    let has_other_work = differs_between_repeats(case, policy);
    let pairing = if has_other_work { Pairing::Paired } else { Pairing::Independent };
    let Some(mut forecast) = Forecast::new(&values, metric.worse_direction(), &case.load, pairing) else {
        return BaselineFitness::default();
    };
    if let Some(margin) = least_margin_of_share(metric, case.each_repeat(), forecast.stopping) {
        forecast.least_margin = forecast.scale.small_difference(margin, forecast.average);
    }

    // Pairing will remove the part of the spread that is due to the work, and one run cannot show how large that is.
    let likely = forecast.likely_allowance().filter(|&likely| likely > allowance && pairing == Pairing::Independent);
    let warning = likely.map(|likely| {
        format!(
            "`{metric}` varies so much between repeats that later runs can decide an allowance of about {} against this \
             one, and its gate has {}; raise `load.repeats` or `load.{}`",
            format_allowance(likely),
            format_allowance(allowance),
            case.load.unit()
        )
    });
    BaselineFitness { needs_more_repeats: !forecast.is_precise_enough(allowance), warning }
}

/// What a baseline's repeats let a later run of the same spec decide, if that run is as noisy.
pub(super) struct Forecast {
    /// The standard error that the later run's difference from the baseline will have.
    error: StandardError,
    least_margin: f64,
    baseline_degrees_of_freedom: f64,
    scale: ChangeScale,
    stopping: Stopping,
    worse: Direction,
    average: f64,
}

impl Forecast {
    /// Returns `None` for a single repeat, whose noise is not known.
    pub fn new(values: &[f64], worse: Direction, load: &CaseLoad, pairing: Pairing) -> Option<Self> {
        let scale = ChangeScale::suited_to(values);
        let baseline = StandardError::of_mean(&scale.apply(values))?;
        let variance = baseline.repeat_variance();
        let error = match pairing {
            Pairing::Paired => StandardError::of_repeats(2.0 * variance, baseline.effective_repeats),
            Pairing::Independent => {
                StandardError::of_difference(baseline, StandardError::of_repeats(variance, load.max_repeats().into()))
            }
        };
        Some(Self {
            error,
            least_margin: 0.0,
            baseline_degrees_of_freedom: baseline.degrees_of_freedom,
            scale,
            stopping: Stopping::of(load),
            worse,
            average: scale.average(values),
        })
    }

    fn likely_allowance(&self) -> Option<f64> {
        self.allowance_with(self.error)
    }

    /// Returns whether an unchanged run would pass 19 times in 20, even if these repeats agree more than is usual.
    pub fn is_precise_enough(&self, allowance: f64) -> bool {
        let distribution = ChiSquared::new(self.baseline_degrees_of_freedom).expect("there are two repeats or more");
        let variance_factor = self.baseline_degrees_of_freedom / distribution.inverse_cdf(VARIANCE_ERROR_PROBABILITY);
        let largest_error = StandardError { value: self.error.value * variance_factor.sqrt(), ..self.error };
        self.allowance_with(largest_error).is_some_and(|decidable| decidable <= allowance)
    }

    fn allowance_with(&self, error: StandardError) -> Option<f64> {
        let margin = error.margin(self.stopping).max(self.least_margin);
        self.scale.decidable_allowance(margin, error.value, self.worse, self.average)
    }
}
