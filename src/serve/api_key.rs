//! Checks the API key that guards both the HTTP and the gRPC server.

use http::{HeaderMap, header::AUTHORIZATION};
use subtle::ConstantTimeEq;

use crate::{assets, digest, error::Result};

const BEARER_PREFIX: &[u8] = b"bearer ";

pub(super) struct ApiKey {
    /// Only the key's digest is kept, so a comparison reveals nothing about the key, not even its length.
    digest: String,
}

impl ApiKey {
    pub fn from_env(variable: &str) -> Result<Self> {
        let key = assets::read_api_key("--api-key-env", variable)?;
        Ok(Self { digest: digest::of_bytes(key.as_bytes()) })
    }

    /// Returns whether these headers carry the key as a bearer token.
    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let Some(token) = bearer_token(headers) else { return false };
        digest::of_bytes(token).as_bytes().ct_eq(self.digest.as_bytes()).into()
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let authorization = headers.get(AUTHORIZATION)?.as_bytes();
    let (scheme, token) = authorization.split_at_checked(BEARER_PREFIX.len())?;
    scheme.eq_ignore_ascii_case(BEARER_PREFIX).then_some(token.trim_ascii())
}
