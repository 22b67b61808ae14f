//! The spec's `load.search`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Percent, Problem,
    load::Rate,
    values::{Count, OneOrMany},
};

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
    /// Finer than this, a step would be lost in the rounding of rates.
    const FINEST: f64 = 0.001;

    pub fn initial_rates(&self) -> Vec<f64> {
        self.initial_rates.as_slice().iter().map(|rate| rate.0).collect()
    }

    /// The highest rate that each step may try, for which its entries are made.
    pub(super) fn ceilings(&self) -> Vec<f64> {
        let initial = self.initial_rates();
        let highest = initial.iter().copied().fold(Rate::LOWEST, f64::max);
        let doubled = (1..).map(|times| (highest * 2f64.powi(times)).min(Rate::HIGHEST));
        initial.into_iter().chain(doubled).take(self.max_steps.0 as usize).collect()
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        let (mut problems, rates) = (Vec::new(), self.initial_rates());
        let mut add = |key: &str, message: String, fix: &str| {
            problems.push(Problem::new(&format!("load.search.{key}"), message, fix));
        };
        if rates.is_empty() {
            add("initial_rates", "`initial_rates` is empty".into(), "list at least one rate");
        } else if rates.len() > self.max_steps.0 as usize {
            let message = format!("{} initial rates are more than `max_steps`", rates.len());
            add("initial_rates", message, "raise `max_steps`, which counts them too");
        } else if let Some(index) = (0..rates.len()).find(|&index| rates[..index].contains(&rates[index])) {
            add(&format!("initial_rates.{index}"), format!("rate {} is listed twice", rates[index]), "list it once");
        }
        if let Some((message, fix)) = self.resolution.ambiguity() {
            add("resolution", message, &fix);
        } else if self.resolution.share() < Self::FINEST {
            add("resolution", "`resolution` is finer than a search can tell".into(), "use 0.1% or more");
        }
        problems
    }
}
