//! Defines `target.metrics`, which says where the server's own metrics are read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{document::Problem, wire::with_port};

/// Where the server's Prometheus metrics are read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum MetricsChoice {
    /// Whether each replica's own metrics route is read, if it has one.
    OwnRoute(bool),
    /// The whole address of each page to read. With `launch`, its port may be `{port}`.
    Urls(Vec<String>),
}

impl MetricsChoice {
    /// Returns the addresses that the spec names.
    pub(super) fn urls(&self) -> &[String] {
        if let Self::Urls(urls) = self { urls } else { &[] }
    }

    pub(super) fn check(&self) -> Option<Problem> {
        let Self::Urls(urls) = self else { return None };
        if urls.is_empty() {
            return Some(Problem::new(
                "target.metrics",
                "`target.metrics` lists no address",
                "add one, or use `false`",
            ));
        }
        let mut earlier = Vec::new();
        for (index, text) in urls.iter().enumerate() {
            let problem =
                |message: &str, fix: &str| Some(Problem::new(&format!("target.metrics.{index}"), message, fix));
            let Some(url) = Url::parse(&with_port(text.trim(), 0)).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
                return problem("this is not an HTTP address", "write one such as http://127.0.0.1:9400/metrics");
            };
            if !url.username().is_empty() || url.password().is_some() {
                return problem("this address holds credentials, which would end up in the results", "remove them");
            }
            if url.fragment().is_some() {
                return problem(
                    "this address has a fragment, which is never sent",
                    "remove the `#` and what follows it",
                );
            }
            if earlier.contains(&url) {
                return problem("`target.metrics` lists this address twice", "list each address once");
            }
            earlier.push(url);
        }
        None
    }
}
