//! The client for the requests that are not measured, such as probes and cache resets.

use std::{net::SocketAddr, time::Duration};

use http::{
    HeaderMap, Method, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE},
};
use serde_json::Value;

use crate::{
    assets,
    error::{Error, Result, root_cause},
    secrets,
    spec::{Endpoint, Settings},
    target::credentials::{self, KeyHeader},
    wire::{self, Address, compression::Decompressor},
};

/// The rest of a longer body is not read.
pub(super) const MAX_BODY_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(super) struct ControlClient {
    client: reqwest::Client,
    pub address: Address,
    /// The headers that every request carries, credentials included.
    pub headers: HeaderMap,
}

pub(super) struct ControlResponse {
    pub status: StatusCode,
    pub body: Vec<u8>,
    /// The address that the response came from.
    pub address: Option<SocketAddr>,
}

impl ControlResponse {
    /// Returns the body as JSON, or null unless the response is a success with a JSON body.
    pub fn json(&self) -> Value {
        if !self.status.is_success() {
            return Value::Null;
        }
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Returns the status and the error message of the response.
    pub fn describe(&self) -> String {
        format!("HTTP {}: {}", self.status, wire::error_message(&self.body))
    }
}

impl ControlClient {
    /// Returns the client for one of an endpoint's addresses, whose credentials it registers as secrets.
    pub fn for_url(spec: &Settings, endpoint: &Endpoint, url: &str) -> Result<Self> {
        let address = Address::parse(url).map_err(|error| Error::input(format!("target.url: {error}")))?;
        secrets::register_query(&address.url);
        let headers = credentials::headers(endpoint, KeyHeader::for_server(&spec.target, &address))?;
        Self::new(address, headers, spec.timeouts.connect.0)
    }

    pub fn new(address: Address, headers: HeaderMap, timeout: Duration) -> Result<Self> {
        assets::install_tls();
        let mut builder = reqwest::Client::builder()
            .default_headers(headers.clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .timeout(timeout)
            // An idle connection may hold one of the server's threads.
            .pool_max_idle_per_host(0);
        if address.url.scheme() == "http" {
            // Plain HTTP must work on a machine that has no root certificates.
            builder = builder.tls_certs_only([]);
        }
        if assets::is_loopback(&address.url) {
            builder = builder.no_proxy();
        }
        let client = builder.build().map_err(|error| {
            Error::unavailable(format!("cannot set up HTTP: {}", root_cause(&error)))
                .fix("check SSL_CERT_FILE and the proxy variables")
        })?;
        Ok(Self { client, address, headers })
    }

    /// Returns the address of one of the server's own routes, such as `/health`, without the query.
    pub fn server_url(&self, path: &str) -> String {
        format!("{}{path}", self.address.root())
    }

    /// Returns the address of a route under the API's version, such as `/models`, without the query.
    pub fn api_url(&self, path: &str) -> String {
        format!("{}{}{path}", self.address.origin(), self.address.api_path)
    }

    /// Returns the JSON that one of the server's own routes answers with, or null if it has no such route or does not
    /// answer.
    pub async fn get_json(&self, path: &str) -> Value {
        self.request(Method::GET, path).await.map(|response| response.json()).unwrap_or_default()
    }

    /// Sends a request without a body to one of the server's own routes. The error is a message for the user.
    pub async fn request(&self, method: Method, path: &str) -> Result<ControlResponse, String> {
        self.request_url(method, &self.server_url(path)).await
    }

    /// Sends a request without a body. The error is a message for the user.
    pub async fn request_url(&self, method: Method, url: &str) -> Result<ControlResponse, String> {
        let mut request = self.client.request(method.clone(), self.with_query(url));
        if method == Method::POST {
            request = request.header(CONTENT_LENGTH, 0);
        }
        send(request).await
    }

    /// Posts to one of the server's own routes, which may take up to `timeout` to answer.
    pub async fn post_slow(&self, path: &str, timeout: Duration) -> Result<ControlResponse, String> {
        let request = self.client.post(self.with_query(&self.server_url(path))).header(CONTENT_LENGTH, 0);
        // The client's own limit must not come first, as its message names another setting.
        let answer = tokio::time::timeout(timeout, send(request.timeout(2 * timeout))).await;
        answer.unwrap_or_else(|_| Err("no answer within `timeouts.request`".into()))
    }

    /// Posts a JSON body to one of the server's own routes. The error is a message for the user.
    pub async fn post_json(&self, path: &str, body: &Value) -> Result<ControlResponse, String> {
        let request = self.client.post(self.with_query(&self.server_url(path)));
        send(request.header(CONTENT_TYPE, "application/json").body(body.to_string())).await
    }

    fn with_query(&self, url: &str) -> String {
        match self.address.query() {
            None => url.into(),
            Some(query) if url.contains('?') => format!("{url}&{query}"),
            Some(query) => format!("{url}?{query}"),
        }
    }
}

async fn send(request: reqwest::RequestBuilder) -> Result<ControlResponse, String> {
    let mut response = request.send().await.map_err(describe_error)?;
    let body = read_body(&mut response).await?;
    Ok(ControlResponse { status: response.status(), body, address: response.remote_addr() })
}

async fn read_body(response: &mut reqwest::Response) -> Result<Vec<u8>, String> {
    let encoding = response.headers().get(CONTENT_ENCODING).and_then(|value| value.to_str().ok());
    let mut decompressor = Decompressor::new(&encoding.unwrap_or_default().to_lowercase());
    let mut body = Vec::new();
    while let Some(bytes) = response.chunk().await.map_err(describe_error)? {
        for piece in bytes.chunks(Decompressor::PIECE_BYTES) {
            match &mut decompressor {
                Some(decompressor) => body.extend(decompressor.push(piece)?),
                None => body.extend(piece),
            }
            if body.len() >= MAX_BODY_BYTES {
                return Ok(body);
            }
        }
    }
    Ok(body)
}

fn describe_error(error: reqwest::Error) -> String {
    if error.is_timeout() { "no answer within `timeouts.connect`".into() } else { root_cause(&error) }
}
