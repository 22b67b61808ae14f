//! The dialects of OpenAI's protocol, and what each server does with a request.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Server {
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

impl JsonSchema for Server {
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

impl Server {
    /// It rejects any field that OpenAI does not define.
    pub fn is_strict(self) -> bool {
        matches!(self, Self::Openai | Self::AzureOpenai)
    }

    pub fn honours_ignore_eos(self) -> bool {
        matches!(self, Self::Generic | Self::Vllm | Self::Sglang | Self::LlamaCpp | Self::TensorrtLlm | Self::Inferlab)
    }
}
