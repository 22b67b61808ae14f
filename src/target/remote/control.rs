//! The requests that are not measured.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use serde_json::Value;
use url::Url;

use crate::{
    assets,
    error::{Error, Result, root_cause},
    spec::Endpoint,
    target::credentials,
    wire::compression::Decompressor,
};

const MAX_ANSWER_BYTES: usize = 16 << 20;

pub(super) struct ControlClient {
    client: reqwest::Client,
    /// The target's address up to its path prefix, without `/v1` or a final slash.
    pub base: String,
    pub url: Url,
    pub headers: HeaderMap,
}

pub(super) struct ControlResponse {
    pub status: StatusCode,
    pub body: Bytes,
    pub from: Option<SocketAddr>,
}

impl ControlResponse {
    /// Null unless it is a success with a JSON body.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).ok().filter(|_| self.status.is_success()).unwrap_or_default()
    }
}

impl ControlClient {
    pub fn new(endpoint: &Endpoint, patience: Duration) -> Result<Self> {
        let routes = ["/generate_stream", "/chat/completions", "/completions", "/v1"];
        let base = routes
            .iter()
            .fold(endpoint.url.trim().trim_end_matches('/'), |base, tail| base.strip_suffix(tail).unwrap_or(base));
        let url = Url::parse(base).map_err(|error| Error::input(format!("target.url: {error}")))?;
        let headers = credentials::headers(endpoint)?;
        assets::install_tls();
        let builder = reqwest::Client::builder()
            .default_headers(headers.clone())
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .timeout(patience)
            // An idle connection may hold one of the server's threads.
            .pool_max_idle_per_host(0);
        // Plain HTTP must work on a machine that has no root certificates.
        let builder = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
        let client = if assets::is_loopback(&url) { builder.no_proxy() } else { builder }.build().map_err(|error| {
            Error::unavailable(format!("cannot set up HTTP: {}", root_cause(&error)))
                .fix("check SSL_CERT_FILE and the proxy variables")
        })?;
        Ok(Self { client, base: url.as_str().trim_end_matches('/').into(), url, headers })
    }

    /// The JSON that a route answers with. It is null if the server has no such route, or does not answer.
    pub async fn get_json(&self, path: &str) -> Value {
        self.ask(Method::GET, path).await.map(|answer| answer.json()).unwrap_or_default()
    }

    /// The error is its cause in words.
    pub async fn ask(&self, method: Method, path: &str) -> Result<ControlResponse, String> {
        let failed = |error: reqwest::Error| {
            if error.is_timeout() { "no answer within `timeouts.connect`".into() } else { root_cause(&error) }
        };
        let request = self.client.request(method.clone(), format!("{}{path}", self.base));
        let request = if method == Method::POST { request.header(http::header::CONTENT_LENGTH, 0) } else { request };
        let mut response = request.send().await.map_err(failed)?;
        let encoding = response.headers().get(http::header::CONTENT_ENCODING).and_then(|value| value.to_str().ok());
        let mut decompressor = Decompressor::new(&encoding.unwrap_or_default().to_lowercase());
        let mut body = Vec::new();
        while let Some(bytes) = response.chunk().await.map_err(failed)?.filter(|_| body.len() < MAX_ANSWER_BYTES) {
            for piece in bytes.chunks(Decompressor::PIECE_BYTES) {
                match &mut decompressor {
                    _ if body.len() >= MAX_ANSWER_BYTES => break,
                    Some(decompressor) => body.extend(decompressor.push(piece)?),
                    None => body.extend(piece),
                }
            }
        }
        Ok(ControlResponse { status: response.status(), body: body.into(), from: response.remote_addr() })
    }
}
