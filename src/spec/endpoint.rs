//! Defines the part of `target` that every server has: its addresses, its model and its credentials.

use std::collections::BTreeMap;

use reqwest::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    api::Api,
    launch::Launch,
    metrics::MetricsChoice,
    model_choice::ModelChoice,
    values::{HumanDuration, OneOrMany},
};
use crate::{
    document::{Problem, is_variable_name},
    secrets,
    wire::{Address, Dialect, Route, with_port},
};

/// These headers decide how requests and replies are framed, so a spec may not set them.
const FRAMING_HEADERS: [&str; 3] = ["content-length", "transfer-encoding", "accept-encoding"];
/// Every request has these headers already, or has them if there is an API key.
const STANDARD_HEADERS: [&str; 9] = [
    "host",
    "connection",
    "content-type",
    "accept",
    "user-agent",
    "authorization",
    "api-key",
    "x-api-key",
    "anthropic-version",
];

/// A server.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Endpoint {
    /// The server's address, or a list of its replicas' addresses. It may end in a version or in a whole route, and
    /// may have a query. A shard's may be `unix:///PATH`. Only a target with `launch` may leave it out.
    #[serde(default = "url_of_launched_server")]
    pub url: OneOrMany<String>,
    /// The command that starts the server. It runs only with `--allow-launch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<Launch>,
    /// Whether vLLM's or SGLang's profiler runs during the measured requests. Gates on speed are then inconclusive.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub profile: bool,
    /// How each request's replica is chosen. Default: `round_robin`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routing: Option<Routing>,
    /// Whether all turns of a session go to the replica of its first turn. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sticky: Option<bool>,
    /// The header in which the requests of a session carry its id. Default: `X-Session-ID`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_header: Option<String>,
    /// The model to ask for, or a mix such as `[{name: base, weight: 3}, {name: lora-a, weight: 1}]`. Default: the
    /// first that `/v1/models` lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelChoice>,
    /// The API of an `openai` target. Default: the route that `url` ends in, else `completions` for text and `chat`
    /// for messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api: Option<Api>,
    /// The kind of server behind an `openai` or `anthropic` target. Default: detected, else `generic`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<Dialect>,
    /// Where the server's Prometheus metrics are read during the run: `true` for each replica's own route if it has
    /// one, `false`, or a list of addresses, which may include a DCGM exporter's. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metrics: Option<MetricsChoice>,
    /// How long to wait for the server to come up and load its model. Default: it must be ready now, or within 10
    /// minutes of its `launch`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_ready: Option<HumanDuration>,
    /// The environment variable that holds the API key. It is sent as a bearer token, or in the provider's own header.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_key_env: Option<String>,
    /// More HTTP headers. Their values never reach a result file or a log.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

fn url_of_launched_server() -> OneOrMany<String> {
    OneOrMany::One("http://127.0.0.1:{port}".into())
}

/// How the replica for a request is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Routing {
    /// The replicas take the requests in turn.
    #[default]
    RoundRobin,
    /// The replica with the fewest of this machine's requests in flight takes the next one.
    LeastInFlight,
}

impl Endpoint {
    pub const DEFAULT_SESSION_HEADER: &str = "X-Session-ID";

    pub fn session_header(&self) -> &str {
        self.session_header.as_deref().unwrap_or(Self::DEFAULT_SESSION_HEADER)
    }

    /// Returns the same server with `port` in place of its address's `{port}`.
    pub fn on_port(&self, port: u16) -> Self {
        Self { url: OneOrMany::One(with_port(&self.urls()[0], port)), ..self.clone() }
    }

    /// Returns the address of each replica. A checked spec has at least one.
    pub fn urls(&self) -> &[String] {
        self.url.as_slice()
    }

    /// Returns each replica's address as results show it, without its secrets. Addresses that would then look the same
    /// get their position in the list.
    pub fn replica_labels(&self) -> Vec<String> {
        // A label must not depend on which replicas have been probed so far.
        for address in self.urls().iter().filter_map(|url| Address::parse(url).ok()) {
            secrets::register_query(&address.url);
        }
        let redacted: Vec<String> = self.urls().iter().map(|url| secrets::redact(url.trim())).collect();
        let label = |(index, url): (usize, &String)| {
            let is_unique = redacted.iter().filter(|other| *other == url).count() == 1;
            if is_unique { url.clone() } else { format!("{url} (replica {})", index + 1) }
        };
        redacted.iter().enumerate().map(label).collect()
    }

    /// Returns the position of a replica in the list, by its address as the spec has it.
    pub fn position_of(&self, url: &str) -> Option<usize> {
        self.urls().iter().position(|listed| listed.trim() == url.trim())
    }

