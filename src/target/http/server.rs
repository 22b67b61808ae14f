//! An HTTP server whose replicas have all been probed, before any population is known.

use std::time::Duration;

use futures_util::future::join_all;

use super::{profiler, protocol::Protocol, replica::Replica};
use crate::{
    error::{Error, Result},
    progress::Progress,
    spec::{Api, Endpoint, ModelChoice, PromptKind, Settings},
    target::metrics::MetricsSource,
    text::escape_for_terminal,
};

pub(crate) struct HttpServer {
    /// There is at least one replica, and all speak the same protocol.
    pub(super) replicas: Vec<Replica>,
    pub(super) connect_timeout: Duration,
    /// Whether some entries name their own models, so that every record must say which one it asked for.
    pub(super) has_entry_models: bool,
    /// It is empty until `find_metrics` is called.
    pub(super) metrics_sources: Vec<MetricsSource>,
}

impl HttpServer {
    /// Probes every replica, and checks that they are alike.
    pub async fn probe(spec: &Settings, endpoint: &Endpoint, progress: &dyn Progress) -> Result<Self> {
        let probes = endpoint.urls().iter().map(|url| Replica::probe(spec, endpoint, url, progress));
        let replicas = all_replicas(join_all(probes).await)?;
        for replica in &replicas[1..] {
            check_alike(&replicas[0], replica)?;
        }
        check_settings(&*replicas[0].protocol, spec, progress)?;
        if endpoint.profile {
            for replica in &replicas {
                profiler::check_available(replica).await?;
            }
        }
        Ok(Self {
            replicas,
            connect_timeout: spec.timeouts.connect.0,
            has_entry_models: false,
            metrics_sources: Vec::new(),
        })
    }

    pub(super) fn protocol(&self) -> &dyn Protocol {
        &*self.replicas[0].protocol
    }

    /// Returns the name of the model, or of the first in a mix.
    pub fn model(&self) -> Option<&str> {
        self.replicas[0].info.model.as_ref().map(ModelChoice::first_name)
    }

    /// Fills in what the probe found: the model, the dialect, the API, and the default temperature if it is taken.
    pub fn resolve_settings(&self, settings: &mut Settings) {
        let info = &self.replicas[0].info;
        if let Some(endpoint) = settings.target.http_endpoint_mut() {
            endpoint.model = info.model.clone();
            endpoint.server = info.dialect;
            endpoint.api = endpoint.api.or(info.required_api);
        }
        if info.takes_temperature {
            settings.request.temperature = Some(settings.request.temperature_or_default());
        }
    }
}

/// Returns the replicas if all their probes succeeded. The error names each one whose probe did not.
fn all_replicas(probes: Vec<Result<Replica>>) -> Result<Vec<Replica>> {
    let count = probes.len();
    let failed: Vec<usize> = (1..=count).filter(|number| probes[number - 1].is_err()).collect();
    let replicas: Result<_> = probes.into_iter().collect();
    if count == 1 {
        return replicas;
    }
    replicas.map_err(|error| {
        let mut place = format!("replica {} of {count}", failed[0]);
        for other in &failed[1..] {
            place += &format!(" (and replica {other})");
        }
        error.at(place)
    })
}

/// Refuses replicas whose figures would describe different things.
fn check_alike(first: &Replica, other: &Replica) -> Result<()> {
    let differ = |property: &str, of_first: &str, of_other: &str, fix: &str| {
        let cause = format!(
            "the replicas differ in their {property}: {} has `{of_first}`, and {} has `{of_other}`",
            first.label, other.label
        );
        Err(Error::input(escape_for_terminal(&cause)).fix(format!("{fix}, or compare them as `variants`")))
    };
    let model_of = |replica: &Replica| replica.info.model.as_ref().map(|model| model.names().join(", "));
    if first.info.dialect != other.info.dialect {
        let fix = "set `target.server: generic`";
        return differ("dialect", &first.protocol.dialect_name(), &other.protocol.dialect_name(), fix);
    }
    // The address of an Azure deployment decides its model, and a deployment in each region has a name of its own.
    let is_deployment = other.control.address.azure_deployment().is_some();
    if first.info.model != other.info.model && !is_deployment {
        let fix = "serve the same model under the same name on each";
        return differ("model", &model_of(first).unwrap_or_default(), &model_of(other).unwrap_or_default(), fix);
    }
    Ok(())
}

/// Refuses settings that the server would reject or ignore, and warns of those that it treats differently.
fn check_settings(protocol: &dyn Protocol, spec: &Settings, progress: &dyn Progress) -> Result<()> {
    let capabilities = protocol.capabilities();
    let server = protocol.describe_server();
    protocol.check_settings(&spec.request)?;
    if let Some(key) = spec.request.first_unsupported_field(capabilities.optional_fields) {
        return Err(Error::input(format!("{server} is not known to honour `request.{key}`"))
            .fix("remove it, set `target.server`, or send the server's own field with `request.extra_body`"));
    }
    if spec.request.ignore_eos && !spec.request.asks_for_json() && !capabilities.honours_ignore_eos {
        progress.warning(&format!(
            "{server} has no `ignore_eos`, so outputs may end early; set `request.ignore_eos: false` to accept that"
        ));
    }
    let has_text_prompts = |class: &Settings| class.prompt.is_some_and(|kind| kind != PromptKind::ServerChat);
    let sends_text = spec.for_each_class().iter().any(has_text_prompts)
        && spec.target.named_api().is_none_or(|api| api == Api::Completions);
    if capabilities.templates_text_prompts && sends_text {
        let fix = match spec.target.named_api() {
            Some(_) => "use its chat route",
            None => "use `prompt: server_chat`",
        };
        progress
            .warning(&format!("Ollama applies its chat template on the completions route too, so prompts grow; {fix}"));
    }
    Ok(())
}
