//! Defines the spec's `cost`: the price and the size of the deployment that is measured.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{api::ReplyKind, values::Count};
use crate::document::Problem;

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
