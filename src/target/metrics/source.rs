//! One place that metrics are read from: a page on a server, or the embedded engine.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::page::Reading;
use crate::{
    analysis::{Gauge, SourceKind},
    engine::StatsReader,
};

/// A page of metrics on a server.
pub(in crate::target) trait MetricsPage: Send + Sync + 'static {
    /// Returns the page's address, without its secrets.
    fn label(&self) -> String;

    /// Returns the page's whole text. The error is a message for the user, without secrets.
    fn fetch(&self) -> BoxFuture<'_, Result<String, String>>;
}

#[derive(Clone)]
pub(crate) struct MetricsSource {
    pub kind: SourceKind,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Page(Arc<dyn MetricsPage>),
    Engine(StatsReader),
}

impl MetricsSource {
    pub(in crate::target) fn page(kind: SourceKind, page: impl MetricsPage) -> Self {
        Self { kind, place: Place::Page(Arc::new(page)) }
    }

    pub(in crate::target) fn engine(stats: StatsReader) -> Self {
        Self { kind: SourceKind::Server, place: Place::Engine(stats) }
    }

    /// Returns whether the source is a page. The embedded engine has only gauges, as its records hold its counts.
    pub fn is_remote(&self) -> bool {
        matches!(self.place, Place::Page(_))
    }

    /// Returns the page's address as results show it.
    pub fn label(&self) -> Option<String> {
        match &self.place {
            Place::Page(page) => Some(page.label()),
            Place::Engine(_) => None,
        }
    }

    /// The error is a message for the user.
    pub async fn read(&self) -> Result<Reading, String> {
        match &self.place {
            Place::Page(page) => Reading::from_page(&page.fetch().await?, self.kind),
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
