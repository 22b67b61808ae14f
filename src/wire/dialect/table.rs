//! The profile of each dialect. All that differs between two servers is in their rows of `PROFILES`.

use super::{
    json_formats::{FormatSupport, JsonFormats},
    name::Dialect,
    profile::{
        CacheResetMethod, Capabilities, DialectProfile, ModelSupport, NeutralField, OPTIONAL_FIELDS,
        StartTokenHandling, UnlistedModel,
    },
};
use crate::wire::address::Address;

/// The capabilities of TGI on its own routes, as opposed to its OpenAI routes.
pub(crate) const TGI_NATIVE: Capabilities = Capabilities {
    optional_fields: &["top_k", "typical_p", "repetition_penalty", "frequency_penalty"],
    honours_ignore_eos: false,
    ..GENERIC.capabilities
};

const NEUTRAL_TOP_P: NeutralField = NeutralField { name: "top_p", value: "1.0", affects_greedy: false };

const GENERIC: DialectProfile = DialectProfile {
    capabilities: Capabilities {
        optional_fields: &[
            "top_k",
            "min_p",
            "typical_p",
            "repetition_penalty",
            "presence_penalty",
            "frequency_penalty",
            "logit_bias",
        ],
        honours_ignore_eos: true,
        honours_tool_choice: true,
        cache_reset: CacheResetMethod::Unavailable,
        keeps_connections_open: true,
        templates_text_prompts: false,
    },
    owners: &[],
    domains: &[],
    completions_route: ModelSupport::All,
    // A gateway may stand in front of OpenAI's reasoning models.
    temperature: ModelSupport::AllExcept(&["o1", "o3", "o4", "gpt-5"]),
    health_is_of_model: false,
    has_info_route: false,
    description_routes: &[],
    has_profiler: false,
    unlisted_model: UnlistedModel::Unknown,
    chat_limit_field: "max_tokens",
    repetition_penalty_field: "repetition_penalty",
    neutral_fields: &[],
    has_default_stop: false,
    accepts_stream_options: true,
    top_p_turns_sampling_on: false,
    start_token: StartTokenHandling::StripFromPrompt,
    json_formats: JsonFormats { responses: FormatSupport::Full, ..JsonFormats::ON_CHAT_AND_COMPLETIONS },
    responses_fields: &["ignore_eos"],
    messages_fields: &["top_k"],
};

const VLLM: DialectProfile = DialectProfile {
    capabilities: Capabilities {
        optional_fields: &[
            "top_k",
            "min_p",
            "repetition_penalty",
            "presence_penalty",
            "frequency_penalty",
            "logit_bias",
        ],
        cache_reset: CacheResetMethod::ResetRouteOrSalt,
        ..GENERIC.capabilities
    },
    owners: &["vllm"],
    // The second route exists only in development mode.
    description_routes: &[&["/version"], &["/server_info?config_format=json"]],
    has_profiler: true,
    health_is_of_model: true,
    unlisted_model: UnlistedModel::Refused,
    neutral_fields: &[
        NeutralField { name: "repetition_penalty", value: "1.0", affects_greedy: true },
        NEUTRAL_TOP_P,
        NeutralField { name: "top_k", value: "-1", affects_greedy: false },
    ],
    start_token: StartTokenHandling::DisableSpecialTokens,
    json_formats: JsonFormats {
        responses: FormatSupport::SchemaOnly,
        messages: FormatSupport::SchemaOnly,
        ..JsonFormats::ON_CHAT_AND_COMPLETIONS
    },
    responses_fields: &["top_k", "repetition_penalty", "logit_bias", "stop", "seed", "ignore_eos", "cache_salt"],
    messages_fields: &["top_k", "chat_template_kwargs", "output_config"],
    ..GENERIC
};

const SGLANG: DialectProfile = DialectProfile {
    capabilities: Capabilities { cache_reset: CacheResetMethod::FlushRoute, ..VLLM.capabilities },
    owners: &["sglang"],
    description_routes: &[&["/server_info", "/get_server_info"]],
    has_profiler: true,
    health_is_of_model: true,
    json_formats: JsonFormats::ON_CHAT_AND_COMPLETIONS,
    neutral_fields: VLLM.neutral_fields,
    responses_fields: &[
        "top_k",
        "min_p",
        "repetition_penalty",
        "presence_penalty",
        "frequency_penalty",
        "stop",
        "chat_template_kwargs",
    ],
    ..GENERIC
};

