//! Defines the `expected_answer` of a source or a catalog's entry.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::request::AnswerComparison;

/// Where each row has the answer that the `accuracy` check expects.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AnswerColumn {
    /// The column. A name with dots, such as `labels.0`, reaches into JSON.
    #[schemars(length(min = 1))]
    pub column: String,
    /// How a reply is compared with it.
    pub compare: AnswerComparison,
}
