//! Defines the spec's `request`: the sampling settings and body fields of every request.

use std::{collections::BTreeMap, path::Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    cancel::Cancel,
    grammar::GrammarSource,
    reserved_fields::{RESERVED_BODY_FIELDS, ReservedField, reserved_by_api},
    response_format::ReplyFormat,
    target::TargetSpec,
    values::{Count, OneOrMany},
};
use crate::{document::Problem, request::ResponseFormat, wire};

const MAX_LOGIT_BIAS: f64 = 100.0;

/// A request with one of these body fields may end before its output limit.
const EARLY_STOP_FIELDS: [&str; 3] = ["stop", "stop_sequences", "bnf_schema"];
/// The Responses and Messages APIs have their response format in the `format` of one of these.
const FORMAT_HOLDERS: [&str; 2] = ["text", "output_config"];

/// What every request asks for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct RequestSettings {
    /// The sampling temperature. Zero is greedy. Default: 0, or none for a model that refuses one.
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
    /// What every output must match, in the kbnf dialect: the grammar itself, or its file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grammar: Option<GrammarSource>,
    /// Holds every reply to JSON, with or without a schema. A reply ends when its JSON is complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_format: Option<ReplyFormat>,
    /// The name or id of the state that requests start from, or `none`. Default: the target's default state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Text that ends a request: one sequence or a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<OneOrMany<String>>,
    /// Go on past the end token, so that every output has the length that was asked for. With `checks`, it is off.
    pub ignore_eos: bool,
    /// Ask for the reply as a stream. Without one there is no TTFT, TPOT or ITL.
    pub stream: bool,
    /// The inputs in an embeddings request, or the documents in a rerank request. Default: 1, or what a replayed row has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<Count<2048>>,
    /// Clients that leave before their reply has ended, such as `{ratio: 0.1, after: 200ms}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancel: Option<Cancel>,
    /// Merged into every request's JSON body. A null removes a field.
    pub extra_body: Map<String, Value>,
}

impl Default for RequestSettings {
    fn default() -> Self {
        Self {
            temperature: None,
            top_p: None,
            top_k: None,
            min_p: None,
            typical_p: None,
            repetition_penalty: None,
            presence_penalty: None,
            frequency_penalty: None,
            logit_bias: None,
            grammar: None,
            response_format: None,
            state: None,
            stop: None,
            ignore_eos: true,
            stream: true,
            batch_size: None,
            cancel: None,
            extra_body: Map::new(),
        }
    }
}

impl RequestSettings {
    /// Returns the temperature for a target that takes one.
    pub fn temperature_or_default(&self) -> f64 {
        self.temperature.unwrap_or(0.0)
    }

    /// Returns the stop sequences, if there are any.
    pub fn stop_sequences(&self) -> Option<&[String]> {
        self.stop.as_ref().map(OneOrMany::as_slice)
    }

    /// Returns whether the spec holds replies to JSON. A class or a row may have a format of its own.
    pub fn asks_for_json(&self) -> bool {
        self.response_format.as_ref().is_some_and(ReplyFormat::is_json)
    }

    /// Adds the spec's `response_format` to the body fields of an entry, unless they have their own. Merging the two, as
    /// other fields are merged, would make a third schema.
    pub fn add_response_format(&self, entry_fields: &mut Map<String, Value>) {
        if self.asks_for_json() {
            entry_fields.entry("response_format").or_insert_with(|| serde_json::json!(self.response_format));
        }
    }

