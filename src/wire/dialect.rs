//! The dialects of OpenAI's protocol, and what each server does with a request.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Dialect {
    Generic,
    Vllm,
    Sglang,
    #[serde(alias = "llama.cpp", alias = "llamacpp")]
    LlamaCpp,
    Tgi,
    Ollama,
    #[serde(alias = "tensorrt-llm", alias = "trtllm")]
    TensorrtLlm,
    Openai,
    #[serde(alias = "azure")]
    AzureOpenai,
    Ai00,
    Inferlab,
}

impl JsonSchema for Dialect {
    fn schema_name() -> Cow<'static, str> {
        "Server".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A server's dialect of OpenAI's protocol.",
            "enum": [
                "generic", "vllm", "sglang", "llama_cpp", "tgi", "ollama", "tensorrt_llm", "openai", "azure_openai", "ai00", "inferlab",
                "llama.cpp", "llamacpp", "tensorrt-llm", "trtllm", "azure",
            ],
        })
    }
}

impl Dialect {
    /// It rejects any field that OpenAI does not define.
    pub fn is_strict(self) -> bool {
        matches!(self, Self::Openai | Self::AzureOpenai)
    }

    pub fn optional_fields(self) -> &'static [&'static str] {
        use Dialect::*;
        match self {
            Generic | LlamaCpp => {
                &["top_k", "typical_p", "repetition_penalty", "presence_penalty", "frequency_penalty", "logit_bias"]
            }
            Vllm | Sglang => &["top_k", "repetition_penalty", "presence_penalty", "frequency_penalty", "logit_bias"],
            TensorrtLlm => &["top_k", "repetition_penalty", "presence_penalty", "frequency_penalty"],
            Tgi => &["frequency_penalty"],
            Ollama => &["presence_penalty", "frequency_penalty"],
            Openai | AzureOpenai => &["presence_penalty", "frequency_penalty", "logit_bias"],
            Ai00 => &["top_k", "grammar", "state", "logit_bias"],
            Inferlab => &OPTIONAL_FIELDS,
        }
    }

    pub fn honours_ignore_eos(self) -> bool {
        matches!(self, Self::Generic | Self::Vllm | Self::Sglang | Self::LlamaCpp | Self::TensorrtLlm | Self::Inferlab)
    }
}

/// The request fields that only some servers honour.
const OPTIONAL_FIELDS: [&str; 8] = [
    "top_k",
    "grammar",
    "state",
    "typical_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
];

/// Returns the first optional field that is set and is not among the `supported` ones.
pub(crate) fn first_unsupported_field(supported: &[&str], is_set: impl Fn(&str) -> bool) -> Option<&'static str> {
    OPTIONAL_FIELDS.into_iter().find(|field| is_set(field) && !supported.contains(field))
}
