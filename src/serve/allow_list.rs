//! Parses `--allow-origin` and `--allow-host`, and matches a request's origin and host against them.

use url::Url;

use super::options::ServeOptions;
use crate::{
    assets,
    error::{Error, Result},
};

const WILDCARD: &str = "*";

/// The origins and host names that the server answers to, besides loopback.
pub(super) struct AllowList {
    origins: Vec<String>,
    hosts: Vec<String>,
}

impl AllowList {
    pub fn new(options: &ServeOptions) -> Result<Self> {
        let origins = options.allow_origins.iter().map(|text| parse_origin(text)).collect::<Result<_>>()?;
        let mut hosts: Vec<_> = options.allow_hosts.iter().map(|text| parse_host(text)).collect::<Result<_>>()?;
        // A web page does not know the API key, so a server that has one may go by any name.
        if hosts.is_empty() && options.api_key_env.is_some() {
            hosts.push(WILDCARD.into());
        }
        Ok(Self { origins, hosts })
    }

    pub fn is_allowed_origin(&self, origin_header: &str) -> bool {
        is_listed(&self.origins, origin_header)
    }

    pub fn is_allowed_host(&self, host_header: &str) -> bool {
        let url = Url::parse(&format!("http://{host_header}")).ok();
        let name = url.as_ref().and_then(Url::host_str).unwrap_or_default();
        is_listed(&self.hosts, name) || url.as_ref().is_some_and(assets::is_loopback)
    }
}

fn is_listed(list: &[String], name: &str) -> bool {
    list.iter().any(|allowed| allowed == WILDCARD || allowed.eq_ignore_ascii_case(name))
}

/// Returns an origin in the form in which a browser sends it.
fn parse_origin(text: &str) -> Result<String> {
    if text == WILDCARD {
        return Ok(text.into());
    }
    match Url::parse(text) {
        Ok(url) if url.has_host() && matches!(url.path(), "" | "/") => Ok(url[..url::Position::AfterPort].into()),
        _ => Err(Error::input(format!("--allow-origin: `{text}` is not an origin"))
            .fix("write a scheme and a host, such as http://localhost:3000, or *")),
    }
}

fn parse_host(text: &str) -> Result<String> {
    match url::Host::parse(text) {
        Ok(host) => Ok(host.to_string()),
        Err(_) => Err(Error::input(format!("--allow-host: `{text}` is not a host name"))
            .fix("write a name or an address without a scheme or a port, such as llm.example.com, or *")),
    }
}
