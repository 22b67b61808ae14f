//! The dialects in which servers speak OpenAI's and Anthropic's APIs.

mod json_formats;
mod name;
mod profile;
mod table;

pub(crate) use self::{
    json_formats::FormatSupport,
    name::Dialect,
    profile::{
        CacheResetMethod, Capabilities, DialectProfile, NeutralField, StartTokenHandling, UnlistedModel,
        first_unsupported_field,
    },
    table::TGI_NATIVE,
};
