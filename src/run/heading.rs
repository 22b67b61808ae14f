//! Words the line with which a run begins: its route, its model and its tokenizer.

use super::resolved_run::{ResolvedRun, ResolvedVariant};
use crate::{
    progress::Progress,
    request::Prompt,
    secrets::redact,
    spec::TargetSpec,
    text::escape_for_terminal,
    wire::{Address, Route},
    workload::Entry,
};

/// The line names this many replicas, and counts the rest.
const MAX_NAMED_REPLICAS: usize = 4;

/// Reports one line for each variant.
pub(super) fn announce(run: &ResolvedRun, progress: &dyn Progress) {
    for resolved in &run.variants {
        let mut line = String::new();
        if let Some(name) = &resolved.variant.name {
            line += &format!("{name}: ");
        }
        line += &format!("measuring {}", describe_destination(resolved, &run.workload.population.entries));
        if let Some(model) = &resolved.target.model {
            line += &format!(", model {model}");
        }
        line += &format!(", tokenizer {}", run.workload.tokenizer.name);
        progress.notice(&escape_for_terminal(&redact(&line)));
    }
}

fn describe_destination(resolved: &ResolvedVariant, entries: &[Entry]) -> String {
    let Some(endpoint) = resolved.variant.settings.target.http_endpoint() else {
        return resolved.target.url.clone().unwrap_or_else(|| "the embedded engine".into());
    };
    let addresses: Vec<Address> = endpoint.urls().iter().filter_map(|url| Address::parse(url).ok()).collect();
    let Some((first, others)) = addresses.split_first() else { return String::new() };
    let route_urls: Vec<String> = routes(resolved, entries).into_iter().map(|route| first.route_url(route)).collect();
    let destination = route_urls.join(" and ");
    if endpoint.launch.is_some() {
        // The notice of the launch has the port that was chosen.
        return destination.replace(":0/", ":{port}/");
    }
    if others.is_empty() {
        return destination;
    }

    let mut replicas: Vec<String> = others.iter().take(MAX_NAMED_REPLICAS - 1).map(Address::root).collect();
    if addresses.len() > MAX_NAMED_REPLICAS {
        replicas.push(format!("{} more", addresses.len() - MAX_NAMED_REPLICAS));
    }
    format!("{destination} (and its replicas {})", replicas.join(", "))
}

/// Returns the routes that the entries go to. A file with both texts and conversations may use two.
fn routes(resolved: &ResolvedVariant, entries: &[Entry]) -> Vec<Route> {
    let settings = &resolved.variant.settings;
    match &settings.target {
        TargetSpec::Anthropic(_) => return vec![Route::Messages],
        TargetSpec::Tgi(_) if settings.request.stream => return vec![Route::TgiStream],
        TargetSpec::Tgi(_) => return vec![Route::TgiWhole],
        _ => {}
    }
    if let Some(api) = settings.target.named_api() {
        return vec![api.route()];
    }
    let mut routes = Vec::new();
    if entries.iter().any(|entry| matches!(entry.prompt, Prompt::Chat(_))) {
        routes.push(Route::Chat);
    }
    if entries.iter().any(|entry| !matches!(entry.prompt, Prompt::Chat(_))) {
        routes.push(Route::Completions);
    }
    routes
}
