//! Defines the spec's `cost`: the price and the size of the deployment that is measured.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{api::ReplyKind, gate::Gate, values::Count, variants::Variant};
use crate::{document::Problem, metric::Scalar};

/// What the whole deployment costs, with all its replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cost {
    /// Its price for an hour, in any currency. It gives `cost_per_million_output_tokens`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1e12), extend("exclusiveMinimum" = 0))]
    pub per_hour: Option<f64>,
    /// The number of its accelerators. It gives `output_tokens_per_s_per_device`. Default: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<Count<1_000_000>>,
}

impl Cost {
    pub fn device_count(self) -> u32 {
        self.devices.map_or(1, |count| count.0)
    }

    pub(super) fn check(self, replies: Option<ReplyKind>) -> Option<Problem> {
        if self == Self::default() {
            return Some(Problem::new("cost", "`cost` is empty", "add `per_hour` or `devices`").at_key());
        }
        (replies == Some(ReplyKind::Batch)).then(|| {
            let message = "`cost` is divided among output tokens, and embeddings and rerank have none";
            Problem::new("cost", message, "remove it, and compare `inputs_per_s`").at_key()
        })
    }
}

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
pub(super) fn check_gates(variants: &[Variant]) -> Vec<Problem> {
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
