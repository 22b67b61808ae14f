//! The embeddings API. A reply succeeds only with one vector of finite numbers for each input.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};
use serde_json::{Value, json};

use super::{
    decoder::BatchDecoder,
    reply::{UsageBlock, count_results, parse_json, reported_error},
    request::{batch_of, check_fields, with_extra_fields},
};
use crate::{
    error::Result,
    request::{BatchResults, Failure, FailureKind},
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
const OWN_FIELDS: [&str; 3] = ["dimensions", "encoding_format", "user"];

pub(in crate::target::http::protocol) struct EmbeddingsProtocol {
    dialect: Dialect,
    capabilities: Capabilities,
    decoder: BatchDecoder,
}

impl EmbeddingsProtocol {
    pub fn new(dialect: Dialect) -> Self {
        let capabilities = dialect.profile().capabilities_on(Route::Embeddings);
        Self { dialect, capabilities, decoder: embeddings_decoder() }
    }
}

impl Protocol for EmbeddingsProtocol {
    fn dialect_name(&self) -> String {
        serialized_name(self.dialect)
    }

    fn describe_server(&self) -> String {
        describe_route(self.dialect, Route::Embeddings)
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn check_entry(&self, entry: &Entry) -> Result<()> {
        check_fields(entry, &OWN_FIELDS, &self.describe_server())
    }

    fn encode(&self, input: &RequestInput) -> Result<EncodedRequest> {
        let batch = batch_of(input.entry)?;
        let body = object_without_nulls([("model", json!(input.model)), ("input", json!(batch.inputs))]);
        Ok(with_extra_fields(Api::Embeddings, body, input))
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::new(self.decoder.clone())
    }
}

#[derive(Deserialize)]
struct EmbeddingsReply {
    data: Option<Vec<Embedding>>,
    usage: Option<UsageBlock>,
    #[serde(default)]
    error: Value,
}

#[derive(Deserialize)]
struct Embedding {
    /// Gemini leaves this out, and the position in the list then stands for it.
    index: Option<usize>,
    embedding: VectorLength,
}

/// The length of a vector whose numbers are all finite. The numbers themselves are not kept.
#[derive(PartialEq)]
struct VectorLength(usize);

impl<'de> Deserialize<'de> for VectorLength {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(VectorVisitor)
    }
}

struct VectorVisitor;

impl<'de> Visitor<'de> for VectorVisitor {
    type Value = VectorLength;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of numbers, or Base64")
    }

    /// JSON has no number that is not finite. Servers write `null` or `NaN` for one, and the parser refuses both.
    fn visit_seq<A: SeqAccess<'de>>(self, mut numbers: A) -> Result<VectorLength, A::Error> {
        let mut length = 0;
        while numbers.next_element::<f64>()?.is_some() {
            length += 1;
        }
        Ok(VectorLength(length))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<VectorLength, E> {
        let bytes = STANDARD.decode(text).map_err(|_| E::custom("a vector is not valid Base64"))?;
        let (numbers, rest) = bytes.as_chunks();
        if !rest.is_empty() || !numbers.iter().all(|&number| f32::from_le_bytes(number).is_finite()) {
            return Err(E::custom("a vector does not consist of finite 32-bit numbers"));
        }
        Ok(VectorLength(numbers.len()))
    }
}

pub(crate) fn embeddings_decoder() -> BatchDecoder {
    BatchDecoder::new(parse_reply)
}

fn parse_reply(body: &[u8]) -> Result<BatchResults, Failure> {
    let reply: EmbeddingsReply = parse_json(body)?;
    let Some(vectors) = reply.data.filter(|_| !is_error(&reply.error)) else {
        return Err(reported_error(body));
    };
    if vectors.iter().any(|vector| vector.embedding == VectorLength(0)) {
        return Err(Failure::new(FailureKind::Empty, "a vector of the reply is empty"));
    }
    if vectors.iter().any(|vector| vector.embedding != vectors[0].embedding) {
        return Err(Failure::new(FailureKind::Protocol, "the vectors of the reply differ in length"));
    }
    let indices: Vec<usize> =
        vectors.iter().enumerate().map(|(position, vector)| vector.index.unwrap_or(position)).collect();
    let dimensions = vectors.first().map(|vector| vector.embedding.0 as u64);
    Ok(BatchResults { dimensions, ..count_results(&indices, reply.usage)? })
}
