//! Defines the spec's `target`: the engine or the server that is being measured.

use std::collections::BTreeMap;

use reqwest::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::values::HumanDuration;
use crate::{
    document::{Problem, is_variable_name},
    engine,
    wire::Dialect,
};

const HTTP_SCHEMES: &[&str] = &["http", "https"];
const GRPC_SCHEMES: &[&str] = &["http", "grpc", "unix"];

/// These headers decide how requests and replies are framed, so a spec may not set them.
const FRAMING_HEADERS: [&str; 3] = ["content-length", "transfer-encoding", "accept-encoding"];

/// What is being measured.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schemars(rename = "Target")]
pub(crate) enum TargetSpec {
    /// The engine inside inferlab.
    Embedded(engine::EngineSettings),
    /// A server with OpenAI's completions and chat routes.
    Openai(Endpoint),
    /// Text Generation Inference, on its own `/generate_stream` route.
    Tgi(Endpoint),
    /// A model shard that speaks TGI's gRPC protocol. inferlab acts as its router.
    TgiGrpc(Endpoint),
}

/// A server.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Endpoint {
    /// The server's address, with or without `/v1`. A path prefix is kept. A shard's may be `unix:///PATH`.
    pub url: String,
    /// The model to ask for. Default: the first that `/v1/models` lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The request dialect of an `openai` target. Default: detected, else `generic`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<Dialect>,
    /// How long to wait for the server to come up and load its model. Default: it must be ready now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_ready: Option<HumanDuration>,
    /// The environment variable that holds the API key, which is sent as a bearer token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_key_env: Option<String>,
    /// More HTTP headers. Their values never reach a result file or a log.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

impl TargetSpec {
    /// Returns the server, unless the target is the embedded engine.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Embedded(_) => None,
            Self::Openai(endpoint) | Self::Tgi(endpoint) | Self::TgiGrpc(endpoint) => Some(endpoint),
        }
    }

    /// Returns whether the target accepts chat messages. TGI's own protocols take only text.
    pub(super) fn has_chat_route(&self) -> bool {
        !matches!(self, Self::Tgi(_) | Self::TgiGrpc(_))
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        match self {
            Self::Embedded(engine) => engine.check_meaning("target"),
            Self::Tgi(endpoint) | Self::TgiGrpc(endpoint) if endpoint.server.is_some() => {
                let message = "`server` is a dialect of `kind: openai`";
                vec![Problem::new("target.server", message, "remove it, or use `kind: openai`").at_key()]
            }
            Self::Openai(endpoint) | Self::Tgi(endpoint) => endpoint.check(HTTP_SCHEMES),
            Self::TgiGrpc(endpoint) => endpoint.check(GRPC_SCHEMES),
        }
    }
}

impl Endpoint {
    fn check(&self, schemes: &[&str]) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(wait_ready) = self.wait_ready {
            problems.extend(wait_ready.check("target.wait_ready"));
        }
        problems.extend(self.check_url(schemes));
        if self.api_key_env.as_deref().is_some_and(|name| !is_variable_name(name)) {
            let message = "`target.api_key_env` is not the name of a variable";
            let fix = "put the key in an environment variable, and write that variable's name here";
            problems.push(Problem::new("target.api_key_env", message, fix));
        }
        for (name, value) in &self.headers {
            problems.extend(self.check_header(name, value));
        }
        problems
    }

    fn check_url(&self, schemes: &[&str]) -> Option<Problem> {
        let problem = |message: &str, fix: &str| Some(Problem::new("target.url", message, fix));
        let Some(url) = Url::parse(&self.url).ok().filter(|url| schemes.contains(&url.scheme())) else {
            let fix = format!("write one such as http://127.0.0.1:8000; the schemes are {}", schemes.join(", "));
            return problem("`target.url` is not an HTTP address of this target", &fix);
        };
        if !url.username().is_empty() || url.password().is_some() {
            problem(
                "`target.url` holds credentials, which would end up in the results",
                "use `api_key_env` or `headers`",
            )
        } else if url.query().is_some() || url.fragment().is_some() {
            problem("`target.url` has a query or a fragment", "give only the address and its path prefix")
        } else {
            None
        }
    }

    fn check_header(&self, name: &str, value: &str) -> Option<Problem> {
        let problem = |cause: &str, fix: &str| {
            Some(Problem::new("target.headers", format!("header `{name}` {cause}"), fix).under(name).at_key())
        };
        if HeaderName::try_from(name).is_err() {
            problem("has a name that HTTP does not allow", "use letters, digits and `-`")
        } else if HeaderValue::try_from(value).is_err() {
            problem("has a value that HTTP does not allow", "use only printable ASCII, on one line")
        } else if FRAMING_HEADERS.contains(&name.to_lowercase().as_str()) {
            problem("would change how requests and replies are framed", "remove it")
        } else if name.eq_ignore_ascii_case("authorization") && self.api_key_env.is_some() {
            problem("is also set by `api_key_env`", "keep one of the two")
        } else {
            None
        }
    }
}
