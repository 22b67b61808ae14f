//! The headers that all requests to a target carry, and keeping their values out of what is stored.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{AUTHORIZATION, USER_AGENT},
};

use crate::{
    assets,
    error::{Error, Result},
    spec::Endpoint,
};

/// Shorter header values are not keys, and hiding them would garble ordinary words.
const SHORTEST_SECRET: usize = 6;

pub(super) struct Credentials {
    pub headers: HeaderMap,
    secrets: Vec<String>,
}

impl Credentials {
    pub fn new(endpoint: &Endpoint) -> Result<Self> {
        let mut headers = HeaderMap::from_iter([(
            USER_AGENT,
            HeaderValue::from_static(concat!("inferlab/", env!("CARGO_PKG_VERSION"))),
        )]);
        let key = endpoint
            .api_key_env
            .as_deref()
            .map(|variable| assets::api_key("`target.api_key_env`", variable))
            .transpose()?;
        let mut secrets = Vec::new();
        for (name, value) in endpoint
            .headers
            .clone()
            .into_iter()
            .chain(key.map(|key| (AUTHORIZATION.to_string(), format!("Bearer {key}"))))
        {
            let (header, mut sensitive) =
                HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(&value).ok()).ok_or_else(|| {
                    Error::input(format!("the value of header `{name}` is not valid in HTTP"))
                        .fix("use only printable ASCII, on one line")
                })?;
            sensitive.set_sensitive(true);
            headers.insert(header, sensitive);
            // A server may quote the token without its scheme.
            let token = value.split_once(' ').map(|(_, token)| token.to_owned());
            secrets.extend([Some(value), token].into_iter().flatten().filter(|secret| secret.len() >= SHORTEST_SECRET));
        }
        // Or inside JSON, which some servers write with `\/`.
        for secret in secrets.clone() {
            let escaped = secret.replace('\\', "\\\\").replace('"', "\\\"");
            secrets.extend([escaped.replace('/', "\\/"), escaped].into_iter().filter(|form| *form != secret));
        }
        Ok(Self { headers, secrets })
    }

    pub fn scrub(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| {
            let text = text.replace(secret, "[hidden]");
            // A long message is cut short, perhaps in the middle of a key.
            let cut = text.strip_suffix('…').and_then(|kept| {
                (SHORTEST_SECRET..secret.len()).rev().find_map(|length| kept.strip_suffix(secret.get(..length)?))
            });
            cut.map_or_else(|| text.clone(), |kept| format!("{kept}[hidden]"))
        })
    }
}
