//! Defines `target.metrics`, which says where the server's own metrics are read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::launch::Launch;
use crate::{
    document::Problem,
    wire::{Address, has_open_port},
};

/// Where the server's Prometheus metrics are read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum MetricsChoice {
    /// Whether each replica's own metrics route is read, if it has one.
    OwnRoute(bool),
    /// The whole address of each page to read. `{port}` is the port of a launched server.
    Urls(Vec<String>),
}

impl MetricsChoice {
    pub(super) fn check(&self, launch: Option<&Launch>) -> Option<Problem> {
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
            let parsed = Address::parse(text).ok().map(|address| address.url);
            let Some(url) = parsed.filter(|url| matches!(url.scheme(), "http" | "https")) else {
                return problem("this is not an HTTP address", "write one such as http://127.0.0.1:9400/metrics");
            };
            if has_open_port(text) && launch.is_none() {
                let message = "`{port}` is the port of a launched server, and this target has no `launch`";
                return problem(message, "write the port's number, or add `launch`");
            }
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
