//! Guesses from the names of a file's columns which `columns` would read it, for the message about an unknown format.
//!
//! The guesses are only shown. A file is never read by them.

use super::column_names::{last_part, list_names, sample_names};
use crate::{assets::DataFile, error::Error, text::escape_for_terminal, workload::read::fields::is_same_name};

/// The usual names of each column, likeliest first.
#[rustfmt::skip]
const START_NAMES: &[&str] = &[
    "start_time", "started_at", "start", "arrival_time", "timestamp", "created_at", "created", "time",
    "ts", "datetime", "date",
];
const END_NAMES: &[&str] = &["end_time", "ended_at", "end", "finished_at", "completed_at"];
const LATENCY_NAMES: &[&str] =
    &["latency", "latency_ms", "latency_s", "duration", "duration_ms", "duration_s", "response_time", "elapsed"];
#[rustfmt::skip]
const INPUT_NAMES: &[&str] = &[
    "prompt_tokens", "input_tokens", "prompt_token_count", "input_token_count", "tokens_in", "in_tokens",
    "input_length", "prompt_length", "input_len", "prompt_len", "context_tokens", "request_tokens", "isl",
];
#[rustfmt::skip]
const OUTPUT_NAMES: &[&str] = &[
    "completion_tokens", "output_tokens", "candidates_token_count", "output_token_count", "tokens_out", "out_tokens",
    "output_length", "completion_length", "output_len", "generated_tokens", "response_tokens", "osl",
];
const SESSION_NAMES: &[&str] = &["session_id", "session", "conversation_id", "thread_id", "chat_id"];
const MODEL_NAMES: &[&str] = &["model", "model_name", "model_id"];

/// Adds a list of the file's columns and the `source` that would read them to an error's fix, if the file has columns.
pub(in crate::workload) fn with_columns_advice(error: Error, file: &DataFile) -> Error {
    let Some(advice) = columns_advice(file) else { return error };
    let (_, fix) = error.clone().into_parts();
    error.fix(format!("{fix}.\n{advice}"))
}

fn columns_advice(file: &DataFile) -> Option<String> {
    let names = sample_names(file, &[]).ok().filter(|names| !names.is_empty())?;
    let mut lines = vec![
        format!("The file has the columns {}.", list_names(&names)),
        "If it is a log, name them in the spec, and check these guesses:".into(),
        String::new(),
        "source:".into(),
        "  kind: replay".into(),
        format!("  path: {}", yaml_text(&file.path.to_string_lossy())),
        "  columns:".into(),
    ];
    lines.extend(column_lines(&names));
    let escaped: Vec<String> = lines.iter().map(|line| escape_for_terminal(line)).collect();
    Some(escaped.join("\n"))
}

fn column_lines(names: &[String]) -> Vec<String> {
    let line = |key: &str, name: Option<&str>| match name {
        Some(name) => format!("    {key}: {}", yaml_text(name)),
        None => format!("    # {key}: COLUMN"),
    };
    let start = guess(names, START_NAMES);
    let end = guess(names, END_NAMES).filter(|_| start.is_none());
    let mut lines = vec![line("timestamp", start.or(end))];

    let text = guess(names, &["messages", "prompt"]);
    let input = guess(names, INPUT_NAMES);
    if let Some(text) = text {
        lines.push(match text.rsplit_once('.') {
            Some((body, _)) => line("body", Some(body)),
            None if is_same_name(text, "messages") => line("messages", Some(text)),
            None => line("prompt", Some(text)),
        });
    }
    if input.is_some() || text.is_none() {
        lines.push(line("input_tokens", input));
    }
    lines.push(line("output_tokens", guess(names, OUTPUT_NAMES)));

    // These change how the log is played, so the user must choose them.
    for (key, usual_names, note) in [
        ("session", SESSION_NAMES, "to play conversations turn by turn"),
        ("model", MODEL_NAMES, "to ask for each row's own model"),
        ("latency", LATENCY_NAMES, "if the timestamp is the request's end; set `source.latency_unit` too"),
    ] {
        lines.extend(guess(names, usual_names).map(|name| format!("    # {key}: {}  # {note}", yaml_text(name))));
    }
    lines
}

/// Returns the column that has the likeliest of the `usual_names`, as its whole name or as its last part.
fn guess<'a>(names: &'a [String], usual_names: &[&str]) -> Option<&'a str> {
    usual_names.iter().find_map(|usual| {
        let matching = names.iter().filter(|name| is_same_name(name, usual) || is_same_name(last_part(name), usual));
        matching.min_by_key(|name| name.len()).map(String::as_str)
    })
}

/// Writes a text as a YAML value on one line.
fn yaml_text(text: &str) -> String {
    let plain = serde_yaml::to_string(text).unwrap_or_default();
    if plain.trim_end() == text { text.into() } else { serde_json::Value::from(text).to_string() }
}