const LLAMA_CPP: DialectProfile = DialectProfile {
    capabilities: Capabilities {
        cache_reset: CacheResetMethod::DisablePerRequest,
        keeps_connections_open: false,
        ..GENERIC.capabilities
    },
    owners: &["llamacpp", "llama.cpp"],
    description_routes: &[&["/props"]],
    health_is_of_model: true,
    unlisted_model: UnlistedModel::AnsweredByOnlyModel,
    repetition_penalty_field: "repeat_penalty",
    neutral_fields: &[
        NEUTRAL_TOP_P,
        NeutralField { name: "top_k", value: "0", affects_greedy: false },
        NeutralField { name: "min_p", value: "0.0", affects_greedy: false },
    ],
    json_formats: JsonFormats {
        chat: FormatSupport::ObjectAsSchema,
        completions: FormatSupport::SchemaField,
        responses: FormatSupport::ObjectAsSchema,
        messages: FormatSupport::Unsupported,
    },
    // llama.cpp hands the whole body of a Responses request to its chat route.
    responses_fields: &[
        "top_k",
        "min_p",
        "typical_p",
        "repetition_penalty",
        "presence_penalty",
        "frequency_penalty",
        "logit_bias",
        "stop",
        "seed",
        "response_format",
        "chat_template_kwargs",
        "ignore_eos",
        "cache_prompt",
    ],
    messages_fields: &["top_k", "chat_template_kwargs"],
    ..GENERIC
};

const TGI: DialectProfile = DialectProfile {
    capabilities: Capabilities { optional_fields: &["frequency_penalty"], ..TGI_NATIVE },
    health_is_of_model: true,
    has_info_route: true,
    description_routes: &[&["/info"]],
    unlisted_model: UnlistedModel::AnsweredByOnlyModel,
    json_formats: JsonFormats { chat: FormatSupport::TgiGrammar, ..JsonFormats::NONE },
    top_p_turns_sampling_on: true,
    ..GENERIC
};

const OLLAMA: DialectProfile = DialectProfile {
    capabilities: Capabilities {
        optional_fields: &["presence_penalty", "frequency_penalty"],
        honours_ignore_eos: false,
        honours_tool_choice: false,
        templates_text_prompts: true,
        ..GENERIC.capabilities
    },
    health_is_of_model: true,
    json_formats: JsonFormats { responses: FormatSupport::SchemaOnly, ..JsonFormats::ON_CHAT },
    description_routes: &[&["/api/version"]],
    responses_fields: &[],
    ..GENERIC
};

const TENSORRT_LLM: DialectProfile = DialectProfile {
    capabilities: Capabilities {
        optional_fields: &["top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"],
        ..GENERIC.capabilities
    },
    owners: &["tensorrt_llm"],
    // The server accepts a format that it does not enforce, unless it was started with a backend for that.
    json_formats: JsonFormats::NONE,
    responses_fields: &[],
    health_is_of_model: true,
    start_token: StartTokenHandling::DisableSpecialTokens,
    ..GENERIC
};

/// OpenAI and Azure reject any field that OpenAI does not define.
const OPENAI: DialectProfile = DialectProfile {
    capabilities: Capabilities {
        optional_fields: &["presence_penalty", "frequency_penalty", "logit_bias"],
        honours_ignore_eos: false,
        ..GENERIC.capabilities
    },
    domains: &["api.openai.com"],
    completions_route: ModelSupport::Only(&["gpt-3.5-turbo-instruct", "gpt-35-turbo-instruct", "davinci", "babbage"]),
    // Every family since these reasons, and refuses a temperature.
    temperature: ModelSupport::Only(&["gpt-3", "gpt-4", "chatgpt-4", "davinci", "babbage"]),
    json_formats: JsonFormats { responses: FormatSupport::Full, ..JsonFormats::ON_CHAT },
    chat_limit_field: "max_completion_tokens",
    responses_fields: &[],
    ..GENERIC
};

/// A deployment may have any name. One that does not tell its model is sent only what every model takes.
const AZURE_OPENAI: DialectProfile =
    DialectProfile { domains: &["openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"], ..OPENAI };

/// Gemini rejects any field that it does not know.
const GEMINI: DialectProfile = DialectProfile {
    capabilities: Capabilities { optional_fields: &[], honours_ignore_eos: false, ..GENERIC.capabilities },
    domains: &["generativelanguage.googleapis.com"],
    json_formats: JsonFormats::ON_CHAT,
    completions_route: ModelSupport::Only(&[]),
    responses_fields: &[],
    ..GENERIC
};

/// Anthropic rejects any field that it does not know, and its newer models reject a temperature.
const ANTHROPIC: DialectProfile = DialectProfile {
    domains: &["api.anthropic.com"],
    temperature: ModelSupport::Only(&[]),
    json_formats: JsonFormats { messages: FormatSupport::SchemaOnly, ..JsonFormats::NONE },
    messages_fields: &["top_k", "output_config"],
    ..GEMINI
};

