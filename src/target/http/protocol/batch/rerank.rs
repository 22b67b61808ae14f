//! The rerank API. A reply succeeds only with one score for each document.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    decoder::BatchDecoder,
    protocol::BatchApi,
    reply::{UsageBlock, count_results, parse_json, reported_error},
};
use crate::{
    request::{Batch, BatchResults, Failure},
    spec::Api,
    target::http::protocol::{
        body::{JsonObject, object_without_nulls},
        message::is_error,
    },
};

pub(in crate::target::http::protocol) const RERANK: BatchApi = BatchApi {
    api: Api::Rerank,
    row_fields: &["return_documents", "max_tokens_per_doc"],
    build_body,
    new_decoder: rerank_decoder,
};

fn build_body(model: Option<&str>, batch: &Batch) -> JsonObject {
    object_without_nulls([("model", json!(model)), ("query", json!(batch.query)), ("documents", json!(batch.inputs))])
}

#[derive(Default, Deserialize)]
struct RerankReply {
    /// Voyage calls this `data`.
    #[serde(alias = "data")]
    results: Option<Vec<Score>>,
    usage: Option<UsageBlock>,
    #[serde(default)]
    error: Value,
}

#[derive(Deserialize)]
struct Score {
    index: usize,
    /// The score is read only to check that it is a number, which in JSON is always finite.
    #[serde(rename = "relevance_score", alias = "score")]
    _score: f64,
}

pub(crate) fn rerank_decoder() -> BatchDecoder {
    BatchDecoder::new(parse_reply)
}

fn parse_reply(body: &[u8]) -> Result<BatchResults, Failure> {
    // SGLang answers with the bare list.
    let reply = match body.trim_ascii_start().first() {
        Some(b'[') => RerankReply { results: Some(parse_json(body)?), ..RerankReply::default() },
        _ => parse_json(body)?,
    };
    let Some(scores) = reply.results.filter(|_| !is_error(&reply.error)) else {
        return Err(reported_error(body));
    };
    let indices: Vec<usize> = scores.iter().map(|score| score.index).collect();
    count_results(&indices, reply.usage)
}
