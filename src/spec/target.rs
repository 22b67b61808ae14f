//! Defines the spec's `target`: the engine or the server that is being measured.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    api::{Api, ReplyKind},
    endpoint::Endpoint,
    launch::Launch,
    model_choice::ModelChoice,
};
use crate::{document::Problem, engine, text::serialized_name, wire::Route};

const HTTP_SCHEMES: &[&str] = &["http", "https"];
const GRPC_SCHEMES: &[&str] = &["http", "grpc", "unix"];

/// What is being measured.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schemars(rename = "Target")]
pub(crate) enum TargetSpec {
    /// The engine inside inferlab.
    Embedded(engine::EngineSettings),
    /// A server with OpenAI's routes, or some of them.
    Openai(Endpoint),
    /// A server with Anthropic's Messages API.
    Anthropic(Endpoint),
    /// Text Generation Inference, on its own `/generate_stream` route.
    Tgi(Endpoint),
    /// A model shard that speaks TGI's gRPC protocol. inferlab acts as its router.
    TgiGrpc(Endpoint),
}

impl TargetSpec {
    /// Returns the target's `kind`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Embedded(_) => "embedded",
            Self::Openai(_) => "openai",
            Self::Anthropic(_) => "anthropic",
            Self::Tgi(_) => "tgi",
            Self::TgiGrpc(_) => "tgi_grpc",
        }
    }

    /// Returns the server, unless the target is the embedded engine.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::TgiGrpc(endpoint) => Some(endpoint),
            _ => self.http_endpoint(),
        }
    }

    /// Returns the server, if it is reached over HTTP.
    pub fn http_endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Openai(endpoint) | Self::Anthropic(endpoint) | Self::Tgi(endpoint) => Some(endpoint),
            Self::Embedded(_) | Self::TgiGrpc(_) => None,
        }
    }

    pub fn http_endpoint_mut(&mut self) -> Option<&mut Endpoint> {
        match self {
            Self::Openai(endpoint) | Self::Anthropic(endpoint) | Self::Tgi(endpoint) => Some(endpoint),
            Self::Embedded(_) | Self::TgiGrpc(_) => None,
        }
    }

    /// Returns how the server is started, if inferlab is to start it.
    pub fn launch(&self) -> Option<&Launch> {
        self.http_endpoint()?.launch.as_ref()
    }

    /// Returns whether the server's profiler runs during the measured requests.
    pub fn is_profiled(&self) -> bool {
        self.http_endpoint().is_some_and(|endpoint| endpoint.profile)
    }

    /// Returns the number of servers that share the load.
    pub fn replica_count(&self) -> usize {
        self.endpoint().map_or(1, |endpoint| endpoint.urls().len())
    }

    /// Returns the API of an `openai` target that names one, in `api` or by its address.
    pub fn named_api(&self) -> Option<Api> {
        if let Self::Openai(endpoint) = self { endpoint.named_api() } else { None }
    }

    /// Returns whether the target's replies are generated text.
    pub fn generates_text(&self) -> bool {
        self.reply_kind() == ReplyKind::Text
    }

    pub fn reply_kind(&self) -> ReplyKind {
        ReplyKind::of(self.named_api())
    }

    /// Returns whether the target takes only conversations, so that a text is sent as one message of the user.
    pub fn takes_only_messages(&self) -> bool {
        matches!(self, Self::Anthropic(_)) || self.named_api().is_some_and(Api::takes_messages)
    }

    /// Returns whether generated prompts are conversations by default. An address that ends in the chat route does not
    /// make them so, because an address never changes a population.
    pub(super) fn prefers_messages(&self) -> bool {
        match self {
            Self::Anthropic(_) => true,
            Self::Openai(endpoint) => endpoint.api.is_some_and(Api::takes_messages),
            Self::Embedded(_) | Self::Tgi(_) | Self::TgiGrpc(_) => false,
        }
    }

    /// Returns whether the target accepts chat messages. TGI's own protocols and some APIs take only text.
    pub(super) fn has_chat_route(&self) -> bool {
        match self {
            Self::Embedded(_) | Self::Anthropic(_) => true,
            Self::Openai(endpoint) => endpoint.api.is_none_or(Api::takes_messages) && self.generates_text(),
            Self::Tgi(_) | Self::TgiGrpc(_) => false,
        }
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        let mut problems = match self {
            Self::Embedded(engine) => return engine.check_meaning("target"),
            Self::Openai(endpoint) | Self::Anthropic(endpoint) | Self::Tgi(endpoint) => endpoint.check(HTTP_SCHEMES),
            Self::TgiGrpc(endpoint) => endpoint.check(GRPC_SCHEMES),
        };
        if let Some(endpoint) = self.endpoint() {
            problems.extend(self.check_keys_of_kind(endpoint));
            problems.extend(self.check_named_route(endpoint));
        }
        problems
    }

    /// Refuses a key that only other kinds of target use.
    fn check_keys_of_kind(&self, endpoint: &Endpoint) -> Option<Problem> {
        let problem =
            |key: &str, message: &str, fix: &str| Some(Problem::new(&format!("target.{key}"), message, fix).at_key());
        let is_openai = matches!(self, Self::Openai(_));
        let is_tgi = matches!(self, Self::Tgi(_) | Self::TgiGrpc(_));
        let is_grpc = matches!(self, Self::TgiGrpc(_));
        if endpoint.server.is_some() && is_tgi {
            problem("server", "`server` is a dialect of `kind: openai`", "remove it, or use `kind: openai`")
        } else if endpoint.profile && is_tgi {
            problem("profile", "TGI has no profiler that a client can start", "remove `profile`")
        } else if endpoint.api.is_some() && !is_openai {
            problem("api", "`api` is an API of `kind: openai`", "remove it, or use `kind: openai`")
        } else if matches!(endpoint.model, Some(ModelChoice::Mix(_))) && is_tgi {
            problem("model", "TGI's own protocols name no model in a request", "name one model, or use `kind: openai`")
        } else if (endpoint.urls().len() > 1 || endpoint.routing.is_some()) && is_grpc {
            problem("url", "a `tgi_grpc` target has one shard, and no replicas", "give one address and no `routing`")
        } else if endpoint.session_header.is_some() && is_grpc {
            problem("session_header", "a `tgi_grpc` target gets no header for each request", "remove it")
        } else if endpoint.metrics.is_some() && is_grpc {
            problem("metrics", "no metrics are read from a `tgi_grpc` target", "remove it")
        } else if endpoint.urls().iter().any(|url| url.contains('?')) && is_grpc {
            problem("url", "a gRPC address has no query", "remove the `?` and what follows it")
        } else {
            None
        }
    }

    /// Refuses an address whose route belongs to another kind of target, or to another API.
    fn check_named_route(&self, endpoint: &Endpoint) -> Option<Problem> {
        let route = endpoint.named_route()?;
        let kind = kind_of_route(route);
        if kind != self.kind() {
            let message = format!("`target.url` ends in `{}`, which is a route of `kind: {kind}`", route.path());
            let fix = format!("use `kind: {kind}`, or remove the route from the address");
            return Some(Problem::new("target.url", message, fix));
        }
        let api = endpoint.api.filter(|api| api.route() != route)?;
        let message =
            format!("`target.url` ends in `{}`, and not in the route of `{}`", route.path(), serialized_name(api));
        Some(Problem::new("target.api", message, "remove `api`, or remove the route from the address"))
    }
}

/// Returns the `kind` of the target that has this route.
pub(crate) fn kind_of_route(route: Route) -> &'static str {
    match route {
        Route::Chat | Route::Completions | Route::Responses | Route::Embeddings | Route::Rerank => "openai",
        Route::Messages => "anthropic",
        Route::TgiStream | Route::TgiWhole => "tgi",
    }
}
