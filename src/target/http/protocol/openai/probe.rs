//! Finds out which model an OpenAI-compatible server has, which dialect it speaks, and what its limits are.

use http::{Method, StatusCode};
use serde_json::Value;

use super::request::OpenAiProtocol;
use crate::{
    error::{Error, Result},
    progress::Progress,
    secrets::redact,
    spec::{Api, Endpoint, ModelChoice},
    target::http::{
        control::ControlClient,
        protocol::{
            interface::{Protocol, ServerInfo},
            listings::{Listings, is_listing_of, listed_context},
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
    let models_url = control.api_url("/models");
    let response = get_when_ready(control, &models_url, endpoint, progress).await?;
    let json = response.json();
    let listings = json["data"].as_array().map_or(&[][..], Vec::as_slice);
    let first_listing = listings.first().unwrap_or(&Value::Null);
    let default_name = control.address.azure_deployment().or(first_listing["id"].as_str());
    let Some(requested) = endpoint.model.clone().or(default_name.map(|name| ModelChoice::One(name.into()))) else {
        let fix = match control.get_json("/info").await["router"].is_string() {
            true => "this looks like TGI without OpenAI's routes, so use `kind: tgi`",
            false if response.status == StatusCode::NOT_FOUND && !control.address.root_path.is_empty() => {
                "give `target.url` without its path, unless OpenAI's routes are under that; then set `target.model`"
            }
            // Some gateways answer a request without a key with another status than 401.
            false if endpoint.api_key_env.is_none() && !response.status.is_success() => {
                "check `target.url`, and set `target.model`, or `target.api_key_env` if the server needs a key"
            }
            false => "set `target.model`, and check `target.url`",
        };
        let cause = format!("GET {models_url} lists no model (HTTP {})", response.status);
        return Err(Error::unavailable(cause).fix(fix));
    };
    let dialect = match endpoint.server {
        Some(dialect) => dialect,
        None => detect_dialect(control, first_listing).await,
    };
    let profile = dialect.profile();

    let mut listed_limits = Vec::new();
    let mut models = requested.clone();
    for name in requested.names() {
        let served = choose_model(name, listings, dialect, progress)?;
        listed_limits.extend(listed_context(served.listing));
        match &mut models {
            ModelChoice::One(name) => *name = served.name.into(),
            ModelChoice::Mix(_) if served.name != name => return Err(not_a_mix(name, served.name)),
            ModelChoice::Mix(_) => {}
        }
    }
    let names = models.names();
    let has_completions = names.iter().all(|name| profile.completions_route.includes(name));
    let required_api = (!has_completions && endpoint.named_api().is_none()).then_some(Api::Chat);
    let takes_temperature = names.iter().all(|name| profile.temperature.includes(name));

    let info = if profile.has_info_route { control.get_json("/info").await } else { Value::Null };
    let context = listed_limits.into_iter().min().or(info["max_total_tokens"].as_u64());
    let server_info = ServerInfo {
        model: Some(models),
        listings: Listings(listings.to_vec()),
        required_api,
        takes_temperature,
        dialect: Some(dialect),
        max_total_tokens: context.filter(|&tokens| tokens > 0),
        max_input_tokens: tgi::max_input_tokens(&info),
        address: response.address,
    };
    Ok((Box::new(OpenAiProtocol { dialect, api: endpoint.named_api().or(required_api) }), server_info))
}

/// Returns the error for a mix that the server would answer with one model, whatever the requests name.
fn not_a_mix(requested: &str, served: &str) -> Error {
    let cause = format!("the server would answer the mix's requests for `{requested}` with `{served}`");
    Error::input(escape_for_terminal(&cause)).fix("mix only the models that the server lists")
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

async fn detect_dialect(control: &ControlClient, listing: &Value) -> Dialect {
    if let Some(dialect) = listing["owned_by"].as_str().and_then(Dialect::from_owner) {
        return dialect;
    }
    if let Some(dialect) = Dialect::from_address(&control.address) {
        return dialect;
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
