//! Defines the spec's `timeouts`: how long each stage of a request may take.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::HumanDuration;
use crate::document::Problem;

/// How long a request may take before it fails.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Timeouts {
    /// To get a connection and write the request.
    pub connect: HumanDuration,
    /// From then to the first output.
    pub first_token: HumanDuration,
    /// Between two events of a reply. Keep-alive comments are not events.
    pub stall: HumanDuration,
    /// For the whole request.
    pub request: HumanDuration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: HumanDuration::seconds(10),
            first_token: HumanDuration::seconds(300),
            stall: HumanDuration::seconds(60),
            request: HumanDuration::seconds(1800),
        }
    }
}

impl Timeouts {
    pub(super) fn check(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        problems.extend(self.connect.check("timeouts.connect"));
        problems.extend(self.first_token.check("timeouts.first_token"));
        problems.extend(self.stall.check("timeouts.stall"));
        problems.extend(self.request.check("timeouts.request"));
        problems
    }
}
