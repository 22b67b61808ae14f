//! Defines the spec's `load.search`, which looks for the highest rate that passes the gates.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    pace::Rate,
    values::{Count, OneOrMany, Percent},
};
use crate::document::Problem;

/// At a finer resolution than this, a step would be lost in the rounding of rates.
const MIN_RESOLUTION: f64 = 0.001;

/// Looks for the highest rate that passes the gates, by doubling and then by bisection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Search {
    /// The rates that are measured first, in requests a second.
    pub initial_rates: OneOrMany<Rate>,
    /// The most rates that are measured, the initial ones included.
    pub max_steps: Count<64>,
    /// It ends when the lowest failing rate is within this share of the highest passing one, such as 0.1 or `10%`.
    pub resolution: Percent,
}

impl Default for Search {
    fn default() -> Self {
        Self { initial_rates: OneOrMany::Many(vec![Rate(1.0)]), max_steps: Count(8), resolution: Percent::Share(0.1) }
    }
}

impl Search {
    pub fn initial_rates(&self) -> Vec<f64> {
        self.initial_rates.as_slice().iter().map(|rate| rate.0).collect()
    }

    /// Returns the highest rate that each step may try. The step's population entries are made for that rate.
    pub(super) fn max_rates(&self) -> Vec<f64> {
        let initial_rates = self.initial_rates();
        let highest_initial = initial_rates.iter().copied().fold(Rate::MIN, f64::max);
        let doubled_rates = (1..).map(|doublings| (highest_initial * 2f64.powi(doublings)).min(Rate::MAX));
        initial_rates.into_iter().chain(doubled_rates).take(self.max_steps.0 as usize).collect()
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        problems.extend(self.check_initial_rates());
        problems.extend(self.check_resolution());
        problems
    }

    fn check_initial_rates(&self) -> Option<Problem> {
        let path = "load.search.initial_rates";
        let rates = self.initial_rates();
        if rates.is_empty() {
            return Some(Problem::new(path, "`initial_rates` is empty", "list at least one rate"));
        }
        if rates.len() > self.max_steps.0 as usize {
            let message = format!("{} initial rates are more than `max_steps`", rates.len());
            return Some(Problem::new(path, message, "raise `max_steps`, which counts them too"));
        }
        for (index, rate) in rates.iter().enumerate() {
            if rates[..index].contains(rate) {
                let message = format!("rate {rate} is listed twice");
                return Some(Problem::new(&format!("{path}.{index}"), message, "list it once"));
            }
        }
        None
    }

    fn check_resolution(&self) -> Option<Problem> {
        let path = "load.search.resolution";
        if self.resolution.fraction() < MIN_RESOLUTION {
            return Some(Problem::new(path, "`resolution` is finer than a search can tell", "use 0.1% or more"));
        }
        self.resolution.check(path)
    }
}
