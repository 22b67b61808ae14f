//! The client for the requests that are not measured, such as probes and cache resets.

use std::{net::SocketAddr, time::Duration};

use http::{
    HeaderMap, Method, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_LENGTH},
};
use serde_json::Value;
use url::Url;

use crate::{
    assets,
    error::{Error, Result, root_cause},
    spec::Endpoint,
    target::credentials,
    wire::{self, compression::Decompressor},
};

/// The rest of a longer body is not read.
const MAX_BODY_BYTES: usize = 16 << 20;
/// Users paste URLs that end in these routes, which are removed in this order to get the base URL.
const ROUTE_SUFFIXES: [&str; 4] = ["/generate_stream", "/chat/completions", "/completions", "/v1"];

pub(super) struct ControlClient {
    client: reqwest::Client,
    /// The target's address up to its path prefix, without `/v1` or a final slash.
    pub base: String,
    /// The parsed form of `base`.
    pub url: Url,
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
    pub fn new(endpoint: &Endpoint, timeout: Duration) -> Result<Self> {
        let mut base = endpoint.url.trim().trim_end_matches('/');
        for suffix in ROUTE_SUFFIXES {
            base = base.strip_suffix(suffix).unwrap_or(base);
        }
        let url = Url::parse(base).map_err(|error| Error::input(format!("target.url: {error}")))?;
        let headers = credentials::headers(endpoint)?;

        assets::install_tls();
        let mut builder = reqwest::Client::builder()
            .default_headers(headers.clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .timeout(timeout)
            // An idle connection may hold one of the server's threads.
            .pool_max_idle_per_host(0);
        if url.scheme() == "http" {
            // Plain HTTP must work on a machine that has no root certificates.
            builder = builder.tls_certs_only([]);
        }
        if assets::is_loopback(&url) {
            builder = builder.no_proxy();
        }
        let client = builder.build().map_err(|error| {
            Error::unavailable(format!("cannot set up HTTP: {}", root_cause(&error)))
                .fix("check SSL_CERT_FILE and the proxy variables")
        })?;
        Ok(Self { client, base: url.as_str().trim_end_matches('/').into(), url, headers })
    }

    /// Returns the JSON that a route answers with, or null if the server has no such route or does not answer.
    pub async fn get_json(&self, path: &str) -> Value {
        self.request(Method::GET, path).await.map(|response| response.json()).unwrap_or_default()
    }

    /// Sends a request without a body. The error is a message for the user.
    pub async fn request(&self, method: Method, path: &str) -> Result<ControlResponse, String> {
        let mut request = self.client.request(method.clone(), format!("{}{path}", self.base));
        if method == Method::POST {
            request = request.header(CONTENT_LENGTH, 0);
        }
        let mut response = request.send().await.map_err(describe_error)?;
        let body = read_body(&mut response).await?;
        Ok(ControlResponse { status: response.status(), body, address: response.remote_addr() })
    }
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
