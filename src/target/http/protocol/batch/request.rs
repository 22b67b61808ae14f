//! What the requests of embeddings and rerank have in common.

use crate::{
    error::{Error, Result},
    request::{Batch, Prompt},
    spec::Api,
    target::http::protocol::{
        body::{JsonObject, merge_patch},
        chat_fields::unknown_field,
        interface::{EncodedRequest, RequestInput},
    },
    workload::Entry,
};

pub(super) fn batch_of(entry: &Entry) -> Result<&Batch> {
    match &entry.prompt {
        Prompt::Batch(batch) => Ok(batch),
        Prompt::Text(_) | Prompt::Chat(_) => {
            Err(Error::input("this API takes only batches of texts").fix("use `api: chat` for such prompts"))
        }
    }
}

/// Refuses a field of an entry that is not among the API's `own_fields`.
pub(super) fn check_fields(entry: &Entry, own_fields: &[&str], route_description: &str) -> Result<()> {
    let mut names = entry.details.extra.iter().flat_map(|extra| extra.keys());
    match names.find(|name| !own_fields.contains(&name.as_str())) {
        Some(name) => Err(unknown_field(name, route_description)),
        None => Ok(()),
    }
}

/// Completes a body. An entry's fields override `extra_body`.
pub(super) fn with_extra_fields(api: Api, mut body: JsonObject, input: &RequestInput) -> EncodedRequest {
    merge_patch(&mut body, &input.settings.extra_body);
    if let Some(extra) = &input.entry.details.extra {
        merge_patch(&mut body, extra);
    }
    EncodedRequest { route: api.route(), body }
}
