//! A batch of texts to embed or to rank, and the reply to one.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{failure::Failure, usage::Usage};

/// The texts of one embeddings or rerank request.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Batch {
    /// What the inputs are ranked against. Left out for embeddings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The texts to embed, or the documents to rank.
    pub inputs: Vec<String>,
}

impl Batch {
    /// Returns the query, if there is one, and then the inputs.
    pub fn texts(&self) -> impl Iterator<Item = &String> {
        self.query.iter().chain(&self.inputs)
    }

    pub fn shape(&self) -> BatchShape {
        BatchShape { inputs: self.inputs.len() as u32, has_query: self.query.is_some() }
    }
}

/// The size of an embeddings or rerank request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct BatchShape {
    /// The number of texts to embed, or of documents to rank.
    pub inputs: u32,
    /// Whether they are ranked against a query.
    pub has_query: bool,
}

impl BatchShape {
    /// Returns the number of texts, with the query.
    pub fn text_count(self) -> usize {
        self.inputs as usize + usize::from(self.has_query)
    }
}

/// What a valid reply to a batch holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BatchResults {
    /// The number of vectors or scores. Their indices are the numbers below this.
    pub count: usize,
    /// The length of each vector. Scores have none.
    pub dimensions: Option<u64>,
    pub usage: Usage,
}

/// The reply to a batch.
#[derive(Clone)]
pub(crate) enum BatchReply {
    /// The function parses the reply, which is put off until that no longer delays other requests.
    Unparsed(Arc<dyn Fn() -> Result<BatchResults, Failure> + Send + Sync>),
    /// Too many replies were waiting, so this one was parsed on the measuring path.
    Parsed(Box<Result<BatchResults, Failure>>),
}

impl BatchReply {
    pub fn parse(&self) -> Result<BatchResults, Failure> {
        match self {
            Self::Unparsed(parse) => parse(),
            Self::Parsed(results) => (**results).clone(),
        }
    }
}

impl PartialEq for BatchReply {
    fn eq(&self, other: &Self) -> bool {
        self.parse() == other.parse()
    }
}

impl fmt::Debug for BatchReply {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.parse().fmt(out)
    }
}
