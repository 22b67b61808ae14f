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

    /// The first field that is set and that a server would pass over. `None` stands for TGI's own protocol.
    pub fn first_lost_field(server: Option<Self>, is_set: impl Fn(&str) -> bool) -> Option<&'static str> {
        use Server::*;
        // Each field, the dialects that honour it beside inferlab's own, and whether TGI's own protocol does.
        let fields: [(&str, &[Self], bool); 8] = [
            ("top_k", &[Generic, Vllm, Sglang, LlamaCpp, TensorrtLlm, Ai00], true),
            ("grammar", &[Ai00], false),
            ("state", &[Ai00], false),
            ("typical_p", &[Generic, LlamaCpp], true),
            ("repetition_penalty", &[Generic, Vllm, Sglang, LlamaCpp, TensorrtLlm], true),
            ("presence_penalty", &[Generic, Vllm, Sglang, LlamaCpp, TensorrtLlm, Ollama, Openai, AzureOpenai], false),
            (
                "frequency_penalty",
                &[Generic, Vllm, Sglang, LlamaCpp, TensorrtLlm, Tgi, Ollama, Openai, AzureOpenai],
                true,
            ),
            ("logit_bias", &[Generic, Vllm, Sglang, LlamaCpp, Openai, AzureOpenai, Ai00], false),
        ];
        let is_honoured = |dialects: &[Self], on_tgi: bool| {
            server.map_or(on_tgi, |server| server == Inferlab || dialects.contains(&server))
        };
        fields
            .into_iter()
            .find(|&(field, dialects, on_tgi)| is_set(field) && !is_honoured(dialects, on_tgi))
            .map(|(field, ..)| field)
    }

    pub fn honours_ignore_eos(self) -> bool {
        matches!(self, Self::Generic | Self::Vllm | Self::Sglang | Self::LlamaCpp | Self::TensorrtLlm | Self::Inferlab)
    }
}
