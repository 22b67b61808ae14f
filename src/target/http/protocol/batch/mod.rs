//! The embeddings and rerank APIs, which take a batch of texts and answer with one result for each.

mod decoder;
mod embeddings;
mod protocol;
mod reply;
mod request;
mod rerank;

#[cfg(test)]
pub(super) use self::decoder::BatchDecoder;
pub(super) use self::{embeddings::EMBEDDINGS, protocol::BatchProtocol, rerank::RERANK};
#[cfg(any(test, fuzzing))]
pub(crate) use self::{embeddings::embeddings_decoder, rerank::rerank_decoder};
