//! One place that metrics are read from: a page on a server, or the embedded engine.

use std::time::Duration;

use http::Method;
use tokio::time::timeout;

use super::page::Reading;
use crate::{
    analysis::{Gauge, SourceKind},
    engine::StatsReader,
    secrets,
    target::http::{ControlClient, MAX_BODY_BYTES},
    text::{escape_for_terminal, excerpt},
};

/// llama.cpp answers between two steps of its model, and a step with a long prompt can take seconds.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ERROR_CHARACTERS: usize = 200;

#[derive(Clone)]
pub(crate) struct MetricsSource {
    pub kind: SourceKind,
    place: Place,
}

#[derive(Clone)]
enum Place {
    /// The address has no query, as the client adds that.
    Page {
        client: Box<ControlClient>,
        url: String,
    },
    Engine(StatsReader),
}

impl MetricsSource {
    pub(in crate::target) fn page(kind: SourceKind, client: ControlClient, url: String) -> Self {
        Self { kind, place: Place::Page { client: Box::new(client), url } }
    }

    pub(in crate::target) fn engine(stats: StatsReader) -> Self {
        Self { kind: SourceKind::Server, place: Place::Engine(stats) }
    }

    /// Returns whether the source is a page. The embedded engine has only gauges, as its records hold its counts.
    pub fn is_remote(&self) -> bool {
        matches!(self.place, Place::Page { .. })
    }

    /// Returns the page's address as results show it.
    pub fn label(&self) -> Option<String> {
        match &self.place {
            Place::Page { url, .. } => Some(secrets::redact(url)),
            Place::Engine(_) => None,
        }
    }

    /// The error is a message for the user.
    pub async fn read(&self) -> Result<Reading, String> {
        match &self.place {
            Place::Page { client, url } => Reading::from_page(&fetch_page(client, url).await?, self.kind),
            Place::Engine(stats) => Ok(read_engine(stats)),
        }
    }
}

fn read_engine(reader: &StatsReader) -> Reading {
    let stats = reader.read();
    let mut reading = Reading::default();
    reading.gauges.insert(Gauge::QueueDepth, stats.waiting as f64);
    reading.gauges.insert(Gauge::Running, stats.running as f64);
    if let Some(usage) = stats.kv_cache_usage() {
        reading.gauges.insert(Gauge::KvCacheUsage, usage);
        reading.gauges.insert(Gauge::FullestKvCacheUsage, usage);
    }
    reading
}

/// Returns the whole text of a page. The error is a message for the user, without secrets.
pub(in crate::target) async fn fetch_page(client: &ControlClient, url: &str) -> Result<String, String> {
    let cause = match timeout(READ_TIMEOUT, client.request_url(Method::GET, url)).await {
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
