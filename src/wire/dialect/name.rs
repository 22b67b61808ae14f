//! The names of the dialects, as a spec writes them.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The kind of server behind an `openai` or `anthropic` target, which a spec names as `target.server`.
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
    Gemini,
    Anthropic,
    Ai00,
    Inferlab,
}

impl JsonSchema for Dialect {
    fn schema_name() -> Cow<'static, str> {
        "Server".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A kind of server, which decides the fields of its requests and how its cache is reset.",
            "enum": [
                "generic", "vllm", "sglang", "llama_cpp", "tgi", "ollama", "tensorrt_llm", "openai", "azure_openai", "gemini", "anthropic", "ai00", "inferlab",
                "llama.cpp", "llamacpp", "tensorrt-llm", "trtllm", "azure",
            ],
        })
    }
}
