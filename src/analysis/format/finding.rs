//! The stored form of a finding, which explains why a case was slow.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A cause of slowness that a case's figures show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Finding {
    /// The cause.
    pub kind: FindingKind,
    /// The cause in a sentence, with its evidence.
    pub message: String,
}

/// The causes that inferlab looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FindingKind {
    /// Requests waited in the server's queue.
    Queueing,
    /// The server's KV cache was full.
    KvCacheFull,
    /// The prefix cache held much less than it could have.
    CacheMisses,
    /// One replica had much more work than another, or was much slower.
    ReplicaImbalance,
    /// Streams paused while the server read other requests' prompts.
    PrefillStalls,
}
