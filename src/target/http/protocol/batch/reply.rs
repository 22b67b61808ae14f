//! What the replies of embeddings and rerank have in common: their errors, their indices and their token counts.

use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    request::{BatchResults, Failure, FailureKind, Usage},
    target::http::protocol::message::{protocol_failure, server_failure, token_count},
};

/// Only this much of a body is searched for the message of an error, since that builds a tree of all its values.
const MAX_ERROR_BYTES: usize = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct UsageBlock {
    #[serde(deserialize_with = "token_count")]
    prompt_tokens: Option<u64>,
    #[serde(deserialize_with = "token_count")]
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<UsageDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UsageDetails {
    #[serde(deserialize_with = "token_count")]
    cached_tokens: Option<u64>,
}

fn start_of(body: &[u8]) -> &[u8] {
    &body[..body.len().min(MAX_ERROR_BYTES)]
}

pub(super) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|error| protocol_failure(&error, start_of(body)))
}

/// Returns the failure for a body that has an error in place of its results.
pub(super) fn reported_error(body: &[u8]) -> Failure {
    server_failure(start_of(body))
}

/// Counts the results, whose indices must each occur once, and run from 0 without a gap.
pub(super) fn count_results(indices: &[usize], usage: Option<UsageBlock>) -> Result<BatchResults, Failure> {
    let count = indices.len();
    let mut is_taken = vec![false; count];
    for &index in indices {
        let cause = match is_taken.get_mut(index).map(|is_taken| std::mem::replace(is_taken, true)) {
            Some(false) => continue,
            Some(true) => format!("two results have the index {index}"),
            None => format!("one of {count} results has the index {index}"),
        };
        return Err(Failure::new(FailureKind::Protocol, cause));
    }
    let block = usage.unwrap_or_default();
    let usage = Usage {
        input: block.prompt_tokens.filter(|&count| count > 0).or(block.total_tokens),
        cached: block.prompt_tokens_details.and_then(|details| details.cached_tokens),
        ..Usage::default()
    };
    Ok(BatchResults { count, dimensions: None, usage })
}
