//! Finds out which model an OpenAI-compatible server has, which dialect it speaks, and what its limits are.

use http::Method;
use serde_json::Value;

use super::request::OpenAiProtocol;
use crate::{
    error::{Error, Result},
    progress::Progress,
    secrets::redact,
    spec::Endpoint,
    target::http::{
        control::ControlClient,
        protocol::{
            interface::{Protocol, ServerInfo},
            tgi,
        },
        readiness::{get_when_ready, other_model_warning},
    },
    text::{escape_for_terminal, excerpt},
    wire::{Dialect, dialect::UnlistedModel},
};

/// A message shows at most this many characters of a server's list of models.
const MAX_LIST_CHARACTERS: usize = 200;

pub(in crate::target::http::protocol) async fn probe(
    endpoint: &Endpoint,
    control: &ControlClient,
    progress: &dyn Progress,
) -> Result<(Box<dyn Protocol>, ServerInfo)> {
    let response = get_when_ready(control, "/v1/models", endpoint, progress).await?;
    let json = response.json();
    let listings = json["data"].as_array().map_or(&[][..], Vec::as_slice);
    let first_listing = listings.first().unwrap_or(&Value::Null);
    let Some(requested_model) = endpoint.model.as_deref().or(first_listing["id"].as_str()) else {
        let fix = match control.get_json("/info").await["router"].is_string() {
            true => "this looks like TGI without OpenAI's routes, so use `kind: tgi`",
            false => "set `target.model`, and check `target.url`",
        };
        let cause = format!("GET {}/v1/models lists no model (HTTP {})", control.base, response.status);
        return Err(Error::unavailable(cause).fix(fix));
    };
    let dialect = match endpoint.server {
        Some(dialect) => dialect,
        None => detect_dialect(control, first_listing).await,
    };
    let model = choose_model(requested_model, listings, dialect, progress)?;

    let info = if dialect.profile().has_info_route { control.get_json("/info").await } else { Value::Null };
    let context_limits = [&model.listing["max_model_len"], &model.listing["meta"]["n_ctx"], &info["max_total_tokens"]];
    let server_info = ServerInfo {
        model: Some(model.name.into()),
        dialect: Some(dialect),
        max_total_tokens: context_limits.into_iter().find_map(Value::as_u64).filter(|&tokens| tokens > 0),
        max_input_tokens: tgi::max_input_tokens(&info),
        address: response.address,
    };
    Ok((Box::new(OpenAiProtocol { dialect, model: model.name.into() }), server_info))
}

/// The model that will answer the requests.
struct ServedModel<'a> {
    name: &'a str,
    /// The model's element in `/v1/models`, which is null if the model is not listed.
    listing: &'a Value,
}

fn choose_model<'a>(
    requested: &'a str,
    listings: &'a [Value],
    dialect: Dialect,
    progress: &dyn Progress,
) -> Result<ServedModel<'a>> {
    if let Some(listing) = listings.iter().find(|listing| is_listing_of(listing, requested)) {
        return Ok(ServedModel { name: requested, listing });
    }
    let unlisted = ServedModel { name: requested, listing: &Value::Null };
    let names: Vec<&str> = listings.iter().filter_map(|listing| listing["id"].as_str()).collect();
    if names.is_empty() {
        return Ok(unlisted);
    }
    let name_list = excerpt(&names.join(", "), MAX_LIST_CHARACTERS);
    let cause = escape_for_terminal(&format!("the server does not list the model `{requested}`, only {name_list}"));
    match (dialect.profile().unlisted_model, listings) {
        (UnlistedModel::Refused, _) => Err(Error::input(cause).fix("set `target.model` to one of those, or remove it")),
        (UnlistedModel::AnsweredByOnlyModel, [listing]) => {
            progress.warning(&other_model_warning(requested, names[0]));
            Ok(ServedModel { name: names[0], listing })
        }
        _ => {
            progress.warning(&redact(&format!("{cause}; check `target.model`")));
            Ok(unlisted)
        }
    }
}

fn is_listing_of(listing: &Value, model: &str) -> bool {
    let aliases = listing["aliases"].as_array().into_iter().flatten();
    let mut names = aliases.chain([&listing["id"]]).filter_map(Value::as_str);
    // Ollama lists a model without a tag as `name:latest`.
    names.any(|name| name == model || name.trim_end_matches(":latest") == model)
}

async fn detect_dialect(control: &ControlClient, listing: &Value) -> Dialect {
    if let Some(dialect) = listing["owned_by"].as_str().and_then(Dialect::from_owner) {
        return dialect;
    }
    let host = control.url.host_str().unwrap_or_default();
    if host == "api.openai.com" {
        return Dialect::Openai;
    }
    if host.ends_with(".openai.azure.com") {
        return Dialect::AzureOpenai;
    }
    if control.base.ends_with("/api/oai") {
        return Dialect::Ai00;
    }
    // Some servers answer every GET with 200, so only the body of a response counts.
    let info = control.get_json("/info").await;
    if info["router"].as_str().is_some_and(|router| router.starts_with("text-generation")) {
        return Dialect::Tgi;
    }
    let root = control.request(Method::GET, "/").await;
    if root.is_ok_and(|root| root.body.starts_with(b"Ollama is running")) {
        return Dialect::Ollama;
    }
    Dialect::Generic
}
