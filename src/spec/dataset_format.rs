//! Lists the file formats from which datasets and traces are read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The format of a dataset's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Format")]
pub(crate) enum DatasetFormat {
    /// Rows with `conversations: [{from, value}]`.
    Sharegpt,
    /// Rows with `messages: [{role, content}]`.
    Messages,
    /// Rows with `question` and `answer`.
    QuestionAnswer,
    /// Rows with a `prompt`, a `text` or a list of `turns`, in JSON or CSV.
    Prompts,
    /// Parquet, with the columns of any other format.
    Parquet,
    /// A frozen population.
    Frozen,
    /// An OpenAI batch file.
    OpenaiBatch,
    /// A Mooncake trace.
    Mooncake,
    /// An Azure trace, in CSV.
    Azure,
    /// A BurstGPT trace, in CSV.
    Burstgpt,
    /// A log that is read by a replay's `columns`. A catalog cannot name it.
    #[serde(skip_deserializing)]
    Log,
    /// Agent traces of WEKA's kv-cache-tester, which only a replay reads.
    Weka,
}
