//! Defines the `replay` source, which sends the rows of a file in their order.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    answer_column::AnswerColumn,
    api::ReplyKind,
    classes::ReplayedClass,
    columns::{Columns, FilterValue},
    images::Images,
    length::PrefixSharing,
    time_unit::TimeUnit,
    values::{Count, HumanDuration},
};
use crate::{digest::Pin, document::Problem};

/// A file that is sent as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Replay {
    /// A frozen population, a trace, a log, another tool's prompt file, or a folder of agent traces. Without `columns`,
    /// the format is found from the content.
    pub path: PathBuf,
    /// The digest that the file must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_sha256: Option<Pin>,
    /// The columns of a log in CSV, JSON Lines or Parquet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<Box<Columns>>,
    /// Columns, and the value that each must have for a row to be read, such as `{status: 200}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub filter: BTreeMap<String, FilterValue>,
    /// Where rows have the answer for `accuracy`. Default: as in a frozen population, or an `answer` that ends in `#### 18`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_answer: Option<AnswerColumn>,
    /// The longest prompt. `too_long` says what becomes of a longer one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_input_tokens: Option<Count<16_777_216>>,
    /// What becomes of a row that is over `max_input_tokens`. Default: `drop`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub too_long: Option<TooLong>,
    /// Shorten each longer pause within a session to this, under any load. `0s` removes the pauses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_think_time: Option<HumanDuration>,
    /// The prefix that the file's prompts share. It is checked against them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix_sharing: Option<PrefixSharing>,
    /// The unit of the file's timestamps, where they are numbers. Default: that of its format, or of Unix time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp_unit: Option<TimeUnit>,
    /// The unit of `columns.latency`. It has no default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latency_unit: Option<TimeUnit>,
    /// Images to attach to each request. The entries must be messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<Images>,
    /// The limits of classes that the rows name, such as `{chat: {slo: {ttft_ms: 300}}}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub classes: BTreeMap<String, ReplayedClass>,
}

/// What becomes of a row whose prompt is too long.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TooLong {
    /// It is passed over.
    Drop,
    /// A row that gives only lengths is cut to the limit. A row with text of its own is passed over.
    Clip,
}

impl Replay {
    /// Returns whether the rows may name their models. Without `columns`, the file may be a frozen log.
    pub fn may_name_models(&self) -> bool {
        self.columns.as_ref().is_none_or(|columns| columns.model.is_some())
    }

    pub(super) fn check(&self, replies: Option<ReplyKind>) -> Vec<Problem> {
        let mut problems = Vec::new();
        if self.too_long.is_some() && self.max_input_tokens.is_none() {
            problems.push(problem("too_long", "`too_long` has no limit to apply", "add `max_input_tokens`"));
        }
        let has_latency = self.columns.as_ref().is_some_and(|columns| columns.latency.is_some());
        if has_latency && self.latency_unit.is_none() {
            let fix = "set `source.latency_unit` to `s`, `ms`, `us` or `ns`";
            problems.push(problem("columns.latency", "the unit of the latencies is not given", fix));
        }
        if !has_latency && self.latency_unit.is_some() {
            let fix = "add `columns.latency`, or remove it";
            problems.push(problem("latency_unit", "`latency_unit` is the unit of a column that is not named", fix));
        }
        if let Some(columns) = &self.columns {
            problems.extend(check_request_columns(columns, replies));
            let needs_timestamp = has_latency || self.timestamp_unit.is_some();
            if needs_timestamp && columns.timestamp.is_none() {
                let message = "`latency` and `timestamp_unit` describe a timestamp, and no column is named for it";
                problems.push(problem("columns", message, "add `timestamp`, or remove them"));
            }
        }
        problems
    }

    /// Checks that the rows have the times that `load.trace` needs.
    pub(super) fn check_for_trace(&self) -> Option<Problem> {
        let lacks_timestamp = self.columns.as_ref()?.timestamp.is_none();
        let message = "`load.trace` needs the time of each request";
        lacks_timestamp.then(|| problem("columns", message, "add `timestamp`"))
    }
}

/// Checks that the columns give one input, and an output length if the API needs one.
fn check_request_columns(columns: &Columns, replies: Option<ReplyKind>) -> Option<Problem> {
    let text_keys = columns.text_keys();
    if let [first, second, ..] = text_keys[..] {
        let message = format!("`{first}` and `{second}` both give the request's text");
        return Some(problem(&format!("columns.{second}"), message, "keep one of the two"));
    }
    if text_keys.is_empty() && columns.input_tokens.is_none() {
        let fix = "add `input_tokens`, `messages`, `prompt` or `body`";
        return Some(problem("columns", "no column gives the request's input", fix));
    }
    if replies == Some(ReplyKind::Text) && columns.output_tokens.is_none() && columns.body.is_none() {
        return Some(problem("columns", "no column gives the output's length", "add `output_tokens`"));
    }
    if replies == Some(ReplyKind::Batch) && columns.output_tokens.is_some() {
        return Some(problem("columns.output_tokens", "this API generates no text", "remove `output_tokens`"));
    }
    None
}

fn problem(source_key: &str, message: impl Into<String>, fix: &str) -> Problem {
    Problem::new(&format!("source.{source_key}"), message, fix).at_key()
}
