//! The headers that all requests to a target carry.

use http::{HeaderMap, HeaderName, HeaderValue, header::USER_AGENT};

use crate::{
    assets,
    error::{Error, Result},
    secrets,
    spec::{Endpoint, TargetSpec},
    wire::{Address, Dialect},
};

/// Every request to Anthropic's API names the version that it was written for.
const ANTHROPIC_VERSION: &str = "2023-06-01";
/// A JSON Web Token starts with these characters, which are `{"` and a letter in Base64.
const JSON_WEB_TOKEN_START: &str = "eyJ";

/// A header in which a server takes its API key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyHeader {
    /// `Authorization: Bearer KEY`.
    Bearer,
    /// Azure's `api-key`.
    Azure,
    /// Anthropic's `x-api-key`.
    Anthropic,
}

impl KeyHeader {
    /// Returns the headers in which a server takes its key. A provider gets only its own. A server that imitates the
    /// provider, or stands in front of it, may want either that or a bearer token, and gets both.
    pub fn for_server(target: &TargetSpec, address: &Address) -> &'static [Self] {
        match target {
            TargetSpec::Anthropic(_) if address.host() == "api.anthropic.com" => &[Self::Anthropic],
            TargetSpec::Anthropic(_) => &[Self::Anthropic, Self::Bearer],
            _ if Dialect::from_address(address) == Some(Dialect::AzureOpenai) => &[Self::Azure],
            TargetSpec::Openai(Endpoint { server: Some(Dialect::AzureOpenai), .. }) => &[Self::Azure, Self::Bearer],
            _ => &[Self::Bearer],
        }
    }

    fn name_and_value(self, key: &str) -> (&'static str, String) {
        match self {
            // Azure takes a Microsoft Entra token only as a bearer token.
            Self::Azure if !key.starts_with(JSON_WEB_TOKEN_START) => ("api-key", key.into()),
            Self::Azure | Self::Bearer => ("authorization", format!("Bearer {key}")),
            Self::Anthropic => ("x-api-key", key.into()),
        }
    }
}

/// Returns the endpoint's own headers and its API key. Their values are registered as secrets, so no output shows them.
pub(super) fn headers(endpoint: &Endpoint, key_headers: &[KeyHeader]) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert(USER_AGENT, HeaderValue::from_static(concat!("inferlab/", env!("CARGO_PKG_VERSION"))));
    if key_headers.contains(&KeyHeader::Anthropic) {
        headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
    }
    if let Some(variable) = &endpoint.api_key_env {
        let key = assets::read_api_key("`target.api_key_env`", variable)?;
        for key_header in key_headers {
            let (name, value) = key_header.name_and_value(&key);
            insert_secret_header(&mut headers, name, &value)?;
        }
    }
    for (name, value) in &endpoint.headers {
        insert_secret_header(&mut headers, name, value)?;
    }
    Ok(headers)
}

/// Registers the endpoint's API key and the values of its headers as secrets, before any target is opened.
pub(crate) fn register_credentials(endpoint: &Endpoint) {
    let key = endpoint.api_key_env.as_ref().and_then(|variable| std::env::var(variable).ok());
    for value in key.iter().chain(endpoint.headers.values()) {
        secrets::register_credential(value.trim());
    }
}

fn insert_secret_header(headers: &mut HeaderMap, name: &str, value: &str) -> Result<()> {
    secrets::register_credential(value);
    let (Ok(header), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
        return Err(Error::input(format!("the value of header `{name}` is not valid in HTTP"))
            .fix("use only printable ASCII, on one line"));
    };
    value.set_sensitive(true);
    headers.insert(header, value);
    Ok(())
}
