//! The stored form of a difference between a server's configuration and that of the baseline's server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::case_key::Point;

/// A value of `server_info` that differs from the baseline's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ServerChange {
    /// The variant, or null in a run without variants.
    pub variant: Option<String>,
    /// The point of the sweep. Left out in a run without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub point: Option<Point>,
    /// The key in `server_info`.
    pub key: String,
    /// The baseline's value. Null if its server did not state one.
    pub baseline: Value,
    /// This run's value. Null if its server did not state one.
    pub value: Value,
}
