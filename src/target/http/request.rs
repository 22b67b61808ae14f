//! The bytes of a measured request, in two parts: what is prepared ahead, and what depends on the server's address.

use std::io::IoSlice;

use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT, CONTENT_TYPE, HOST, InvalidHeaderValue, PROXY_AUTHORIZATION},
};
use hyper_util::client::proxy::matcher::Intercept;
use url::Position;

use super::{control::ControlClient, protocol::EncodedRequest};

/// The part of a request that is prepared before the clock starts. It names no host, so any replica could take it.
#[derive(Clone)]
pub(crate) struct HttpRequest {
    route: &'static str,
    /// The `content-length` header, the blank line and the body.
    tail: Box<[u8]>,
}

impl From<EncodedRequest> for HttpRequest {
    fn from(request: EncodedRequest) -> Self {
        let body = serde_json::to_vec(&request.body).expect("a JSON object can always be written");
        let length_header = format!("content-length: {}\r\n\r\n", body.len());
        Self { route: request.route, tail: [length_header.as_bytes(), &body].concat().into() }
    }
}

/// The request line and the headers that all requests to one address share.
pub(super) struct RequestHead {
    before_route: Vec<u8>,
    after_route: Vec<u8>,
}

impl RequestHead {
    pub fn new(control: &ControlClient, proxy: Option<&Intercept>) -> Result<Self, InvalidHeaderValue> {
        let url = &control.url;
        let mut headers = HeaderMap::from_iter([
            (HOST, HeaderValue::try_from(&url[Position::BeforeHost..Position::AfterPort])?),
            (CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (ACCEPT, HeaderValue::from_static("*/*")),
        ]);
        headers.extend(control.headers.clone());

        // A proxy reads a plain request itself, and needs the whole address. It only tunnels a TLS connection.
        let forwarding_proxy = proxy.filter(|_| url.scheme() == "http");
        if let Some(credentials) = forwarding_proxy.and_then(Intercept::basic_auth) {
            headers.insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        let prefix = if forwarding_proxy.is_some() { &control.base } else { url.path().trim_end_matches('/') };

        let mut after_route = b" HTTP/1.1\r\n".to_vec();
        for (name, value) in &headers {
            after_route.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        Ok(Self { before_route: format!("POST {prefix}").into_bytes(), after_route })
    }

    /// Returns the pieces of the whole request, for one vectored write.
    pub fn with<'a>(&'a self, request: &'a HttpRequest) -> [IoSlice<'a>; 4] {
        [&self.before_route, request.route.as_bytes(), &self.after_route, &request.tail].map(IoSlice::new)
    }
}
