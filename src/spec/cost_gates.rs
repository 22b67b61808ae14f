//! Refuses gates on the metrics that follow from `cost` in a spec that lacks it.

use super::{cost::Cost, gate::Gate, variants::Variant};
use crate::{document::Problem, metric::Scalar};

impl Gate {
    /// Returns the key that the gate's metric needs and that this `cost` lacks, if there is one.
    pub fn missing_cost_key(&self, cost: Option<Cost>) -> Option<&'static str> {
        if self.is_on_metric(Scalar::CostPerMillionOutputTokens) && cost.and_then(|cost| cost.per_hour).is_none() {
            return Some("cost.per_hour");
        }
        (self.is_on_metric(Scalar::OutputTokensPerSecondPerDevice) && cost.is_none()).then_some("cost.devices")
    }
}

/// Refuses each gate on a metric that one of its variants has no `cost` for.
pub(super) fn check(variants: &[Variant]) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (index, gate) in variants[0].settings.gates.iter().enumerate() {
        let mut judged = variants.iter().filter(|variant| gate.allows_variant(variant.name.as_deref()));
        problems.extend(judged.find_map(|variant| {
            let key = gate.missing_cost_key(variant.settings.cost)?;
            let place = variant.name.as_ref().map(|name| format!(" in variant `{name}`")).unwrap_or_default();
            let message = format!("`{}` needs `{key}`{place}", gate.metric);
            let fix = "add it, as in `cost: {per_hour: 2.5, devices: 1}`";
            Some(Problem::new(&format!("gates.{index}.metric"), message, fix))
        }));
    }
    problems
}
