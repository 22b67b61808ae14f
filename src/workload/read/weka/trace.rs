//! The JSON form of an agent trace. All its times are in seconds.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

#[derive(Deserialize)]
pub(super) struct Trace {
    pub id: Option<String>,
    pub block_size: Option<f64>,
    #[serde(default)]
    pub hash_id_scope: IdScope,
    pub requests: Vec<Item>,
    #[serde(flatten)]
    pub other_fields: BTreeMap<String, IgnoredAny>,
}

/// Where a trace's `hash_ids` have a meaning.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum IdScope {
    /// Only in this trace.
    #[default]
    Local,
    /// In all traces that have this scope.
    Global,
}

/// A request, or a sub-agent with requests of its own.
#[derive(Deserialize)]
pub(super) struct Item {
    #[serde(rename = "t")]
    pub start: f64,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(rename = "in")]
    pub input_tokens: Option<f64>,
    #[serde(rename = "out")]
    pub output_tokens: Option<f64>,
    pub hash_ids: Option<Vec<u64>>,
    /// The time from the request's start to the end of its reply.
    pub api_time: Option<f64>,
    /// The time from the end of the same agent's previous reply to the request's start.
    pub think_time: Option<f64>,
    pub requests: Option<Vec<Item>>,
    #[serde(flatten)]
    pub other_fields: BTreeMap<String, IgnoredAny>,
}

impl Item {
    pub fn is_subagent(&self) -> bool {
        self.requests.is_some() || self.kind.as_deref() == Some("subagent")
    }
}