    /// Returns the names of the models that the spec asks for.
    pub fn model_names(&self) -> Vec<&str> {
        self.model.as_ref().map(ModelChoice::names).unwrap_or_default()
    }

    /// Returns the route that the addresses end in, if they end in one.
    pub fn named_route(&self) -> Option<Route> {
        self.urls().iter().find_map(|url| Address::parse(url).ok()?.route)
    }

    /// Returns the API that `api` or the address names. Without one, each prompt decides its route.
    pub fn named_api(&self) -> Option<Api> {
        self.api.or_else(|| Api::from_route(self.named_route()?))
    }

    pub(super) fn check(&self, schemes: &[&str]) -> Vec<Problem> {
        let mut problems = self.check_urls(schemes);
        if self.routing.is_some() && !matches!(self.url, OneOrMany::Many(_)) {
            let fix = "list the replicas in `url`, or remove `routing`";
            problems.push(Problem::new("target.routing", "one address needs no `routing`", fix).at_key());
        }
        if self.sticky.is_some() && !matches!(self.url, OneOrMany::Many(_)) {
            let fix = "list the replicas in `url`, or remove `sticky`";
            problems.push(Problem::new("target.sticky", "one address needs no `sticky`", fix).at_key());
        }
        problems.extend(self.check_session_header());
        problems.extend(self.metrics.as_ref().and_then(|metrics| metrics.check(self.launch.as_ref())));
        problems.extend(self.model.as_ref().and_then(ModelChoice::check));
        if let Some(wait_ready) = self.wait_ready {
            problems.extend(wait_ready.check("target.wait_ready"));
        }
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

    fn check_urls(&self, schemes: &[&str]) -> Vec<Problem> {
        if self.urls().is_empty() {
            return vec![Problem::new("target.url", "`target.url` lists no address", "add the server's address")];
        }
        let mut problems = Vec::new();
        let mut earlier = Vec::new();
        for (index, url) in self.urls().iter().enumerate() {
            let path = match self.url {
                OneOrMany::One(_) => "target.url".to_owned(),
                OneOrMany::Many(_) => format!("target.url.{index}"),
            };
            match check_url(url, &path, schemes) {
                Ok(address) => {
                    problems.extend(self.check_replica(&address, &earlier, &path));
                    earlier.push(address);
                }
                Err(problem) => problems.push(*problem),
            }
        }
        problems
    }

    /// Checks an address against the `earlier` ones of the list, and against the mix of models.
    fn check_replica(&self, address: &Address, earlier: &[Address], path: &str) -> Option<Problem> {
        let problem = |message: &str, fix: &str| Some(Problem::new(path, message, fix));
        let is_same_replica = |other: &Address| other.root() == address.root() && other.query() == address.query();
        let mut other_routes = earlier.iter().filter_map(|other| other.route);
        if earlier.iter().any(is_same_replica) {
            problem("`target.url` lists this replica twice", "list each replica once")
        } else if address.route.is_some_and(|route| other_routes.any(|other| other != route)) {
            problem("the replicas' addresses end in different routes", "give them the same route, or none")
        } else if address.azure_deployment().is_some() && self.model_names().len() > 1 {
            let fix = "use the resource's `/openai/v1` address, and name the deployments in `model`";
            problem("an Azure deployment answers with its own model, whichever the mix asks for", fix)
        } else {
            None
        }
    }

    fn check_session_header(&self) -> Option<Problem> {
        let problem = |message: &str, fix: &str| Some(Problem::new("target.session_header", message, fix));
        let Ok(name) = HeaderName::try_from(self.session_header()) else {
            return problem("`target.session_header` is not a name that HTTP allows", "use letters, digits and `-`");
        };
        if FRAMING_HEADERS.contains(&name.as_str()) || STANDARD_HEADERS.contains(&name.as_str()) {
            return problem("this header has another job in a request", "name another, such as `X-Session-ID`");
        }
        None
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

fn check_url(text: &str, path: &str, schemes: &[&str]) -> Result<Address, Box<Problem>> {
    let problem = |message: &str, fix: &str| Err(Box::new(Problem::new(path, message, fix)));
    let Some(address) = Address::parse(text).ok().filter(|address| schemes.contains(&address.url.scheme())) else {
        let fix = format!("write one such as http://127.0.0.1:8000; the schemes are {}", schemes.join(", "));
        return problem("`target.url` is not an HTTP address of this target", &fix);
    };
    if !address.url.username().is_empty() || address.url.password().is_some() {
        return problem(
            "`target.url` holds credentials, which would end up in the results",
            "use `api_key_env` or `headers`",
        );
    }
    if address.url.fragment().is_some() {
        return problem("`target.url` has a fragment, which is never sent", "remove the `#` and what follows it");
    }
    Ok(address)
}
