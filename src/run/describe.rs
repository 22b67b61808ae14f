//! Describes a spec's loads, requests and targets in the types that results and dry runs store. Secrets are hidden.

use serde_json::{Map, Value, json};

use crate::{
    analysis::{CaseLoad, LaunchSummary, ReplicaSummary, TargetSummary},
    document::restore_references,
    secrets,
    spec::{Case, Load, ModelChoice, RequestSettings, Settings, TargetSpec, WeightedModel},
    workload::Population,
};

pub(super) fn case_load(case: &Case, load: &Load, request: &RequestSettings, population: &Population) -> CaseLoad {
    CaseLoad {
        pace: case.pace,
        requests: case.requests.map(|count| count as u64),
        duration_s: case.duration.map(|duration| duration.0.as_secs_f64()),
        warmup: case.warmup as u64,
        repeats: load.repeat_range().map_or(load.max_repeats(), |range| range.min),
        repeat_range: load.repeat_range(),
        stream: request.stream,
        grammar: request.grammar.is_some(),
        counts_sessions: population.entries.iter().any(|entry| entry.details.session.is_some()),
    }
}

/// Returns the request settings, with `${NAME}` in place of each value that came from the environment.
pub(super) fn describe_request(settings: &RequestSettings) -> Option<Map<String, Value>> {
    let mut value = json!(settings);
    restore_references("request", &mut value);
    value.as_object().cloned()
}

/// Describes the command that starts the target, if it has one. The logs are added as the server is launched.
pub(super) fn describe_launch(settings: &Settings) -> Option<LaunchSummary> {
    Some(LaunchSummary { command: settings.launch_command(None)?.to_string(), logs: Vec::new() })
}

pub(super) fn describe_target(target: &TargetSpec, device: Option<String>) -> TargetSummary {
    let mut summary = TargetSummary {
        kind: target.kind().into(),
        model: None,
        url: None,
        address_sha256: None,
        replicas: Vec::new(),
        routing: None,
        mix: Vec::new(),
        api: None,
        server: None,
        server_info: None,
        launch: None,
        request: None,
        device,
        engine: None,
        loaded: None,
    };
    if let TargetSpec::Embedded(settings) = target {
        summary.model = Some(settings.model_path.clone());
        summary.engine = Some(settings.clone());
    }
    if let Some(endpoint) = target.endpoint() {
        summary.model = endpoint.model.as_ref().map(|model| secrets::redact(&model.names().join(", ")));
        if let Some(ModelChoice::Mix(models)) = &endpoint.model {
            let redacted = |model: &WeightedModel| WeightedModel { name: secrets::redact(&model.name), ..*model };
            summary.mix = models.iter().map(redacted).collect();
        }
        let describe_replica = |(url, label): (&String, String)| ReplicaSummary {
            url: label,
            address_sha256: TargetSummary::digest_of_address(url),
        };
        let replicas: Vec<_> = endpoint.urls().iter().zip(endpoint.replica_labels()).map(describe_replica).collect();
        summary.url = Some(replicas[0].url.clone());
        summary.address_sha256 = replicas[0].address_sha256.clone();
        if replicas.len() > 1 {
            summary.replicas = replicas;
            summary.routing = Some(endpoint.routing.unwrap_or_default());
        }
        summary.api = target.named_api();
        summary.server = endpoint.server;
    }
    summary
}
