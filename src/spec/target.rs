//! The spec's `target`: what is being measured.

use std::collections::BTreeMap;

use reqwest::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{HumanDuration, Problem, variables::is_name};
use crate::{engine, wire::Dialect};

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
    pub(super) fn check(&self) -> Vec<Problem> {
        match self {
            Self::Embedded(settings) => check_engine(settings, "target"),
            Self::Tgi(Endpoint { server: Some(_), .. }) | Self::TgiGrpc(Endpoint { server: Some(_), .. }) => {
                vec![
                    Problem::new(
                        "target.server",
                        "`server` is a dialect of `kind: openai`",
                        "remove it, or use `kind: openai`",
                    )
                    .at_key(),
                ]
            }
            Self::Openai(endpoint) | Self::Tgi(endpoint) => endpoint.check(&["http", "https"]),
            Self::TgiGrpc(endpoint) => endpoint.check(&["http", "grpc", "unix"]),
        }
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Embedded(_) => None,
            Self::Openai(endpoint) | Self::Tgi(endpoint) | Self::TgiGrpc(endpoint) => Some(endpoint),
        }
    }

    /// TGI's own protocols take only text.
    pub fn takes_messages(&self) -> bool {
        !matches!(self, Self::Tgi(_) | Self::TgiGrpc(_))
    }
}

pub(crate) fn check_engine(settings: &engine::EngineSettings, at: &str) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let Some((context, cache)) =
        settings.max_context.zip(settings.cache_tokens).filter(|(context, cache)| cache < context)
    {
        problems.push(Problem::new(
            &format!("{at}.cache_tokens"),
            format!("a cache of {cache} tokens cannot hold one request of max_context {context}"),
            format!("raise cache_tokens to {context} or more, or lower max_context"),
        ));
    }
    for (index, state) in settings.state.iter().enumerate() {
        let (place, earlier) = (format!("{at}.state.{index}"), &settings.state[..index]);
        if state.default && earlier.iter().any(|other| other.default) {
            problems.push(Problem::new(&format!("{place}.default"), "two states are the default", "keep one"));
        }
        if let Some(name) =
            state.names().into_iter().find(|name| earlier.iter().any(|other| other.names().contains(name)))
        {
            problems.push(Problem::new(
                &place,
                format!("two states are called `{name}`"),
                "give each a `name` of its own",
            ));
        }
    }
    problems
}

impl Endpoint {
    fn check(&self, schemes: &[&str]) -> Vec<Problem> {
        let mut problems: Vec<Problem> =
            self.wait_ready.and_then(|span| span.check("target.wait_ready")).into_iter().collect();
        let mut url = |message: &str, fix: &str| problems.push(Problem::new("target.url", message, fix));
        match Url::parse(&self.url).ok().filter(|url| schemes.contains(&url.scheme())) {
            None => url(
                "`target.url` is not an HTTP address of this target",
                &format!("write one such as http://127.0.0.1:8000; the schemes are {}", schemes.join(", ")),
            ),
            Some(parsed) if !parsed.username().is_empty() || parsed.password().is_some() => {
                url(
                    "`target.url` holds credentials, which would end up in the results",
                    "use `api_key_env` or `headers`",
                );
            }
            Some(parsed) if parsed.query().is_some() || parsed.fragment().is_some() => {
                url("`target.url` has a query or a fragment", "give only the address and its path prefix");
            }
            Some(_) => {}
        }
        if self.api_key_env.as_deref().is_some_and(|name| !is_name(name)) {
            let fix = "put the key in an environment variable, and write that variable's name here";
            problems.push(Problem::new(
                "target.api_key_env",
                "`target.api_key_env` is not the name of a variable",
                fix,
            ));
        }
        for (name, value) in &self.headers {
            let header = |message: &str, fix: &str| {
                Problem::new("target.headers", format!("header `{name}` {message}"), fix).under(name).at_key()
            };
            if HeaderName::try_from(name).is_err() {
                problems.push(header("has a name that HTTP does not allow", "use letters, digits and `-`"));
            } else if HeaderValue::try_from(value).is_err() {
                problems.push(header("has a value that HTTP does not allow", "use only printable ASCII, on one line"));
            } else if ["content-length", "transfer-encoding", "accept-encoding"].contains(&&*name.to_lowercase()) {
                problems.push(header("would change how requests and replies are framed", "remove it"));
            } else if name.eq_ignore_ascii_case("authorization") && self.api_key_env.is_some() {
                problems.push(header("is also set by `api_key_env`", "keep one of the two"));
            }
        }
        problems
    }
}
