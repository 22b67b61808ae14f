//! Defines the `classes` source: kinds of traffic that share one load, each with a source and limits of its own.
//!
//! The type parameter `S` is always `Source`, which itself contains these types.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{class_request::ClassRequest, slo::Slo};

/// The SLO of each class that has one, by the class's name.
pub(crate) type ClassSlos = BTreeMap<String, Slo>;

/// Kinds of traffic that share one load.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Classes<S> {
    /// From a name to its class, such as `{chat: {weight: 4, source: {kind: dataset, dataset: conversations}}}`.
    pub classes: BTreeMap<String, TrafficClass<S>>,
}

/// One kind of traffic.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TrafficClass<S> {
    /// How often it is drawn, relative to the others. A session is one draw.
    #[serde(default = "default_weight")]
    #[schemars(range(max = 1e15), extend("exclusiveMinimum" = 0))]
    pub weight: f64,
    /// Where its requests come from: any kind of source but `classes`.
    pub source: S,
    /// What makes one of its requests good. It replaces the spec's `slo` as a whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slo: Option<Slo>,
    /// What its requests ask for, over the spec's `request`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<ClassRequest>,
    /// The model or LoRA adapter that its requests ask for. Default: the target's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub model: Option<String>,
}

fn default_weight() -> f64 {
    1.0
}

/// A class that the rows of a file name.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReplayedClass {
    /// What makes one of its requests good. It replaces the spec's `slo` as a whole.
    pub slo: Slo,
}
