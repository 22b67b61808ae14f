//! Runs the benchmark programs of the engines that inferlab is compared with: llama.cpp and web-rwkv.

use std::{path::PathBuf, process::Command};

use serde_json::Value;

use crate::{
    common::{BenchResult, run_command},
    workload::Workload,
};

/// Another engine, with a model to run.
pub trait Peer {
    /// Returns the heading of the peer's column.
    fn name(&self) -> &str;

    /// Returns the peer's tokens per second, or `None` if it has no benchmark for `workload`.
    fn measure_rate(&self, workload: Workload) -> BenchResult<Option<f64>>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum LlamaBackend {
    Cpu,
    Vulkan,
}

pub struct LlamaCpp {
    pub name: String,
    /// The path of `llama-bench`. For the CPU, `llama-batched-bench` must be in the same folder.
    pub llama_bench: PathBuf,
    pub gguf: PathBuf,
    pub backend: LlamaBackend,
}

/// One run of a llama.cpp benchmark.
struct LlamaInvocation {
    program: PathBuf,
    options: String,
    /// The field of the JSON result that holds the rate.
    rate_key: &'static str,
}

impl LlamaCpp {
    fn invocation(&self, workload: Workload) -> Option<LlamaInvocation> {
        let single_stream =
            |options| LlamaInvocation { program: self.llama_bench.clone(), options, rate_key: "avg_ts" };
        match workload {
            Workload::Prefill(tokens) => Some(single_stream(format!("-r 1 -o jsonl -p {tokens} -n 0"))),
            Workload::Decode { steps, streams: 1, depth } => {
                Some(single_stream(format!("-r 1 -o jsonl -p 0 -n {steps} -d {depth}")))
            }
            Workload::Decode { .. } if self.backend == LlamaBackend::Vulkan => None,
            Workload::Decode { steps, streams, .. } => Some(LlamaInvocation {
                program: self.llama_bench.with_file_name("llama-batched-bench"),
                options: format!(
                    "-c {} --output-format jsonl -npp 1 -ntg {steps} -npl {streams}",
                    streams * (steps + 1)
                ),
                rate_key: "speed_tg",
            }),
        }
    }
}

impl Peer for LlamaCpp {
    fn name(&self) -> &str {
        &self.name
    }

    fn measure_rate(&self, workload: Workload) -> BenchResult<Option<f64>> {
        const ALL_LAYERS: u32 = 999;

        let Some(LlamaInvocation { program, options, rate_key }) = self.invocation(workload) else { return Ok(None) };
        let is_vulkan = self.backend == LlamaBackend::Vulkan;
        let threads = std::thread::available_parallelism()?;
        let gpu_layers = if is_vulkan { ALL_LAYERS } else { 0 };

        let mut command = Command::new(program);
        // llama.cpp skips a software adapter unless it is named.
        command.env("GGML_VK_VISIBLE_DEVICES", "0");
        command.arg("-m").arg(&self.gguf);
        command.args(format!("-t {threads} -ngl {gpu_layers} {options}").split(' '));
        let stdout = run_command(&mut command)?;

        let result: Value =
            stdout.lines().find_map(|line| serde_json::from_str(line).ok()).ok_or("llama.cpp gave no result")?;
        if is_vulkan && !result["backends"].as_str().is_some_and(|backends| backends.contains("Vulkan")) {
            return Err("this llama-bench did not use Vulkan".into());
        }
        Ok(Some(result[rate_key].as_f64().ok_or("llama.cpp gave no rate")?))
    }
}

pub struct WebRwkv {
    /// The path of web-rwkv's `bench` example.
    pub program: PathBuf,
    pub model: String,
}

impl WebRwkv {
    /// Runs the benchmark, and returns the last cell of the row in its Markdown table that contains `row_marker`.
    fn run(&self, prefill_tokens: usize, decode_tokens: usize, row_marker: &str) -> BenchResult<f64> {
        let options =
            format!("--adapter --prefill-length {prefill_tokens} --generation-length {decode_tokens} --model");
        let table = run_command(Command::new(&self.program).args(options.split(' ')).arg(&self.model))?;

        let row = table.lines().find(|line| line.starts_with('|') && line.contains(row_marker));
        let rate = row.and_then(|row| row.rsplit('|').nth(1)?.trim().parse().ok());
        Ok(rate.ok_or("web-rwkv gave no rate")?)
    }
}

impl Peer for WebRwkv {
    fn name(&self) -> &str {
        "web-rwkv"
    }

    fn measure_rate(&self, workload: Workload) -> BenchResult<Option<f64>> {
        match workload {
            Workload::Prefill(tokens) => self.run(tokens, 0, " pp").map(Some),
            Workload::Decode { steps, streams: 1, depth: 0 } => self.run(0, steps, " tg").map(Some),
            Workload::Decode { .. } => Ok(None),
        }
    }
}
