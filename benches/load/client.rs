//! Runs inferlab against the referee.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    common::{BenchResult, INFERLAB, ResourceUsage, TokenLengths, measure_command, read_json, write_spec},
    referee::{Referee, Transport},
};

/// The way in which a client reaches the referee.
#[derive(Clone, Copy)]
pub struct Endpoint {
    /// The route, after `/v1/`.
    pub route: &'static str,
    pub transport: Transport,
    /// Whether inferlab reads the referee's metrics, as it does by default.
    pub reads_metrics: bool,
}

impl Endpoint {
    pub const COMPLETIONS: Self = Self { route: "completions", transport: Transport::Plain, reads_metrics: true };

    pub fn label(self) -> String {
        match self.transport {
            Transport::Plain => self.route.into(),
            Transport::Tls => format!("{} over TLS", self.route),
        }
    }
}

/// The outcome of one `inferlab run`.
pub struct InferlabRun {
    /// The summary of the run's first case.
    pub case: Value,
    pub usage: ResourceUsage,
    folder: TempDir,
}

impl InferlabRun {
    pub fn records(&self) -> BenchResult<Vec<Value>> {
        let text = fs::read_to_string(self.folder.path().join("out/records.jsonl"))?;
        Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }
}

/// Runs inferlab against the referee with random prompts. `load` is the spec's section of that name.
pub fn run_inferlab(
    referee: &Referee,
    endpoint: Endpoint,
    tokenizer: &str,
    lengths: TokenLengths,
    load: &Value,
) -> BenchResult<InferlabRun> {
    let source = json!({"kind": "random", "input_tokens": lengths.input, "output_tokens": lengths.output});
    run_with_source(referee, endpoint, tokenizer, &source, load)
}

/// Runs inferlab against the referee. `source` and `load` are the spec's sections of those names.
pub fn run_with_source(
    referee: &Referee,
    endpoint: Endpoint,
    tokenizer: &str,
    source: &Value,
    load: &Value,
) -> BenchResult<InferlabRun> {
    let folder = tempfile::tempdir()?;
    let out = folder.path().join("out");
    let kind = if endpoint.route == "messages" { "anthropic" } else { "openai" };
    let url = format!("{}/v1/{}", referee.url(endpoint.transport), endpoint.route);
    let spec = json!({
        "tokenizer": tokenizer,
        "target": {"kind": kind, "url": url, "metrics": endpoint.reads_metrics},
        "source": source,
        "load": load,
    });

    let mut command = referee.client_command(INFERLAB);
    command.arg("run").arg(write_spec(folder.path(), &spec)?).arg("--out").arg(&out);
    let usage = measure_command(&mut command)?;

    let case = read_json(&out.join("summary.json"))?["cases"][0].take();
    for warning in case["warnings"].as_array().into_iter().flatten() {
        eprintln!("inferlab warned: {warning}");
    }
    Ok(InferlabRun { case, usage, folder })
}

pub fn require_number(value: &Value) -> BenchResult<f64> {
    Ok(value.as_f64().ok_or("a figure is missing")?)
}
