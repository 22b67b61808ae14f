//! Helpers that the benchmarks share: options, running child processes, and measuring what they use.
#![allow(dead_code, reason = "each benchmark is its own program, and uses only some of these")]

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

pub type BenchResult<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The path of the `inferlab` binary that cargo built for the benchmarks.
pub const INFERLAB: &str = env!("CARGO_BIN_EXE_inferlab");
pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac";

/// How often `/proc` is read while a child process runs.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const POLLS_PER_MEMORY_SAMPLE: usize = 5;
const KERNEL_TICKS_PER_SECOND: f64 = 100.0;

/// The options of a benchmark beside `vllm-rs`.
#[derive(clap::Args)]
pub struct ComparisonArgs {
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

impl ComparisonArgs {
    /// Returns the absolute path of `--tokenizer`, or else SmolLM2's hub id.
    pub fn tokenizer(&self) -> BenchResult<String> {
        match &self.tokenizer {
            Some(folder) => Ok(fs::canonicalize(folder)?.display().to_string()),
            None => Ok(SMOLLM2.into()),
        }
    }
}

/// The number of tokens in each prompt and in each reply.
#[derive(Clone, Copy)]
pub struct TokenLengths {
    pub input: usize,
    pub output: usize,
}

/// A number of requests with random prompts, sent at a fixed concurrency.
pub struct ClosedLoad {
    pub lengths: TokenLengths,
    pub concurrency: usize,
    pub requests: usize,
}

impl ClosedLoad {
    /// Returns the arguments with which `vllm-rs` sends this load to the completions route at `url`.
    pub fn vllm_rs_arguments(&self, url: &str, tokenizer: &str) -> Vec<String> {
        let Self { lengths: TokenLengths { input, output }, concurrency, requests } = self;
        let options = format!(
            "bench serve --base-url {url} --backend openai --model referee --dataset-name random \
             --random-input-len {input} --random-output-len {output} --ignore-eos --max-concurrency {concurrency} \
             --num-prompts {requests} --tokenizer"
        );
        // The tokenizer's path may contain spaces.
        options.split(' ').chain([tokenizer]).map(String::from).collect()
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Writes `spec` to a file in `folder`, and returns the file's path.
pub fn write_spec(folder: &Path, spec: &serde_json::Value) -> BenchResult<PathBuf> {
    let path = folder.join("spec.yaml");
    fs::write(&path, spec.to_string())?;
    Ok(path)
}

pub fn read_json(path: &Path) -> BenchResult<serde_json::Value> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// Runs a command that must succeed, and returns its standard output.
pub fn run_command(command: &mut Command) -> BenchResult<String> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// The time and memory that a whole process used, including its start-up.
#[derive(Default)]
pub struct ResourceUsage {
    pub wall_s: f64,
    pub cpu_s: f64,
    pub peak_mb: f64,
    /// The resident memory, sampled every 100 ms.
    pub memory_samples_mb: Vec<f64>,
}

/// Runs a command that must succeed, and returns what it used. This reads `/proc`, so it needs Linux.
pub fn measure_command(command: &mut Command) -> BenchResult<ResourceUsage> {
    let stderr_log = tempfile::NamedTempFile::new()?;
    let started = Instant::now();
    let mut child = command.stdout(Stdio::null()).stderr(stderr_log.reopen()?).spawn()?;

    let mut usage = ResourceUsage::default();
    for poll in 0.. {
        // A process that has exited keeps its CPU times until it is waited for.
        let stat = ProcessStat::read(child.id())?;
        usage.cpu_s = stat.cpu_s;
        if stat.has_exited {
            break;
        }

        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        if let Some(peak_mb) = parse_status_mb(&status, "VmHWM:") {
            usage.peak_mb = peak_mb;
        }
        if poll % POLLS_PER_MEMORY_SAMPLE == 0 {
            usage.memory_samples_mb.extend(parse_status_mb(&status, "VmRSS:"));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    usage.wall_s = started.elapsed().as_secs_f64();

    if !child.wait()?.success() {
        return Err(format!("{command:?} failed: {}", fs::read_to_string(stderr_log)?).into());
    }
    Ok(usage)
}

/// The parts of `/proc/PID/stat` that are measured.
struct ProcessStat {
    has_exited: bool,
    cpu_s: f64,
}

impl ProcessStat {
    fn read(pid: u32) -> BenchResult<Self> {
        // These are positions among the fields that follow the program's name.
        const STATE: usize = 0;
        const USER_TICKS: usize = 11;
        const SYSTEM_TICKS: usize = 12;

        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let fields: Vec<&str> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
        let ticks = fields[USER_TICKS].parse::<f64>()? + fields[SYSTEM_TICKS].parse::<f64>()?;
        Ok(Self { has_exited: fields[STATE] == "Z", cpu_s: ticks / KERNEL_TICKS_PER_SECOND })
    }
}

/// Returns the size that follows `key` in the text of `/proc/PID/status`, converted from KiB to MB.
pub fn parse_status_mb(status: &str, key: &str) -> Option<f64> {
    let (_, after_key) = status.split_once(key)?;
    let kib: f64 = after_key.split_whitespace().next()?.parse().ok()?;
    Some(kib * 1024.0 / 1e6)
}
