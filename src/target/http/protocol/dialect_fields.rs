//! Sets the body fields that servers add to an API, for sampling, for the end token and for the prefix cache.

use serde_json::{Value, json};

use super::{body::JsonObject, interface::RequestInput};
use crate::{
    target::cache_reset::CacheResetOutcome,
    wire::dialect::{DialectProfile, NeutralField},
};

/// Turns off the sampling that the spec does not ask for, and that the server would apply by default.
pub(super) fn add_neutral_fields<'a>(
    body: &mut JsonObject,
    fields: impl IntoIterator<Item = &'a NeutralField>,
    input: &RequestInput,
) {
    let is_sampled = input.is_sampled();
    for field in fields {
        if is_sampled || field.affects_greedy {
            body.entry(field.name).or_insert_with(|| field.value.parse().expect("a neutral value is JSON"));
        }
    }
}

pub(super) fn rename_repetition_penalty(body: &mut JsonObject, profile: &DialectProfile) {
    if profile.repetition_penalty_field != "repetition_penalty"
        && let Some(penalty) = body.shift_remove("repetition_penalty")
    {
        body.insert(profile.repetition_penalty_field.into(), penalty);
    }
}

pub(super) fn settle_ignore_eos(body: &mut JsonObject, extra_body: &JsonObject) {
    // An entry from a log turns `ignore_eos` off, unless `extra_body` turns it on.
    if extra_body.get("ignore_eos") == Some(&Value::Bool(true)) {
        body.insert("ignore_eos".into(), true.into());
    }
    // False is every server's default, and some servers refuse the field.
    if body.get("ignore_eos") == Some(&Value::Bool(false)) {
        body.shift_remove("ignore_eos");
    }
}

pub(super) fn add_cache_fields(body: &mut JsonObject, cache_reset: &CacheResetOutcome) {
    match cache_reset {
        CacheResetOutcome::Salted(salt) => {
            body.insert("cache_salt".into(), json!(salt));
        }
        CacheResetOutcome::Disabled => {
            body.insert("cache_prompt".into(), json!(false));
        }
        CacheResetOutcome::Reset
        | CacheResetOutcome::Delegated
        | CacheResetOutcome::Absent
        | CacheResetOutcome::Untouched(_) => {}
    }
}
