//! The names of the output checks, and their results for one request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A check of each reply's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Check {
    /// Whether its final answer equals the dataset's. It gives the metric `accuracy`.
    Accuracy,
    /// Whether it is JSON that fits the request's schema. It gives the metric `valid_json_ratio`.
    ValidJson,
}

impl Check {
    pub const ALL: [Self; 2] = [Self::Accuracy, Self::ValidJson];

    /// Returns the name by which a spec asks for the check.
    pub fn name(self) -> &'static str {
        match self {
            Self::Accuracy => "accuracy",
            Self::ValidJson => "valid_json",
        }
    }
}

/// How one request did in one check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CheckOutcome {
    /// The reply has the expected answer, or is valid JSON.
    Passed,
    /// The reply came to its end, and has another answer or is not valid JSON.
    Wrong,
    /// The token limit ended the reply, so it does not pass whatever its text is.
    CutOff,
    /// The request did not succeed.
    NoReply,
}

/// How one request did in the spec's `checks`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CheckResults {
    /// Left out unless the check is on and the entry has an expected answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<CheckOutcome>,
    /// Left out unless the check is on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valid_json: Option<CheckOutcome>,
}

impl CheckResults {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
