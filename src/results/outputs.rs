//! Defines and writes `outputs.jsonl`, which has the text of each reply. No figure depends on it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::PathBuf,
};

use schemars::JsonSchema;
use serde::Serialize;

use super::folder::{OUTPUTS, ResultsFolder};
use crate::{
    case_key::Point,
    error::{Error, Result},
    record::{Outcome, Record},
    request::{CheckResults, ReplyText},
    secrets::redact,
};

/// One line of `outputs.jsonl`: the reply to one measured request. Secrets are hidden in all its texts.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "inferlab output")]
pub(crate) struct OutputLine<'a> {
    /// The case, such as `c16`.
    case: &'a str,
    /// The variant, or null in a run without variants.
    variant: Option<&'a str>,
    /// The point of the sweep. Left out in a run without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    point: Option<&'a Point>,
    /// The repeat, from 0.
    repeat: u32,
    /// The entry's line in `population.jsonl`, or in its point's `population_file`, from 0.
    entry: u64,
    /// The name of its session. Left out unless it is a turn of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    session: Option<&'a str>,
    /// Its place among the turns of its session, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    turn: Option<u32>,
    /// Whether the request succeeded. One that did not has the text that had arrived.
    outcome: Outcome,
    /// The target's finish reason, in its own word.
    finish_reason: Option<&'a str>,
    /// The reply without its reasoning and its tool calls.
    text: String,
    /// The reasoning that the server sent apart, or that the model wrote between `<think>` tags. Left out if empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    reasoning: String,
    /// The tools that the reply called. Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<SavedToolCall>,
    /// The dataset's answer. Left out unless `accuracy` applies to the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expected_answer: Option<String>,
    /// The final answer of `text`. Left out unless `accuracy` applies and the text has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    extracted_answer: Option<String>,
    /// How it did in the spec's `checks`. Left out unless a check applies to it.
    #[serde(default, skip_serializing_if = "CheckResults::is_empty")]
    checks: CheckResults,
}

/// A call of a tool.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ToolCall")]
struct SavedToolCall {
    /// The tool's name.
    name: String,
    /// The arguments as the model wrote them, which need not be JSON.
    arguments: String,
}

impl<'a> OutputLine<'a> {
    fn new(record: &'a Record, reply: &ReplyText) -> Self {
        let tool_calls = reply.tool_calls.iter();
        Self {
            case: &record.case,
            variant: record.variant.as_deref(),
            point: record.point.as_ref(),
            repeat: record.repeat,
            entry: record.entry,
            session: record.session.as_deref(),
            turn: record.turn,
            outcome: record.outcome,
            finish_reason: record.finish_reason.as_deref(),
            text: redact(&reply.answer),
            reasoning: redact(&reply.reasoning),
            tool_calls: tool_calls
                .map(|call| SavedToolCall { name: redact(&call.name), arguments: redact(&call.arguments) })
                .collect(),
            expected_answer: reply.expected_answer.as_ref().map(|expected| redact(&expected.value)),
            // Extracting may change the case of a secret, which would then not be found.
            extracted_answer: (reply.expected_answer.as_ref())
                .and_then(|expected| expected.compare.extract(&redact(&reply.answer))),
            checks: record.checks,
        }
    }
}

/// Appends to a folder's `outputs.jsonl`.
pub(crate) struct OutputsFile {
    file: BufWriter<File>,
    path: PathBuf,
}

impl OutputsFile {
    /// Opens the file, and creates it if this is its first run or point.
    pub fn open(folder: &ResultsFolder) -> Result<Self> {
        let path = folder.path.join(OUTPUTS);
        let file = File::options().create(true).append(true).open(&path);
        Ok(Self { file: BufWriter::new(file.map_err(|error| Error::writing(&path, &error))?), path })
    }

    pub fn write(&mut self, record: &Record, reply: &ReplyText) -> Result<()> {
        // A line is written in one call, so that the buffer never flushes half of one.
        let mut line = serde_json::to_vec(&OutputLine::new(record, reply)).expect("an output is plain data");
        line.push(b'\n');
        self.file.write_all(&line).map_err(|error| Error::writing(&self.path, &error))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.file.flush().map_err(|error| Error::writing(&self.path, &error))
    }
}

/// The saved outputs of a run's shards.
pub(super) struct ShardOutputs {
    files: Vec<File>,
    /// The indices of the shards that have none.
    missing: Vec<usize>,
}

impl ShardOutputs {
    /// Opens the files in the shards' folders, which are in the order of their indices.
    pub fn open<'a>(folders: impl IntoIterator<Item = &'a ResultsFolder>) -> Result<Self> {
        let mut outputs = Self { files: Vec::new(), missing: Vec::new() };
        for (index, folder) in folders.into_iter().enumerate() {
            let path = folder.path.join(OUTPUTS);
            match File::open(&path) {
                Ok(file) => outputs.files.push(file),
                Err(error) if error.kind() == io::ErrorKind::NotFound => outputs.missing.push(index),
                Err(error) => return Err(Error::reading(&path, &error)),
            }
        }
        Ok(outputs)
    }

    /// Joins the files, without any last line that a crash cut short. Returns a warning for each shard that is missing.
    pub fn concatenate(self, folder: &ResultsFolder) -> Result<Vec<String>> {
        if self.files.is_empty() {
            return Ok(Vec::new());
        }
        folder.write(OUTPUTS, |out| {
            let mut line = Vec::new();
            for file in self.files {
                let mut reader = BufReader::new(file);
                while reader.read_until(b'\n', &mut line)? > 0 {
                    if line.ends_with(b"\n") {
                        out.write_all(&line)?;
                    }
                    line.clear();
                }
            }
            Ok(())
        })?;
        let warn = |index| format!("shard {index}: it saved no outputs, so {OUTPUTS} lacks its requests");
        Ok(self.missing.iter().map(warn).collect())
    }
}
