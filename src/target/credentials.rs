//! The headers that all requests to a target carry.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{AUTHORIZATION, USER_AGENT},
};

use crate::{
    assets,
    error::{Error, Result},
    secrets,
    spec::Endpoint,
};

/// Returns the endpoint's own headers and its API key. Their values are registered as secrets, so no output shows them.
pub(super) fn headers(endpoint: &Endpoint) -> Result<HeaderMap> {
    let mut given = endpoint.headers.clone();
    if let Some(variable) = &endpoint.api_key_env {
        let key = assets::read_api_key("`target.api_key_env`", variable)?;
        given.insert(AUTHORIZATION.to_string(), format!("Bearer {key}"));
    }
    let mut headers = HeaderMap::new();
    headers.insert(USER_AGENT, HeaderValue::from_static(concat!("inferlab/", env!("CARGO_PKG_VERSION"))));
    for (name, value) in given {
        secrets::register_credential(&value);
        let (Ok(header), Ok(mut value)) = (HeaderName::try_from(&name), HeaderValue::try_from(&value)) else {
            return Err(Error::input(format!("the value of header `{name}` is not valid in HTTP"))
                .fix("use only printable ASCII, on one line"));
        };
        value.set_sensitive(true);
        headers.insert(header, value);
    }
    Ok(headers)
}
