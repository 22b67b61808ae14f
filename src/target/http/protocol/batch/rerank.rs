//! The rerank API. A reply succeeds only with one score for each document.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    decoder::BatchDecoder,
    reply::{UsageBlock, count_results, parse_json, reported_error},
    request::{batch_of, check_fields, with_extra_fields},
};
use crate::{
    error::Result,
    request::{BatchResults, Failure},
    spec::Api,
    target::http::protocol::{
        body::object_without_nulls,
        interface::{Decoder, EncodedRequest, Protocol, RequestInput, describe_route},
        message::is_error,
    },
    text::serialized_name,
    wire::{Dialect, Route, dialect::Capabilities},
    workload::Entry,
};

/// The fields of the API that a row may set.
const OWN_FIELDS: [&str; 2] = ["return_documents", "max_tokens_per_doc"];

pub(in crate::target::http::protocol) struct RerankProtocol {
    dialect: Dialect,
    capabilities: Capabilities,
    decoder: BatchDecoder,
}

impl RerankProtocol {
    pub fn new(dialect: Dialect) -> Self {
        let capabilities = dialect.profile().capabilities_on(Route::Rerank);
        Self { dialect, capabilities, decoder: rerank_decoder() }
    }
}

impl Protocol for RerankProtocol {
    fn dialect_name(&self) -> String {
        serialized_name(self.dialect)
    }

    fn describe_server(&self) -> String {
        describe_route(self.dialect, Route::Rerank)
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_entry(&self, entry: &Entry) -> Result<()> {
        check_fields(entry, &OWN_FIELDS, &self.describe_server())
    }

    fn encode(&self, input: &RequestInput) -> Result<EncodedRequest> {
        let batch = batch_of(input.entry)?;
        let body = object_without_nulls([
            ("model", json!(input.model)),
            ("query", json!(batch.query)),
            ("documents", json!(batch.inputs)),
        ]);
        Ok(with_extra_fields(Api::Rerank, body, input))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::new(self.decoder.clone())
    }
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
