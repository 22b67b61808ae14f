//! The ways in which one kind of server can differ from another.

use super::json_formats::JsonFormats;
use crate::wire::address::Route;

/// The request fields that only some servers honour.
pub(super) const OPTIONAL_FIELDS: [&str; 9] = [
    "top_k",
    "min_p",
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

/// What a server can do, whichever wire API it is reached through.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    /// The optional request fields that the server honours.
    pub optional_fields: &'static [&'static str],
    pub honours_ignore_eos: bool,
    /// Whether `tool_choice` can force a call.
    pub honours_tool_choice: bool,
    pub cache_reset: CacheResetMethod,
    /// This is false for a server that closes each connection after its reply without saying so.
    pub keeps_connections_open: bool,
    /// The server applies its chat template to text prompts too, which makes them longer.
    pub templates_text_prompts: bool,
}

/// The way in which a server's prefix cache is emptied or bypassed.
#[derive(Clone, Copy)]
pub(crate) enum CacheResetMethod {
    Unavailable,
    /// The server has `POST /reset_prefix_cache`.
    ResetRoute,
    /// The server may have vLLM's reset routes, and otherwise takes a `cache_salt`.
    ResetRouteOrSalt,
    /// The server may have vLLM's reset routes, and the route of the requests drops a `cache_salt`.
    ResetRouteWithoutSalt,
    /// The server has SGLang's `POST /flush_cache`.
    FlushRoute,
    /// A request turns the cache off with `cache_prompt: false`.
    DisablePerRequest,
}

/// How one kind of server speaks OpenAI's protocol.
#[derive(Clone, Copy)]
pub(crate) struct DialectProfile {
    pub capabilities: Capabilities,
    /// The values of `owned_by` in `/v1/models`, in lower case, by which the server is recognized.
    pub owners: &'static [&'static str],
    /// The domains under which a provider hosts the server.
    pub domains: &'static [&'static str],
    pub completions_route: ModelSupport,
    /// The models that take a `temperature`. The others are sent none unless the spec sets one.
    pub temperature: ModelSupport,
    /// The server's `/health` route is about its model. A gateway's is about everything behind it.
    pub health_is_of_model: bool,
    /// The server states its length limits at `/info`.
    pub has_info_route: bool,
    /// The routes at which the server states its version and its configuration.
    pub description_routes: &'static [DescriptionRoute],
    /// The server may have `POST /start_profile` and `POST /stop_profile`.
    pub has_profiler: bool,
    pub unlisted_model: UnlistedModel,
    /// The name of the output limit on the chat route.
    pub chat_limit_field: &'static str,
    pub repetition_penalty_field: &'static str,
    /// The fields that turn off what the server would otherwise take from its model's files or its own defaults.
    pub neutral_fields: &'static [NeutralField],
    /// The server has stop sequences of its own, which only an empty `stop` turns off.
    pub has_default_stop: bool,
    pub accepts_stream_options: bool,
    /// The server refuses a `top_p` of 1, and samples at any lower one, whatever the temperature.
    pub top_p_turns_sampling_on: bool,
    pub start_token: StartTokenHandling,
    pub json_formats: JsonFormats,
    /// The fields that the Responses route reads, beyond those that OpenAI defines for it.
    pub responses_fields: &'static [&'static str],
    /// The fields that the Messages route reads, beyond those that every server with that route reads.
    pub messages_fields: &'static [&'static str],
}

impl DialectProfile {
    /// Returns what the server can do on one route. Its newer routes drop most of the fields that its chat route
    /// reads, and do so without an error.
    pub fn capabilities_on(&self, route: Route) -> Capabilities {
        let fields = match route {
            Route::Chat | Route::Completions | Route::TgiStream | Route::TgiWhole => return self.capabilities,
            Route::Responses => self.responses_fields,
            Route::Messages => self.messages_fields,
            Route::Embeddings | Route::Rerank => &[],
        };
        let cache_reset = match self.capabilities.cache_reset {
            CacheResetMethod::ResetRouteOrSalt if !fields.contains(&"cache_salt") => {
                CacheResetMethod::ResetRouteWithoutSalt
            }
            CacheResetMethod::DisablePerRequest if !fields.contains(&"cache_prompt") => CacheResetMethod::Unavailable,
            method => method,
        };
        Capabilities {
            optional_fields: fields,
            honours_ignore_eos: fields.contains(&"ignore_eos"),
            cache_reset,
            ..self.capabilities
        }
    }
}

/// The paths that one route has had in a server's releases. The first that answers is read.
pub(crate) type DescriptionRoute = &'static [&'static str];

/// Which of a server's models have a feature, as far as their names tell.
#[derive(Clone, Copy)]
pub(crate) enum ModelSupport {
    All,
    /// Only the models whose name starts with one of these.
    Only(&'static [&'static str]),
    /// All models but those whose name is one of these, or is one of these followed by `-` or `.`.
    AllExcept(&'static [&'static str]),
}

impl ModelSupport {
    pub fn includes(self, model: &str) -> bool {
        // A gateway puts the provider in front of the name, and OpenAI marks a fine-tuned model with `ft:`.
        let name = model.rsplit('/').next().unwrap_or(model).trim_start_matches("ft:");
        let is_in_family = |family: &&str| {
            name.strip_prefix(*family).is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
        };
        match self {
            Self::All => true,
            Self::Only(prefixes) => prefixes.iter().any(|prefix| name.starts_with(prefix)),
            Self::AllExcept(families) => !families.iter().any(is_in_family),
        }
    }
}

/// What a server does with a request for a model that it does not list.
#[derive(Clone, Copy)]
pub(crate) enum UnlistedModel {
    Refused,
    /// The server's only model answers to any name.
    AnsweredByOnlyModel,
    Unknown,
}

/// A sampling field with the value that makes it do nothing.
#[derive(Clone, Copy)]
pub(crate) struct NeutralField {
    pub name: &'static str,
    /// The value, as JSON text.
    pub value: &'static str,
    /// The field changes the output at a temperature of 0 too.
    pub affects_greedy: bool,
}

/// How a text prompt that begins with the start token is kept from getting a second one.
#[derive(Clone, Copy)]
pub(crate) enum StartTokenHandling {
    /// The server always adds the token, so the prompt is sent without its own.
    StripFromPrompt,
    /// The request sets `add_special_tokens: false`.
    DisableSpecialTokens,
    /// The server adds the token only where it is missing.
    LeaveToServer,
}
