//! What the benchmarks share.
#![allow(dead_code, reason = "each benchmark is its own program, and uses a part")]

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

pub type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub const INFERLAB: &str = env!("CARGO_BIN_EXE_inferlab");
pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac";

/// The options of a benchmark beside `vllm-rs`.
#[derive(clap::Args)]
pub struct Beside {
    /// The peer: the `vllm-rs` binary of vLLM's wheel.
    #[arg(long, requires = "tokenizer")]
    pub vllm_rs: Option<PathBuf>,
    /// A tokenizer's folder, for both tools [default: SmolLM2's, from the hub].
    #[arg(long)]
    tokenizer: Option<PathBuf>,
    /// Each round runs inferlab, then the peer.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Beside {
    pub fn tokenizer(&self) -> Fallible<String> {
        Ok(self
            .tokenizer
            .as_ref()
            .map(fs::canonicalize)
            .transpose()?
            .map_or(SMOLLM2.into(), |folder| folder.display().to_string()))
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> Fallible<String> {
    let done = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !done.status.success() {
        return Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&done.stderr)).into());
    }
    Ok(String::from_utf8(done.stdout)?)
}

/// A spec file in `folder`.
pub fn spec(folder: &Path, spec: &serde_json::Value) -> Fallible<PathBuf> {
    let path = folder.join("spec.yaml");
    fs::write(&path, spec.to_string())?;
    Ok(path)
}

/// `vllm-rs bench serve` with random prompts on the completions route.
pub fn vllm_rs_arguments(url: &str, tokenizer: &str, [input, output, streams, requests]: [usize; 4]) -> Vec<String> {
    let options = format!(
        "bench serve --base-url {url} --backend openai --model referee --dataset-name random --random-input-len {input} \
         --random-output-len {output} --ignore-eos --max-concurrency {streams} --num-prompts {requests} --tokenizer"
    );
    options.split(' ').chain([tokenizer]).map(String::from).collect()
}

/// What a whole process took, start-up included.
pub struct Cost {
    pub wall_s: f64,
    pub cpu_s: f64,
    pub peak_mb: f64,
    /// Its resident memory every 100 ms.
    pub memory_mb: Vec<f64>,
}

/// Runs a command that must succeed. It reads `/proc`, so it needs Linux.
pub fn cost(command: &mut Command) -> Fallible<Cost> {
    let log = tempfile::NamedTempFile::new()?;
    let (started, mut child) = (Instant::now(), command.stdout(Stdio::null()).stderr(log.reopen()?).spawn()?);
    let mut cost = Cost { wall_s: 0.0, cpu_s: 0.0, peak_mb: 0.0, memory_mb: Vec::new() };
    for tick in 0.. {
        // A process that has ended keeps its times until it is waited for.
        let stat = fs::read_to_string(format!("/proc/{}/stat", child.id()))?;
        let fields: Vec<&str> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
        cost.cpu_s = (fields[11].parse::<f64>()? + fields[12].parse::<f64>()?) / 100.0;
        if fields[0] == "Z" {
            break;
        }
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        let megabytes =
            |key: &str| Some(status.split(key).nth(1)?.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6);
        cost.peak_mb = megabytes("VmHWM:").unwrap_or(cost.peak_mb);
        cost.memory_mb.extend(megabytes("VmRSS:").filter(|_| tick % 5 == 0));
        std::thread::sleep(Duration::from_millis(20));
    }
    cost.wall_s = started.elapsed().as_secs_f64();
    match child.wait()?.success() {
        true => Ok(cost),
        false => Err(format!("{command:?} failed: {}", fs::read_to_string(log)?).into()),
    }
}
