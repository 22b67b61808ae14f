//! The HTTP client of the measuring path: no retries, redirects or compression, and no hidden limit on connections.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use reqwest::{
    Client,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use tokio::{sync::oneshot, time::Instant};
use url::Url;

use crate::{
    assets,
    error::{Error, Result, root_cause},
    spec::Endpoint,
};

/// Shorter header values are not keys, and hiding them would garble ordinary words.
const SHORTEST_SECRET: usize = 6;

pub(super) struct Http {
    pub client: Client,
    secrets: Vec<String>,
}

impl Http {
    pub fn new(endpoint: &Endpoint, url: &Url) -> Result<Self> {
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let key = endpoint.api_key_env.as_deref().map(api_key).transpose()?;
        let key = key.map(|key| (AUTHORIZATION.to_string(), format!("Bearer {key}")));
        let mut secrets = Vec::new();
        for (name, value) in endpoint.headers.clone().into_iter().chain(key) {
            let (header, mut sensitive) =
                HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(&value).ok()).ok_or_else(|| {
                    Error::input(format!("the value of header `{name}` is not valid in HTTP"))
                        .fix("remove its line breaks and control characters")
                })?;
            sensitive.set_sensitive(true);
            headers.insert(header, sensitive);
            // A server may quote the token without its scheme.
            let token = value.split_once(' ').map(|(_, token)| token.to_owned());
            secrets.extend([Some(value), token].into_iter().flatten().filter(|secret| secret.len() >= SHORTEST_SECRET));
        }
        assets::install_tls();
        let builder = Client::builder()
            .user_agent(concat!("inferlab/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .tcp_nodelay(true);
        // Plain HTTP must work on a machine that has no root certificates.
        let builder = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
        let client = if assets::is_loopback(url) { builder.no_proxy() } else { builder }.build();
        let client = client.map_err(|error| {
            Error::unavailable(format!("cannot set up HTTP: {}", root_cause(&error)))
                .fix("check SSL_CERT_FILE and the proxy variables")
        })?;
        Ok(Self { client, secrets })
    }

    pub fn scrub(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "[hidden]"))
    }
}

fn api_key(variable: &str) -> Result<String> {
    std::env::var(variable).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()).ok_or_else(|| {
        // A key that was pasted here by mistake must not be echoed.
        let shown = if variable.contains(char::is_lowercase) { "that it names" } else { variable };
        Error::input(format!("`target.api_key_env`: the environment variable {shown} is not set"))
            .fix("set it to the key, or remove `api_key_env`")
    })
}

/// A request body that notes when the connection takes it, which is just before the write.
/// So the time spent connecting is send delay, and not the server's latency.
pub(super) struct StampedBody {
    bytes: Option<Bytes>,
    taken: Option<oneshot::Sender<Instant>>,
}

impl StampedBody {
    pub fn wrap(bytes: Bytes) -> (reqwest::Body, oneshot::Receiver<Instant>) {
        let (taken, stamp) = oneshot::channel();
        (reqwest::Body::wrap(Self { bytes: Some(bytes), taken: Some(taken) }), stamp)
    }
}

impl Body for StampedBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if let Some(taken) = self.taken.take() {
            let _ = taken.send(Instant::now());
        }
        Poll::Ready(self.bytes.take().map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.as_ref().map_or(0, |bytes| bytes.len() as u64))
    }
}
