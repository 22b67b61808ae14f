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
    protocol::BatchApi,
    reply::{UsageBlock, count_results, parse_json, reported_error},
};
use crate::{
    request::{Batch, BatchResults, Failure, FailureKind},
    spec::Api,
    target::http::protocol::{
        body::{JsonObject, object_without_nulls},
        message::is_error,
    },
};

pub(in crate::target::http::protocol) const EMBEDDINGS: BatchApi = BatchApi {
    api: Api::Embeddings,
    row_fields: &["dimensions", "encoding_format", "user"],
    build_body,
    new_decoder: embeddings_decoder,
};

fn build_body(model: Option<&str>, batch: &Batch) -> JsonObject {
    object_without_nulls([("model", json!(model)), ("input", json!(batch.inputs))])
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
