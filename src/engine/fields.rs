//! Sets a request's options from the fields of a JSON body, under the names that OpenAI's API and Ai00 use.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    loader::ModelFrontend,
    request::Request,
    structured::{PromptForm, ReplyContext},
};
use crate::{
    error::{Error, Result},
    random,
    text::{escape_for_terminal, excerpt},
};

const SUPPORTED_FIELDS: &str = "temperature, top_p, top_k, min_p, typical_p, repetition_penalty, presence_penalty, \
    frequency_penalty, logit_bias, seed, stop, ignore_eos, min_tokens, response_format, tools, tool_choice, \
    parallel_tool_calls, bnf_schema and state";

impl Request {
    /// Applies one field. A null changes nothing, and a field that the engine cannot honour is an error that names it.
    pub(crate) fn set_field(&mut self, key: &str, value: &Value, frontend: &ModelFrontend) -> Result<()> {
        match (key, value) {
            (_, Value::Null) => {}
            ("bnf_schema", Value::String(source)) if source.is_empty() => {}
            ("bnf_schema", Value::String(source)) => self.grammar = Some(frontend.compile_grammar(source)?),
            _ => self.set_option(key, value).ok_or_else(|| unsupported_field(key, value))?,
        }
        Ok(())
    }

    /// Applies the [`STRUCTURE_FIELDS`](super::STRUCTURE_FIELDS) of a body, after the prompt and all other fields.
    ///
    /// This blocks while a new schema is compiled.
    pub(crate) fn set_structure(
        &mut self,
        body: &Map<String, Value>,
        form: PromptForm,
        frontend: &ModelFrontend,
    ) -> Result<()> {
        let context =
            ReplyContext { prompt: &self.prompt, form, ignore_eos: self.ignore_eos, min_tokens: self.min_tokens };
        self.structure = frontend.structure_compiler.compile(body, context)?;
        if self.structure.is_some() && self.grammar.is_some() {
            return Err(Error::input("a grammar cannot go with a `response_format` or `tools`").fix("remove one"));
        }
        Ok(())
    }

    /// Stops a chat reply at the text that ends a turn, for a model that has no end-of-turn token.
    pub(crate) fn stop_at_end_of_turn(&mut self, frontend: &ModelFrontend) {
        if !self.ignore_eos
            && let Some(end_of_turn) = frontend.tokenizer.end_of_turn()
        {
            self.stop.push(end_of_turn.into());
        }
    }

    /// Applies a field other than the grammar. Returns `None` if the key is unknown or the value has the wrong type.
    fn set_option(&mut self, key: &str, value: &Value) -> Option<()> {
        let sampling = &mut self.sampling;
        let number = value.as_f64().map(|number| number as f32);
        match key {
            "temperature" => sampling.temperature = number?,
            "top_p" => sampling.top_p = Some(number?),
            // Other servers take 0 or -1 to mean no limit.
            "top_k" => sampling.top_k = usize::try_from(value.as_i64()?).ok().filter(|&count| count > 0),
            "min_p" => sampling.min_p = number?,
            "typical_p" => sampling.typical_p = Some(number?),
            "repetition_penalty" => sampling.repetition_penalty = Some(number?),
            "presence_penalty" => sampling.presence_penalty = number?,
            "frequency_penalty" => sampling.frequency_penalty = number?,
            "logit_bias" | "bias" => {
                let bias_by_token = BTreeMap::<u32, f32>::deserialize(value).ok()?;
                sampling.logit_bias = bias_by_token.into_iter().collect();
            }
            // Other servers take -1 to mean a new random seed for each request.
            "seed" if *value == -1 => sampling.seed = random::unseeded_u64(),
            "seed" => sampling.seed = value.as_u64().or(value.as_i64().map(i64::cast_unsigned))?,
            "stop" => {
                self.stop = match value {
                    Value::String(stop) => vec![stop.clone()],
                    list => Vec::deserialize(list).ok()?,
                };
            }
            "ignore_eos" => self.ignore_eos = value.as_bool()?,
            "min_tokens" => self.min_tokens = value.as_u64()?.try_into().ok()?,
            "state" => self.state = Some(value.as_str()?.into()),
            _ => return None,
        }
        Some(())
    }
}

fn unsupported_field(key: &str, value: &Value) -> Error {
    let field = escape_for_terminal(&excerpt(&format!("{key}: {value}"), 80));
    Error::input(format!("the embedded engine cannot honour `{field}`"))
        .fix(format!("it takes {SUPPORTED_FIELDS}, each with a value of its type"))
}
