//! The stored description of one point of a sweep.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::verdict::Verdict;
use crate::case_key::Point;

/// How one point of a sweep ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PointSummary {
    /// The value of each swept key.
    pub point: Point,
    /// The verdict on its cases. It is `interrupted` for a point that has not run to its end.
    pub verdict: Verdict,
    /// Why it could not be measured, or null.
    pub error: Option<String>,
}
