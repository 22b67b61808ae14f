//! The stored reason why a list of loads stopped early.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why `load.stop_when_saturated` measured no higher load after a case.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Saturation {
    /// What showed that the server was saturated, in words.
    pub reason: String,
    /// The cases that were skipped.
    pub skipped: Vec<String>,
}