const AI00: DialectProfile = DialectProfile {
    capabilities: Capabilities {
        optional_fields: &["top_k", "grammar", "state", "logit_bias"],
        honours_ignore_eos: false,
        ..GENERIC.capabilities
    },
    health_is_of_model: true,
    // Ai00 stops at a blank line unless it is told otherwise.
    has_default_stop: true,
    json_formats: JsonFormats::NONE,
    accepts_stream_options: false,
    ..GENERIC
};

const INFERLAB: DialectProfile = DialectProfile {
    capabilities: Capabilities {
        optional_fields: &OPTIONAL_FIELDS,
        cache_reset: CacheResetMethod::ResetRoute,
        ..GENERIC.capabilities
    },
    owners: &["inferlab"],
    description_routes: &[&["/version"], &["/api/models/info"]],
    health_is_of_model: true,
    unlisted_model: UnlistedModel::AnsweredByOnlyModel,
    json_formats: JsonFormats::ON_CHAT_AND_COMPLETIONS,
    start_token: StartTokenHandling::LeaveToServer,
    ..GENERIC
};

const PROFILES: [(Dialect, &DialectProfile); 13] = [
    (Dialect::Generic, &GENERIC),
    (Dialect::Vllm, &VLLM),
    (Dialect::Sglang, &SGLANG),
    (Dialect::LlamaCpp, &LLAMA_CPP),
    (Dialect::Tgi, &TGI),
    (Dialect::Ollama, &OLLAMA),
    (Dialect::TensorrtLlm, &TENSORRT_LLM),
    (Dialect::Openai, &OPENAI),
    (Dialect::AzureOpenai, &AZURE_OPENAI),
    (Dialect::Gemini, &GEMINI),
    (Dialect::Anthropic, &ANTHROPIC),
    (Dialect::Ai00, &AI00),
    (Dialect::Inferlab, &INFERLAB),
];

impl Dialect {
    pub fn profile(self) -> &'static DialectProfile {
        let row = PROFILES.iter().find(|(dialect, _)| *dialect == self);
        row.expect("every dialect has a row").1
    }

    /// Returns the dialect that the address alone shows.
    pub fn from_address(address: &Address) -> Option<Self> {
        if address.azure_deployment().is_some() {
            return Some(Self::AzureOpenai);
        }
        if address.root_path.ends_with("/api/oai") {
            return Some(Self::Ai00);
        }
        let is_host_in = |domain: &&str| {
            address.host().strip_suffix(*domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let row = PROFILES.iter().find(|(_, profile)| profile.domains.iter().any(is_host_in));
        row.map(|(dialect, _)| *dialect)
    }

    /// Returns the dialect of the server that lists its models as owned by `owner`.
    pub fn from_owner(owner: &str) -> Option<Self> {
        let owner = owner.to_lowercase();
        let row = PROFILES.iter().find(|(_, profile)| profile.owners.contains(&owner.as_str()));
        row.map(|(dialect, _)| *dialect)
    }
}

#[cfg(test)]
mod tests {
    use schemars::{JsonSchema, SchemaGenerator};
    use serde::Deserialize;
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_provider_is_known_by_its_address() {
        for (url, expected) in [
            ("https://api.openai.com/v1", Some(Dialect::Openai)),
            ("https://team.openai.azure.com/openai/v1", Some(Dialect::AzureOpenai)),
            ("https://gateway.example/openai/deployments/mine", Some(Dialect::AzureOpenai)),
            ("https://generativelanguage.googleapis.com/v1beta/openai/", Some(Dialect::Gemini)),
            ("https://api.anthropic.com/v1/messages", Some(Dialect::Anthropic)),
            ("https://notopenai.azure.com", None),
        ] {
            assert_eq!(Dialect::from_address(&Address::parse(url).unwrap()), expected, "{url}");
        }
    }

    #[test]
    fn only_the_names_of_reasoning_models_lose_the_default_temperature_behind_a_gateway() {
        for model in ["o3", "o4-mini", "openai/gpt-5.1", "gpt-5-nano"] {
            assert!(!GENERIC.temperature.includes(model), "{model}");
        }
        for model in ["gpt-4o", "openai/gpt-oss-20b", "o1ympia", "org/model"] {
            assert!(GENERIC.temperature.includes(model), "{model}");
        }
    }

    #[test]
    fn every_dialect_of_the_schema_has_a_profile_whose_neutral_values_are_numbers() {
        let schema = Dialect::json_schema(&mut SchemaGenerator::default());
        for name in schema.get("enum").unwrap().as_array().unwrap() {
            let dialect = Dialect::deserialize(name).unwrap();
            for field in dialect.profile().neutral_fields {
                assert!(field.value.parse::<Value>().unwrap().is_number(), "{name}: {}", field.name);
            }
        }
    }
}
