//! Applies the flags that change the target: `--url`, `--embedded`, `--model` and `--api-key-env`.

use std::path::Path;

use serde_json::json;

use super::{
    editor::{Editor, one_or_many},
    spec_flags::SpecFlags,
};
use crate::{
    assets::Location,
    document::Document,
    engine::RANDOM_MODEL_PREFIX,
    error::{Error, Result},
    spec::{api::Api, target::kind_of_route, values::OneOrMany},
    wire::{Address, Dialect, Route},
};

/// Refuses a run that has neither a spec file nor a target.
pub(in crate::spec) fn require_target(flags: &SpecFlags, document: &Document) -> Result<()> {
    let is_in_overrides = ["target.url", "target.model_path"].iter().any(|key| document.value_at(key).is_some());
    if !flags.urls.is_empty() || flags.embedded.is_some() || is_in_overrides {
        return Ok(());
    }
    Err(match flags.model {
        Some(_) => Error::input("`--model` does not say where the model runs")
            .fix("add `--url URL` for a server that has it, or use `--embedded MODEL` to run it in inferlab's engine"),
        None => Error::input("there is no target to measure").fix(
            "give `--url URL` for a server, `--embedded MODEL` for inferlab's own engine, or a spec, \
             which `inferlab init` writes",
        ),
    })
}

pub(super) fn apply(flags: &SpecFlags, editor: &mut Editor) -> Result<()> {
    match &flags.embedded {
        Some(_) if !flags.urls.is_empty() => {
            return Err(Error::input("`--url` and `--embedded` are different targets")
                .fix("keep one; `--model` names a server's model"));
        }
        Some(model) => set_embedded_model(model, editor)?,
        None if !flags.urls.is_empty() => set_urls(&flags.urls, editor)?,
        None => {}
    }
    if let Some(model) = &flags.model {
        if is_embedded(editor) {
            return Err(Error::input("`--model` names a server's model, and the target is the embedded engine")
                .fix("name the engine's model with `--embedded MODEL`, or a server with `--url URL`"));
        }
        editor.set("--model", "target.model", json!(model))?;
    }
    if let Some(variable) = &flags.api_key_env {
        if is_embedded(editor) {
            return Err(Error::input("`--api-key-env` is for a server, and the target is the embedded engine")
                .fix("remove it, or name a server with `--url URL`"));
        }
        editor.set("--api-key-env", "target.api_key_env", json!(variable))?;
    }
    Ok(())
}

fn is_embedded(editor: &Editor) -> bool {
    editor.text_at("target.kind") == Some("embedded")
}

fn set_embedded_model(model: &str, editor: &mut Editor) -> Result<()> {
    if model.starts_with("http://") || model.starts_with("https://") {
        return Err(Error::input("`--embedded` takes a model, and this is an address").fix("use `--url` for a server"));
    }
    editor.remove_rival("--embedded", "target.url")?;
    if editor.kind_in_file("target") != Some("embedded") {
        editor.clear_section("target");
    }
    editor.remove_from_file("vars");
    editor.set_kind("--embedded", "target", "embedded")?;
    let model_path = resolve_model(model, Path::new("."));
    let old_path = editor.text_at("target.model_path").map(|old| resolve_model(old, editor.document.folder()));
    if old_path.as_ref() != Some(&model_path) {
        editor.remove_from_file("target.expected_sha256");
    }
    editor.set("--embedded", "target.model_path", model_path.into())
}

fn resolve_model(model: &str, folder: &Path) -> String {
    if model.starts_with(RANDOM_MODEL_PREFIX) { model.into() } else { Location::resolve(model, folder) }
}

fn set_urls(urls: &[String], editor: &mut Editor) -> Result<()> {
    for url in urls {
        check_form(url)?;
    }
    if is_embedded(editor) {
        editor.remove_rival("--url", "target.kind")?;
    }
    if editor.kind_in_file("target") == Some("embedded") {
        editor.clear_section("target");
    }
    // The flag names a server that is up already, unless `--set` says how to start it.
    if editor.document.value_at("target.launch").is_some() && !editor.document.is_from_override("target.launch") {
        editor.remove_from_file("target.launch");
        editor.remove_from_file("vars");
    }
    if urls.len() == 1 {
        editor.remove_from_file("target.routing");
    }

    // A saved spec names the dialect of its own server, which is not that of a provider at the new address.
    if urls.iter().any(|url| Address::parse(url).is_ok_and(|address| Dialect::from_address(&address).is_some())) {
        editor.remove_from_file("target.server");
    }

    let mut urls = urls.to_vec();
    if let Some(route) = route_of(&urls) {
        follow_route(route, editor)?;
    } else if let Some(route) = route_to_keep(editor.document) {
        urls = urls.iter().map(|url| with_route(url, route)).collect();
    }
    if editor.document.value_at("target.kind").is_none() {
        editor.set_kind("--url", "target", "openai")?;
    }
    editor.set("--url", "target.url", one_or_many(&urls))
}

/// Refuses the two slips that are common on a command line. The spec's own checks find the others.
fn check_form(url: &str) -> Result<()> {
    let url = url.trim();
    let before_query = url.split(['?', '#']).next().unwrap_or_default();
    if before_query.contains(",http://") || before_query.contains(",https://") {
        return Err(Error::input("`--url` takes one address").fix("repeat it for each replica: `--url A --url B`"));
    }
    if before_query.contains(":/") {
        return Ok(());
    }
    // An address that may hold a secret is not repeated.
    let is_plain = url.chars().all(|character| character.is_ascii_alphanumeric() || ".:/-_[]".contains(character));
    let example = if is_plain && url.starts_with(|first| first != '/' && first != ':') { url } else { "HOST:PORT" };
    Err(Error::input("the address of `--url` has no scheme")
        .fix(format!("start it with http:// or https://, as in `--url http://{example}`")))
}

fn route_of(urls: &[String]) -> Option<Route> {
    urls.iter().find_map(|url| Address::parse(url).ok()?.route)
}

/// Returns the route that the document's addresses end in.
pub(super) fn named_route(document: &Document) -> Option<Route> {
    route_of(document.valid_section::<OneOrMany<String>>("target.url")?.as_slice())
}

/// Makes the target's `kind` and `api` agree with the route of its new address.
fn follow_route(route: Route, editor: &mut Editor) -> Result<()> {
    let kind = kind_of_route(route);
    if editor.text_at("target.kind") != Some(kind) {
        editor.remove_from_file("target.server");
    }
    if editor.document.valid_section::<Api>("target.api").is_some_and(|api| api.route() != route) {
        editor.remove_from_file("target.api");
    }
    // The spec's own check explains a `kind` from `--set` that the route contradicts.
    if editor.document.is_from_override("target.kind") {
        return Ok(());
    }
    editor.set_kind("--url", "target", kind)
}

/// Returns the route of the file's address, if that is all that chooses the API. Without it, the same spec would measure
/// another API at the new address.
fn route_to_keep(document: &Document) -> Option<Route> {
    let is_api_chosen = document.value_at("target.api").is_some() || document.is_from_override("target.kind");
    named_route(document).filter(|&route| Api::from_route(route).is_some() && !is_api_chosen)
}

fn with_route(url: &str, route: Route) -> String {
    let Ok(address) = Address::parse(url) else { return url.into() };
    let mut routed = address.url.clone();
    routed.set_path(&format!("{}{}", address.api_path, route.path()));
    routed.into()
}