    /// Returns whether a reply is held to JSON or to a tool call, and so ends as soon as that is complete.
    ///
    /// `entry_field` looks up the body fields that a population entry adds to its request.
    pub fn is_structured<'a>(&self, entry_field: impl Fn(&str) -> Option<&'a Value>) -> bool {
        let body_field = |name: &str| entry_field(name).or_else(|| self.extra_body.get(name));
        let is_json = |format: &Value| !format.is_null() && ResponseFormat::read(format) != Some(ResponseFormat::Text);
        body_field("response_format").map_or(self.asks_for_json(), is_json) || self.forces_call(&entry_field)
    }

    /// Returns whether a reply must be a tool call. `entry_field` is as in `is_structured`.
    pub fn forces_call<'a>(&self, entry_field: impl Fn(&str) -> Option<&'a Value>) -> bool {
        let choice = entry_field("tool_choice").or_else(|| self.extra_body.get("tool_choice"));
        choice.is_some_and(|choice| *choice == "required" || choice["function"].is_object())
    }

    /// Returns whether an output must have exactly as many tokens as its limit.
    ///
    /// `entry_field` looks up the body fields that a population entry adds to its request.
    pub fn has_fixed_output_length<'a>(&self, entry_field: impl Fn(&str) -> Option<&'a Value>) -> bool {
        let body_field = |name: &str| entry_field(name).or_else(|| self.extra_body.get(name));
        // An entry's field takes precedence over `extra_body`, except that it cannot turn `ignore_eos` off.
        let is_forced = self.extra_body.get("ignore_eos").is_some_and(|value| *value == true);
        let ignores_eos = is_forced || body_field("ignore_eos").map_or(self.ignore_eos, |value| *value == true);
        let may_stop_early = self.stop.is_some()
            || self.grammar.is_some()
            || self.is_structured(&entry_field)
            || EARLY_STOP_FIELDS.iter().any(|name| body_field(name).is_some_and(|value| !value.is_null()))
            || FORMAT_HOLDERS.iter().any(|name| body_field(name).is_some_and(|value| !value["format"].is_null()));
        ignores_eos && !may_stop_early
    }

    /// Returns the first optional key that is set and is not among those that a server supports.
    pub fn first_unsupported_field(&self, supported: &[&str]) -> Option<&'static str> {
        let settings = serde_json::json!(self);
        wire::first_unsupported_field(supported, |key| !settings[key].is_null())
    }

    /// Checks the settings by themselves and against `target`, which is `None` if it has problems of its own.
    pub(super) fn check(&self, target: Option<&TargetSpec>, folder: &Path) -> Vec<Problem> {
        let engine = if let Some(TargetSpec::Embedded(engine)) = target { Some(engine) } else { None };
        let mut problems = Vec::new();
        if let Some(grammar) = &self.grammar {
            problems.extend(grammar.check(folder, engine.map(|engine| &engine.bnf)));
        }
        if let Some(engine) = engine
            && let Err(error) = engine.state_index(self.state.as_deref())
        {
            problems.push(Problem::from_error("request.state", error));
        }
        problems.extend(self.check_response_format(target));
        problems.extend(self.check_logit_bias());
        problems.extend(self.cancel.and_then(|cancel| cancel.after.check("request.cancel.after")));
        if self.stop_sequences().is_some_and(|sequences| sequences.iter().any(String::is_empty)) {
            problems.push(Problem::new("request.stop", "a stop sequence is empty", "remove it"));
        }
        if let Some(target) = target {
            problems.extend(self.check_tgi_fields(target));
            problems.extend(self.check_http_only_settings(target));
        }
        problems.extend(self.check_extra_body(target));
        problems
    }

    fn check_response_format(&self, target: Option<&TargetSpec>) -> Option<Problem> {
        let format = self.response_format.as_ref()?;
        let other_key = if self.extra_body.contains_key("response_format") {
            "extra_body.response_format"
        } else if self.grammar.is_some() && format.is_json() {
            "grammar"
        } else {
            return format.check(target);
        };
        let message = format!("`response_format` cannot go with `{other_key}`");
        Some(Problem::new("request.response_format", message, "remove one of the two").at_key())
    }

    fn check_logit_bias(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (token_id, bias) in self.logit_bias.iter().flatten() {
            if token_id.parse::<u32>().is_err() || bias.abs() > MAX_LOGIT_BIAS {
                let fix = "write a token's id and a number from -100 to 100, such as `{13: -5}`";
                let problem = Problem::new("request.logit_bias", "this is no bias of a token", fix);
                problems.push(problem.under(token_id).at_key());
            }
        }
        problems
    }

    /// Refuses a setting that a TGI target would silently lose.
    fn check_tgi_fields(&self, target: &TargetSpec) -> Option<Problem> {
        let unsupported_key = match target {
            TargetSpec::Tgi(_) => self.first_unsupported_field(wire::dialect::TGI_NATIVE.optional_fields)?,
            TargetSpec::TgiGrpc(_) => match self.first_unsupported_field(wire::dialect::TGI_NATIVE.optional_fields) {
                Some(key) => key,
                None if self.frequency_penalty.is_some() => "frequency_penalty",
                None => return None,
            },
            TargetSpec::Embedded(_) | TargetSpec::Openai(_) | TargetSpec::Anthropic(_) => return None,
        };
        let path = format!("request.{unsupported_key}");
        Some(Problem::new(&path, "TGI's own protocols have no such field", "remove it").at_key())
    }

    /// Refuses `extra_body` and `stream: false` for a target that takes no HTTP requests.
    fn check_http_only_settings(&self, target: &TargetSpec) -> Vec<Problem> {
        let target_name = match target {
            TargetSpec::TgiGrpc(_) => "a gRPC shard",
            TargetSpec::Embedded(_) => "the embedded engine",
            TargetSpec::Openai(_) | TargetSpec::Anthropic(_) | TargetSpec::Tgi(_) => return Vec::new(),
        };
        let mut problems = Vec::new();
        if !self.extra_body.is_empty() {
            let message = format!("{target_name} has no request body");
            problems.push(Problem::new("request.extra_body", message, "remove `extra_body`").at_key());
        }
        if !self.stream {
            let message = format!("{target_name} always streams");
            problems.push(Problem::new("request.stream", message, "remove `stream: false`"));
        }
        problems
    }

    fn check_extra_body(&self, target: Option<&TargetSpec>) -> Vec<Problem> {
        // TGI has its fields under `parameters`.
        let tgi_parameters = self.extra_body.get("parameters").unwrap_or(&Value::Null);
        let mut problems = Vec::new();
        let of_api = target.map_or(&[][..], reserved_by_api);
        for &ReservedField { name: field, advice } in RESERVED_BODY_FIELDS.iter().chain(of_api) {
            if self.extra_body.contains_key(field) || tgi_parameters.get(field).is_some() {
                let message = format!("`extra_body` cannot set `{field}`");
                let problem = Problem::new("request.extra_body", message, format!("remove it: {advice}"));
                problems.push(problem.under(field).at_key());
            }
        }
        problems
    }
}
