//! Fetches a page of metrics over HTTP, within limits on its time and its size.

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use tokio::time::timeout;

use super::control::{ControlClient, MAX_BODY_BYTES};
use crate::{
    error::Result,
    secrets,
    target::metrics::MetricsPage,
    text::{escape_for_terminal, excerpt},
    wire::Address,
};

/// llama.cpp answers between two steps of its model, and a step with a long prompt can take seconds.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ERROR_CHARACTERS: usize = 200;

#[derive(Clone)]
pub(super) struct HttpMetricsPage {
    client: ControlClient,
    /// It has no query, as the client adds that of its address.
    url: String,
}

impl HttpMetricsPage {
    pub fn new(url: String, address: Address, headers: HeaderMap) -> Result<Self> {
        // The client's own limit must not come first, as its message names `timeouts.connect`.
        Ok(Self { client: ControlClient::new(address, headers, 2 * READ_TIMEOUT)?, url })
    }

    async fn get(&self) -> Result<String, String> {
        let cause = match timeout(READ_TIMEOUT, self.client.request_url(Method::GET, &self.url)).await {
            Err(_) => format!("no answer within {} s", READ_TIMEOUT.as_secs()),
            Ok(Err(cause)) => cause,
            Ok(Ok(response)) if !response.status.is_success() => response.describe(),
            Ok(Ok(response)) if response.body.len() >= MAX_BODY_BYTES => {
                format!("the page is over {} MiB long", MAX_BODY_BYTES >> 20)
            }
            Ok(Ok(response)) => return Ok(String::from_utf8_lossy(&response.body).into_owned()),
        };
        Err(escape_for_terminal(&excerpt(&secrets::redact(&cause), MAX_ERROR_CHARACTERS)))
    }
}

impl MetricsPage for HttpMetricsPage {
    fn label(&self) -> String {
        secrets::redact(&self.url)
    }

    fn fetch(&self) -> BoxFuture<'_, Result<String, String>> {
        Box::pin(self.get())
    }
}
