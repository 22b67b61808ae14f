//! The spec's `request` and `timeouts`: what every request asks for, and how long it may take.

use std::{collections::BTreeMap, path::Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Problem, TargetSpec,
    grammar::GrammarSource,
    values::{Count, HumanDuration, OneOrMany},
};
use crate::wire;

/// What every request asks for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct RequestSettings {
    /// The sampling temperature. Zero is greedy.
    #[schemars(range(min = 0, max = 100))]
    pub temperature: f64,
    /// Sample from the fewest likeliest tokens that hold this share of the probability.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    pub top_p: Option<f64>,
    /// Sample from this many of the likeliest tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<Count<16_777_216>>,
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
    /// What every output must match, in the kbnf dialect: the grammar itself, or its file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grammar: Option<GrammarSource>,
    /// The name or id of the state that requests start from, or `none`. Default: the target's default state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Text that ends a request: one sequence or a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<OneOrMany<String>>,
    /// Go on past the end token, so that every output has the length that was asked for.
    pub ignore_eos: bool,
    /// Ask for the reply as a stream. Without one there is no TTFT, TPOT or ITL.
    pub stream: bool,
    /// Merged into every request's JSON body. A null removes a field.
    pub extra_body: Map<String, Value>,
}

impl Default for RequestSettings {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_p: None,
            top_k: None,
            typical_p: None,
            repetition_penalty: None,
            presence_penalty: None,
            frequency_penalty: None,
            logit_bias: None,
            grammar: None,
            state: None,
            stop: None,
            ignore_eos: true,
            stream: true,
            extra_body: Map::new(),
        }
    }
}

/// Body fields that would make the results describe other requests than were sent, and what sets them.
pub(crate) const OWNED_FIELDS: &[(&str, &str)] = &[
    ("prompt", "the `source` sets it"),
    ("messages", "the `source` sets it"),
    ("max_tokens", "use the source's `output_tokens`"),
    ("max_completion_tokens", "use the source's `output_tokens`"),
    ("max_new_tokens", "use the source's `output_tokens`"),
    ("n_predict", "use the source's `output_tokens`"),
    ("best_of", "a request is timed as one output"),
    ("inputs", "the `source` sets it"),
    ("model", "use `target.model`"),
    ("stream", "use `request.stream`"),
    ("n", "a request is timed as one output"),
    ("echo", "the prompt would be timed as output"),
];

impl RequestSettings {
    pub fn stop(&self) -> Option<&[String]> {
        self.stop.as_ref().map(OneOrMany::as_slice)
    }

    /// Whether outputs are to have exactly their limit. `own` gives the fields that an entry adds to its request.
    pub fn fixes_length<'a>(&self, own: impl Fn(&str) -> Option<&'a Value>) -> bool {
        let field = |name| own(name).cloned().or_else(|| self.extra_body.get(name).cloned());
        let flag =
            self.extra_body.get("ignore_eos").filter(|flag| **flag == true).cloned().or_else(|| field("ignore_eos"));
        let ignores_eos = flag.map_or(self.ignore_eos, |flag| flag == true);
        let ends_early = ["stop", "response_format", "bnf_schema"]
            .into_iter()
            .any(|name| field(name).is_some_and(|value| !value.is_null()));
        ignores_eos && !ends_early && self.stop.is_none() && self.grammar.is_none()
    }

    /// Returns the first optional key that is set and is not among those that a server supports.
    pub fn first_unsupported_field(&self, supported: &[&str]) -> Option<&'static str> {
        let settings = serde_json::json!(self);
        wire::first_unsupported_field(supported, |key| !settings[key].is_null())
    }

    pub(super) fn check(&self, target: Option<&TargetSpec>, folder: &Path) -> Vec<Problem> {
        let engine = if let Some(TargetSpec::Embedded(engine)) = target { Some(engine) } else { None };
        let mut problems = Vec::from_iter(
            self.grammar.as_ref().and_then(|grammar| grammar.check(folder, engine.map(|engine| &engine.bnf))),
        );
        if let Some(Err(error)) = engine.map(|engine| engine.state_named(self.state.as_deref())) {
            problems.push(Problem::of("request.state", error));
        }
        for (id, _) in
            self.logit_bias.iter().flatten().filter(|(id, bias)| id.parse::<u32>().is_err() || bias.abs() > 100.0)
        {
            let fix = "write a token's id and a number from -100 to 100, such as `{13: -5}`";
            problems.push(Problem::new("request.logit_bias", "this is no bias of a token", fix).under(id).at_key());
        }
        if self.stop().is_some_and(|stops| stops.iter().any(String::is_empty)) {
            problems.push(Problem::new("request.stop", "a stop sequence is empty", "remove it"));
        }
        let lost_on_tgi = match target {
            Some(TargetSpec::Tgi(_)) => self.first_unsupported_field(wire::tgi::OPTIONAL_FIELDS),
            Some(TargetSpec::TgiGrpc(_)) => self
                .first_unsupported_field(wire::tgi::OPTIONAL_FIELDS)
                .or(self.frequency_penalty.map(|_| "frequency_penalty")),
            _ => None,
        };
        if let Some(key) = lost_on_tgi {
            problems.push(
                Problem::new(&format!("request.{key}"), "TGI's own protocols have no such field", "remove it").at_key(),
            );
        }
        let bodiless = match target {
            Some(TargetSpec::TgiGrpc(_)) => Some("a gRPC shard"),
            _ => engine.map(|_| "the embedded engine"),
        };
        if let Some(name) = bodiless {
            if !self.extra_body.is_empty() {
                problems.push(
                    Problem::new("request.extra_body", format!("{name} has no request body"), "remove `extra_body`")
                        .at_key(),
                );
            }
            if !self.stream {
                problems.push(Problem::new(
                    "request.stream",
                    format!("{name} always streams"),
                    "remove `stream: false`",
                ));
            }
        }
        // TGI has its fields under `parameters`.
        let nested = self.extra_body.get("parameters").unwrap_or(&Value::Null);
        let sets = |field: &str| self.extra_body.contains_key(field) || nested.get(field).is_some();
        for (field, instead) in OWNED_FIELDS.iter().filter(|(field, _)| sets(field)) {
            let message = format!("`extra_body` cannot set `{field}`");
            problems.push(
                Problem::new("request.extra_body", message, format!("remove it: {instead}")).under(field).at_key(),
            );
        }
        problems
    }
}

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
        let all = [
            ("connect", self.connect),
            ("first_token", self.first_token),
            ("stall", self.stall),
            ("request", self.request),
        ];
        all.into_iter().filter_map(|(key, span)| span.check(&format!("timeouts.{key}"))).collect()
    }
}
