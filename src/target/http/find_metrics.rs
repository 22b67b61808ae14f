//! Finds the pages of metrics that a run reads: each replica's own, or those that the spec names.

use futures_util::future::join_all;
use http::HeaderMap;
use url::Position;

use super::{metrics_page::HttpMetricsPage, replica::Replica, server::HttpServer};
use crate::{
    analysis::SourceKind,
    assets,
    error::{Error, Result},
    progress::Progress,
    secrets,
    spec::{Endpoint, MetricsChoice},
    target::metrics::{MetricsPage, MetricsSource, kinds_on_page},
    wire::{Address, Dialect, with_port},
};

impl HttpServer {
    /// Reads each page once, and keeps those that work. A page that the spec names must work.
    pub async fn find_metrics(&mut self, endpoint: &Endpoint, progress: &dyn Progress) -> Result<()> {
        self.metrics_sources = match &endpoint.metrics {
            Some(MetricsChoice::OwnRoute(false)) => Vec::new(),
            Some(MetricsChoice::OwnRoute(true)) | None => self.own_sources(progress).await,
            Some(MetricsChoice::Urls(urls)) => {
                let checked = join_all(urls.iter().map(|url| self.named_sources(url))).await;
                checked.into_iter().collect::<Result<Vec<_>>>()?.concat()
            }
        };
        Ok(())
    }

    async fn own_sources(&self, progress: &dyn Progress) -> Vec<MetricsSource> {
        let found = join_all(self.replicas.iter().map(own_source)).await;
        if let Some(position) = found.iter().position(Option::is_none)
            && found.iter().any(Option::is_some)
        {
            progress.warning(&format!(
                "{} publishes no metrics, so the other replicas' are not read either; turn them on there, or set `target.metrics: false`",
                self.replicas[position].label
            ));
        }
        found.into_iter().collect::<Option<_>>().unwrap_or_default()
    }

    async fn named_sources(&self, given_url: &str) -> Result<Vec<MetricsSource>> {
        // A launched server is the only replica.
        let own_port = self.replicas[0].control.address.url.port_or_known_default().unwrap_or_default();
        let address = Address::parse(&with_port(given_url, own_port))
            .map_err(|error| Error::input(format!("target.metrics: {error}")))?;
        secrets::register_query(&address.url);
        let url = address.url[..Position::AfterPath].to_owned();
        // The target's key and headers are for the target alone.
        let replica = self.replicas.iter().find(|replica| replica.control.address.url.origin() == address.url.origin());
        let headers = replica.map_or_else(HeaderMap::new, |replica| replica.control.headers.clone());
        let page = HttpMetricsPage::new(url.clone(), address, headers)?;

        let text = page.fetch().await.map_err(|cause| {
            Error::unavailable(format!("target.metrics: cannot read {url}: {cause}")).fix(
                "give the whole address, such as http://127.0.0.1:8000/metrics; llama.cpp needs `--metrics`, and SGLang `--enable-metrics`",
            )
        })?;
        let kinds = kinds_of(&text, &self.replicas[0]);
        if kinds.is_empty() {
            return Err(Error::input(format!("target.metrics: {url} has no metric that inferlab knows")).fix(
                "name the metrics route of vLLM, SGLang, llama.cpp, TGI, TensorRT-LLM, inferlab or a DCGM exporter",
            ));
        }
        Ok(kinds.into_iter().map(|kind| MetricsSource::page(kind, page.clone())).collect())
    }
}

async fn own_source(replica: &Replica) -> Option<MetricsSource> {
    let url = replica.control.server_url(own_route(replica)?);
    let address = replica.control.address.clone();
    let page = HttpMetricsPage::new(url, address, replica.control.headers.clone()).ok()?;
    let text = page.fetch().await.ok()?;
    let has_metrics = kinds_of(&text, replica).contains(&SourceKind::Server);
    has_metrics.then(|| MetricsSource::page(SourceKind::Server, page))
}

fn own_route(replica: &Replica) -> Option<&'static str> {
    route_of(dialect_of(replica), &replica.control.address)
}

/// Only TGI's own protocol has no dialect.
fn dialect_of(replica: &Replica) -> Dialect {
    replica.info.dialect.unwrap_or(Dialect::Tgi)
}

/// Returns the path at which a server may have metrics. A hosted API is never asked for them.
fn route_of(dialect: Dialect, address: &Address) -> Option<&'static str> {
    if Dialect::from_address(address).is_some() {
        return None;
    }
    match dialect {
        Dialect::Vllm | Dialect::Sglang | Dialect::LlamaCpp | Dialect::Tgi | Dialect::Inferlab => Some("/metrics"),
        Dialect::TensorrtLlm => Some("/prometheus/metrics"),
        // An unknown server that is reached over TLS is most likely a provider's.
        Dialect::Generic => (address.url.scheme() == "http" || assets::is_loopback(&address.url)).then_some("/metrics"),
        Dialect::Ollama | Dialect::Ai00 => None,
        Dialect::Openai | Dialect::AzureOpenai | Dialect::Gemini | Dialect::Anthropic => None,
    }
}

fn kinds_of(page: &str, replica: &Replica) -> Vec<SourceKind> {
    // TGI's page is blank until its first request.
    let is_new_tgi = dialect_of(replica) == Dialect::Tgi && page.trim().is_empty();
    if is_new_tgi { vec![SourceKind::Server] } else { kinds_on_page(page) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_may_be_the_users_own_has_a_metrics_route() {
        for (dialect, url, expected) in [
            (Dialect::Vllm, "https://llm.example", Some("/metrics")),
            (Dialect::TensorrtLlm, "http://llm.example", Some("/prometheus/metrics")),
            (Dialect::Generic, "http://llm.example", Some("/metrics")),
            (Dialect::Generic, "https://provider.example/v1", None),
            (Dialect::Openai, "http://gateway.example", None),
            (Dialect::Vllm, "https://api.openai.com/v1", None),
        ] {
            assert_eq!(route_of(dialect, &Address::parse(url).unwrap()), expected, "{url}");
        }
    }
}
