//! The address of an HTTP server as providers give it, and the paths of the routes that follow from it.

use url::{Position, Url};

/// The version that is added to an address which names none.
const DEFAULT_VERSION: &str = "/v1";
/// Azure OpenAI has the routes of each deployment under this path, followed by the deployment's name.
const AZURE_DEPLOYMENTS: &str = "/openai/deployments";

/// An address has this in place of its port if that is chosen when its server is launched.
const OPEN_PORT: &str = ":{port}";

/// Returns whether an address leaves its port to be chosen.
pub(crate) fn has_open_port(url: &str) -> bool {
    url.contains(OPEN_PORT)
}

/// Returns an address with `port` as its port, if it leaves that to be chosen.
pub(crate) fn with_port(url: &str, port: u16) -> String {
    url.replace(OPEN_PORT, &format!(":{port}"))
}

/// A route that takes measured requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Chat,
    Completions,
    Responses,
    Messages,
    Embeddings,
    Rerank,
    TgiStream,
    TgiWhole,
}

impl Route {
    /// The routes that an address may end in. `Chat` comes before `Completions`, with whose path its own ends.
    const NAMEABLE: [Self; 7] = [
        Self::Chat,
        Self::Completions,
        Self::Responses,
        Self::Messages,
        Self::Embeddings,
        Self::Rerank,
        Self::TgiStream,
    ];

    /// Returns the end of the route's path, which follows the API's version.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Completions => "/completions",
            Self::Responses => "/responses",
            Self::Messages => "/messages",
            Self::Embeddings => "/embeddings",
            Self::Rerank => "/rerank",
            Self::TgiStream => "/generate_stream",
            Self::TgiWhole => "/generate",
        }
    }

    /// Returns whether the route is under the API's version. TGI's own routes are not.
    pub fn is_versioned(self) -> bool {
        !matches!(self, Self::TgiStream | Self::TgiWhole)
    }
}

/// A `target.url`, split into the parts from which the paths of all routes are made.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub url: Url,
    /// The path under which the server has its own routes, such as `/health`. It has no final slash.
    pub root_path: String,
    /// The path under which the API has its routes, such as `/v1`. It has no final slash.
    pub api_path: String,
    /// The route that the address ends in, if it ends in one.
    pub route: Option<Route>,
}

impl Address {
    /// Parses an address. A port that is yet to be chosen is read as 0.
    pub fn parse(text: &str) -> Result<Self, url::ParseError> {
        let url = Url::parse(&with_port(text.trim(), 0))?;
        let path = url.path().trim_end_matches('/');
        let route = Route::NAMEABLE.into_iter().find(|route| path.ends_with(route.path()));
        let prefix = match route {
            Some(route) => &path[..path.len() - route.path().len()],
            // The list of models is the route that users try in a browser, and then paste.
            None => path.strip_suffix("/models").filter(|prefix| ends_in_version(prefix)).unwrap_or(path),
        };
        let is_complete =
            route.is_some_and(Route::is_versioned) || ends_in_version(prefix) || deployment_in(prefix).is_some();
        let api_path = if is_complete { prefix.to_owned() } else { format!("{prefix}{DEFAULT_VERSION}") };
        let root_path = prefix.strip_suffix(DEFAULT_VERSION).unwrap_or(prefix).to_owned();
        Ok(Self { url, root_path, api_path, route })
    }

    /// Returns the scheme, the host and the port.
    pub fn origin(&self) -> &str {
        &self.url[..Position::BeforePath]
    }

    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    /// Returns the address of the server without a version, a route or a query.
    pub fn root(&self) -> String {
        format!("{}{}", self.origin(), self.root_path)
    }

    /// Returns the whole address of a route, without the query.
    pub fn route_url(&self, route: Route) -> String {
        let prefix = if route.is_versioned() { &self.api_path } else { &self.root_path };
        format!("{}{prefix}{}", self.origin(), route.path())
    }

    /// Returns the query, which every request carries.
    pub fn query(&self) -> Option<&str> {
        self.url.query().filter(|query| !query.is_empty())
    }

    /// Returns the name of the Azure OpenAI deployment that the address is for.
    pub fn azure_deployment(&self) -> Option<&str> {
        deployment_in(&self.api_path)
    }
}

fn deployment_in(path: &str) -> Option<&str> {
    let (parent, name) = path.rsplit_once('/')?;
    parent.ends_with(AZURE_DEPLOYMENTS).then_some(name)
}

/// Returns whether a path ends in a version such as `/v4` or `/v1beta`, or in one that `/openai` follows.
fn ends_in_version(path: &str) -> bool {
    let path = path.strip_suffix("/openai").unwrap_or(path);
    let Some(version) = path.rsplit('/').next().and_then(|segment| segment.strip_prefix('v')) else {
        return false;
    };
    let is_digit = |character: char| character.is_ascii_digit();
    let stage = version.trim_matches(is_digit);
    version.starts_with(is_digit) && matches!(stage, "" | "alpha" | "beta")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chat_route_follows_from_each_form_of_address() {
        for (given, chat_path, root_path) in [
            ("", "/v1/chat/completions", ""),
            ("/v1/", "/v1/chat/completions", ""),
            ("/v1/models", "/v1/chat/completions", ""),
            ("/team/v100-pool", "/team/v100-pool/v1/chat/completions", "/team/v100-pool"),
            ("/openai", "/openai/v1/chat/completions", "/openai"),
            ("/chat/completions", "/chat/completions", ""),
            ("/llm/v1/chat/completions?key=1", "/llm/v1/chat/completions", "/llm"),
            ("/api/paas/v4", "/api/paas/v4/chat/completions", "/api/paas/v4"),
            ("/v1beta/openai/", "/v1beta/openai/chat/completions", "/v1beta/openai"),
            ("/v1beta1", "/v1beta1/chat/completions", "/v1beta1"),
            ("/openai/deployments/mine", "/openai/deployments/mine/chat/completions", "/openai/deployments/mine"),
            ("/generate_stream", "/v1/chat/completions", ""),
        ] {
            let address = Address::parse(&format!("http://host:1{given}")).unwrap();
            assert_eq!(address.route_url(Route::Chat), format!("http://host:1{chat_path}"), "{given}");
            assert_eq!(address.root_path, root_path, "{given}");
        }
    }

    #[test]
    fn an_address_may_name_its_route_and_its_deployment() {
        let address = Address::parse("https://host/openai/deployments/mine/completions?api-version=1").unwrap();
        assert_eq!(address.route, Some(Route::Completions));
        assert_eq!(address.azure_deployment(), Some("mine"));
        assert_eq!(address.query(), Some("api-version=1"));
    }
}
