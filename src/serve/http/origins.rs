//! Keeps web pages out: those of other origins, and those whose own name was pointed at this machine.

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::IntoResponse,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use url::Url;

use super::{AppState, HttpResult, Refusal};
use crate::{
    assets,
    error::{Error, Result},
    serve::ServeOptions,
    text::excerpt,
};

const ANY: &str = "*";

/// The origins and host names that the server answers to, beside loopback.
pub(in crate::serve) struct AllowList {
    origins: Vec<String>,
    hosts: Vec<String>,
}

impl AllowList {
    pub fn new(options: &ServeOptions) -> Result<Self> {
        let origins = options.allow_origins.iter().map(|text| parse_origin(text)).collect::<Result<_>>()?;
        let mut hosts: Vec<_> = options.allow_hosts.iter().map(|text| parse_host(text)).collect::<Result<_>>()?;
        // A page does not know the key, so a server that has one may go by any name.
        if hosts.is_empty() && options.api_key_env.is_some() {
            hosts.push(ANY.into());
        }
        Ok(Self { origins, hosts })
    }

    fn check(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let forbidden = |message: String| Err(Refusal::new(StatusCode::FORBIDDEN, message));
        if let Some(host) = text("host").filter(|host| !self.allows_host(host)) {
            let host = excerpt(host, 80);
            return forbidden(format!("this server does not answer as `{host}`; start it with --allow-host"));
        }
        // A browser says `none` of an address that its user typed.
        let is_from_page = text("sec-fetch-site").is_some_and(|site| site != "none");
        match text("origin") {
            Some(origin) if is_listed(&self.origins, origin) => Ok(()),
            None if !is_from_page => Ok(()),
            _ => forbidden("this server takes no requests from that web page; start it with --allow-origin".into()),
        }
    }

    fn allows_host(&self, header: &str) -> bool {
        let url = Url::parse(&format!("http://{header}")).ok();
        let name = url.as_ref().and_then(Url::host_str).unwrap_or_default();
        is_listed(&self.hosts, name) || url.as_ref().is_some_and(assets::is_loopback)
    }
}

fn is_listed(list: &[String], name: &str) -> bool {
    list.iter().any(|allowed| allowed == ANY || allowed.eq_ignore_ascii_case(name))
}

/// An origin as a browser writes it.
fn parse_origin(text: &str) -> Result<String> {
    match Url::parse(text) {
        _ if text == ANY => Ok(text.into()),
        Ok(url) if url.has_host() && matches!(url.path(), "" | "/") => Ok(url[..url::Position::AfterPort].into()),
        _ => Err(Error::input(format!("--allow-origin: `{text}` is not an origin"))
            .fix("write a scheme and a host, such as http://localhost:3000, or *")),
    }
}

fn parse_host(text: &str) -> Result<String> {
    url::Host::parse(text).map(|host| host.to_string()).map_err(|_| {
        Error::input(format!("--allow-host: `{text}` is not a host name"))
            .fix("write a name or an address without a scheme or a port, such as llm.example.com, or *")
    })
}

/// Refuses foreign origins and hosts, and gives an allowed origin the CORS headers that its browser needs.
pub(super) async fn guard(State(host): AppState, request: Request, next: Next) -> HttpResult {
    host.allow_list.check(request.headers())?;
    let Some(origin) = request.headers().get(header::ORIGIN).cloned() else { return Ok(next.run(request).await) };
    let mut response = if request.method() == Method::OPTIONS {
        let mut allowed = HeaderMap::new();
        allowed.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST"));
        if let Some(wanted) = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
            allowed.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
        }
        (StatusCode::NO_CONTENT, allowed).into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("Origin"));
    Ok(response)
}
