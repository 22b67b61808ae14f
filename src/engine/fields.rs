//! Sets a request's options from the fields of a JSON body, as OpenAI's routes and Ai00 name them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{ModelFrontend, Request};
use crate::{
    error::{Error, Result},
    random,
    text::{excerpt, printable},
};

const KNOWN: &str = "temperature, top_p, top_k, typical_p, repetition_penalty, presence_penalty, frequency_penalty, \
    logit_bias, seed, stop, ignore_eos, min_tokens, bnf_schema and state";

impl Request {
    /// What the engine cannot do is refused by name. A null changes nothing.
    pub(crate) fn set(&mut self, key: &str, value: &Value, front: &ModelFrontend) -> Result<()> {
        match (key, value) {
            (_, Value::Null) => Ok(()),
            ("bnf_schema", Value::String(text)) if text.is_empty() => Ok(()),
            ("bnf_schema", Value::String(text)) => front.grammar(text).map(|grammar| self.grammar = Some(grammar)),
            _ => self.set_plain(key, value).ok_or_else(|| {
                let field = printable(&excerpt(&format!("{key}: {value}"), 80));
                Error::input(format!("the embedded engine cannot honour `{field}`"))
                    .fix(format!("it takes {KNOWN}, each with a value of its type"))
            }),
        }
    }

    /// Makes the reply to a conversation end with its turn, where the model has no token for that.
    pub(crate) fn end_with_turn(&mut self, front: &ModelFrontend) {
        self.stop.extend(front.tokenizer.end_of_turn().filter(|_| !self.ignore_eos).map(String::from));
    }

    fn set_plain(&mut self, key: &str, value: &Value) -> Option<()> {
        let (sampling, number) = (&mut self.sampling, || value.as_f64().map(|number| number as f32));
        match key {
            "temperature" => sampling.temperature = number()?,
            "top_p" => sampling.top_p = Some(number()?),
            // Servers take 0 or -1 for no limit.
            "top_k" => sampling.top_k = usize::try_from(value.as_i64()?).ok().filter(|&count| count > 0),
            "typical_p" => sampling.typical_p = Some(number()?),
            "repetition_penalty" => sampling.repetition_penalty = Some(number()?),
            "presence_penalty" => sampling.presence_penalty = number()?,
            "frequency_penalty" => sampling.frequency_penalty = number()?,
            "logit_bias" | "bias" => {
                sampling.logit_bias = BTreeMap::<u32, f32>::deserialize(value).ok()?.into_iter().collect()
            }
            // Servers take -1 for a new draw in each request.
            "seed" if *value == -1 => sampling.seed = random::unpredictable(),
            "seed" => sampling.seed = value.as_u64().or(value.as_i64().map(i64::cast_unsigned))?,
            "stop" => {
                self.stop = value.as_str().map(|one| vec![one.into()]).or_else(|| Vec::deserialize(value).ok())?
            }
            "ignore_eos" => self.ignore_eos = value.as_bool()?,
            "min_tokens" => self.min_tokens = value.as_u64()?.try_into().ok()?,
            "state" => self.state = Some(value.as_str()?.into()),
            _ => return None,
        }
        Some(())
    }
}
