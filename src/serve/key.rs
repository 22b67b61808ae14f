//! The key that guards both front ends.

use http::{HeaderMap, header::AUTHORIZATION};
use subtle::ConstantTimeEq;

use crate::{assets, digest, error::Result};

/// Only its digest is kept, so comparing reveals nothing, not even its length.
pub(super) struct ApiKey(String);

impl ApiKey {
    pub fn from_variable(variable: &str) -> Result<Self> {
        assets::api_key("--api-key-env", variable).map(|key| Self(digest::of_bytes(key.as_bytes())))
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let parts = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("bearer ".len()));
        parts.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"bearer ")
                && digest::of_bytes(token.trim_ascii()).as_bytes().ct_eq(self.0.as_bytes()).into()
        })
    }
}
