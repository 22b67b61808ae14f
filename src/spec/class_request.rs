//! Defines a class's `request`: those keys of the spec's `request` that may differ from one request to the next.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    request::RequestSettings,
    response_format::ReplyFormat,
    values::{Count, OneOrMany},
};
use crate::document::Problem;

/// What the requests of one class ask for. Each key replaces that of the spec's `request`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ClassRequest {
    /// The sampling temperature. Zero is greedy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub temperature: Option<f64>,
    /// Sample from the fewest likeliest tokens that hold this share of the probability.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    pub top_p: Option<f64>,
    /// Sample from this many of the likeliest tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<Count<16_777_216>>,
    /// Sample from the tokens that have at least this share of the likeliest token's probability.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1))]
    pub min_p: Option<f64>,
    /// Sample from the fewest tokens that hold this share, taking first those whose surprise is nearest the entropy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    pub typical_p: Option<f64>,
    /// Divides the positive logits of tokens in the prompt or the output, and multiplies the negative ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0.01, max = 100))]
    pub repetition_penalty: Option<f64>,
    /// Taken from the logit of each token that the output has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -100, max = 100))]
    pub presence_penalty: Option<f64>,
    /// Taken from a token's logit for each time that the output has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -100, max = 100))]
    pub frequency_penalty: Option<f64>,
    /// From token id to a number from -100 to 100 that is added to its logit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logit_bias: Option<BTreeMap<String, f64>>,
    /// Holds every reply to JSON, with or without a schema. A reply ends when its JSON is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<ReplyFormat>,
    /// The name or id of the state that requests start from, or `none`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Text that ends a request: one sequence or a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<OneOrMany<String>>,
    /// Go on past the end token, so that every output has the length that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore_eos: Option<bool>,
    /// Merged into the JSON body, after the spec's `extra_body`. A null removes a field.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub extra_body: Map<String, Value>,
}

impl ClassRequest {
    /// Returns the fields that each entry of the class adds to its request's body.
    pub fn body_fields(&self) -> Map<String, Value> {
        let stop = self.stop.as_ref().map(|stop| OneOrMany::Many(stop.as_slice().to_vec()));
        let without_body = Self { stop, extra_body: Map::new(), ..self.clone() };
        let mut fields = serde_json::json!(without_body).as_object().cloned().unwrap_or_default();
        fields.extend(self.extra_body.clone());
        fields
    }
}

/// If the problem is a key of a class's `request` that only the spec's `request` has, makes it say so.
pub(super) fn explain_shared_key(mut problem: Problem) -> Problem {
    let path: Vec<&str> = problem.path.iter().map(String::as_str).collect();
    let ["source", "classes", _, "request", key] = path[..] else { return problem };
    let has_key = |schema: schemars::Schema| !schema.as_value()["properties"][key].is_null();
    if has_key(schemars::schema_for!(ClassRequest)) || !has_key(schemars::schema_for!(RequestSettings)) {
        return problem;
    }
    let fix = format!("set `request.{key}` for all classes, at the top of the spec");
    problem.message = format!("`{key}` cannot differ by class");
    problem.with_fix(fix)
}
