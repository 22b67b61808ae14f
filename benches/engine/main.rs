//! Benchmarks the engine through the scheduler and sampler that users get, and compares it with the given peers.
//!
//! `cargo bench --bench engine -- --help` lists the options. docs/performance.md has the method.

mod batches;
#[path = "../common/mod.rs"]
mod common;
mod peers;
mod roofline;
mod table;
mod workload;

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use clap::{Parser, ValueEnum};
use common::{BenchResult, INFERLAB, SMOLLM2, measure_command, median, read_json, run_command, write_spec};
use inferlab::engine::{Engine, EngineConfig};
use peers::{LlamaBackend, LlamaCpp, Peer, WebRwkv};
use serde_json::json;
use table::SpeedTable;
use workload::{Workload, seconds_to_first_token, synthetic_prompt};

/// This variable is set in a child process that runs only the wgpu section, on one Vulkan driver.
const CHILD_PROCESS_VARIABLE: &str = "INFERLAB_BENCH_DRIVER";
const RWKV_TITLE: &str = "RWKV-7 0.1B";

#[derive(Parser)]
struct Args {
    /// Measure this one model, such as random:7b, on the best device, instead of comparing.
    #[arg(long, conflicts_with_all = ["only", "vulkan_driver"])]
    model: Option<String>,
    /// An engine setting for --model, such as quant=all. May be repeated.
    #[arg(long, value_name = "KEY=VALUE", requires = "model")]
    set: Vec<String>,
    /// The parts to run [default: all but wgpu and batches].
    #[arg(long, value_delimiter = ',')]
    only: Vec<Section>,
    /// Run the wgpu and batches parts on this Vulkan driver too. May be repeated.
    #[arg(long, value_name = "ICD_JSON")]
    vulkan_driver: Vec<PathBuf>,
    /// The folder of llama-bench and llama-batched-bench, built for this CPU.
    #[arg(long, value_name = "DIR", requires = "gguf")]
    llama_cpp: Option<PathBuf>,
    /// A llama-bench with the Vulkan back end.
    #[arg(long, value_name = "PATH", requires = "gguf")]
    llama_vulkan: Option<PathBuf>,
    /// The files of the gguf part, which both engines run. The wgpu part needs the first to be SmolLM2 in F16.
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    gguf: Vec<PathBuf>,
    /// web-rwkv's `bench` example.
    #[arg(long, value_name = "PATH")]
    web_rwkv: Option<PathBuf>,
    /// The RWKV model. web-rwkv needs an .st file.
    #[arg(long, default_value = "random:rwkv7-0.1b")]
    rwkv: String,
    /// The model of the batches part, which decodes with every batch size from 1 to 64.
    #[arg(long, default_value = "random:135m,layers=4,vocabulary=8192")]
    batch_model: String,
    /// Each round runs inferlab, then the peer, then the machine's limits.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    Gguf,
    Cpu,
    Rwkv,
    Prefix,
    Load,
    Wgpu,
    Batches,
}

impl Args {
    fn includes(&self, section: Section) -> bool {
        if self.only.is_empty() {
            !matches!(section, Section::Wgpu | Section::Batches)
        } else {
            self.only.contains(&section)
        }
    }
}

/// A format of the weights in which SmolLM2 is measured.
struct WeightFormat {
    name: &'static str,
    /// The engine's settings that select the format.
    settings: [&'static str; 2],
}

const WEIGHT_FORMATS: [WeightFormat; 3] = [
    WeightFormat { name: "16-bit", settings: ["quant=0", "quant_type=int8"] },
    WeightFormat { name: "Int8", settings: ["quant=all", "quant_type=int8"] },
    WeightFormat { name: "NF4", settings: ["quant=all", "quant_type=nf4"] },
];

fn main() -> BenchResult {
    let args = Args::parse();
    if let Some(model) = &args.model {
        return bench_single_model(&args, model);
    }
    if std::env::var_os(CHILD_PROCESS_VARIABLE).is_some() {
        return bench_wgpu(&args);
    }

    if args.includes(Section::Gguf) {
        args.gguf.iter().try_for_each(|file| bench_gguf_on_cpu(&args, file))?;
    }
    if args.includes(Section::Cpu) {
        bench_smollm2_on_cpu(&args)?;
    }
    if args.includes(Section::Rwkv) {
        bench_rwkv_on_cpu(&args)?;
    }
    if args.includes(Section::Prefix) {
        bench_prefix_cache(&args)?;
    }
    if args.includes(Section::Load) {
        bench_loading(&args)?;
    }
    if args.vulkan_driver.is_empty() {
        bench_wgpu(&args)?;
    }
    for driver in &args.vulkan_driver {
        bench_wgpu_in_child_process(driver)?;
    }
    Ok(())
}

/// Loads `model` with the byte tokenizer. Each of `settings` is a `KEY=VALUE` override.
fn load_engine(model: &str, settings: &[&str]) -> BenchResult<Engine> {
    let mut overrides =
        vec![format!("model_path={}", json!(model)), "tokenizer_path=bytes".into(), "max_context=2304".into()];
    overrides.extend(settings.iter().map(|&setting| setting.to_owned()));
    Ok(Engine::load(&EngineConfig::load(None, &overrides)?, &())?)
}

fn bench_single_model(args: &Args, model: &str) -> BenchResult {
    let settings: Vec<&str> = ["max_batch=32"].into_iter().chain(args.set.iter().map(String::as_str)).collect();
    let table = SpeedTable {
        title: model,
        engine: &load_engine(model, &settings)?,
        workloads: &[
            Workload::Prefill(512),
            Workload::decode(64, 1),
            Workload::decode(64, 8),
            Workload::decode(64, 32),
        ],
        peer: None,
        rounds: args.rounds,
    };
    table.measure_and_print()
}

/// These are the workloads of a model of SmolLM2's size.
const SMALL_MODEL_WORKLOADS: [Workload; 5] = [
    Workload::Prefill(512),
    Workload::decode(128, 1),
    Workload::decode(32, 8),
    Workload::decode(16, 32),
    Workload::Decode { steps: 32, streams: 1, depth: 1024 },
];
/// These are shorter, so that a round of an 8B model takes about a minute on two cores.
const LARGE_MODEL_WORKLOADS: [Workload; 3] = [Workload::Prefill(64), Workload::decode(16, 1), Workload::decode(3, 32)];
const MAX_SMALL_MODEL_BYTES: u64 = 400_000_000;

fn bench_gguf_on_cpu(args: &Args, file: &Path) -> BenchResult {
    let llama_cpp = args.llama_cpp.as_ref().map(|folder| LlamaCpp {
        name: "llama.cpp".into(),
        llama_bench: folder.join("llama-bench"),
        gguf: file.into(),
        backend: LlamaBackend::Cpu,
    });
    let model = file.to_string_lossy();
    let engine = &load_engine(&model, &["adapter=cpu", "max_batch=32"])?;
    let is_small = engine.weight_bytes() <= MAX_SMALL_MODEL_BYTES;
    let table = SpeedTable {
        title: &model,
        engine,
        workloads: if is_small { &SMALL_MODEL_WORKLOADS } else { &LARGE_MODEL_WORKLOADS },
        peer: llama_cpp.as_ref().map(|peer| peer as &dyn Peer),
        rounds: args.rounds,
    };
    table.measure_and_print()
}

fn bench_smollm2_on_cpu(args: &Args) -> BenchResult {
    for format in &WEIGHT_FORMATS {
        let settings = [&["adapter=cpu", "max_batch=32"], &format.settings[..]].concat();
        let table = SpeedTable {
            title: &format!("SmolLM2, {}", format.name),
            engine: &load_engine(SMOLLM2, &settings)?,
            workloads: &SMALL_MODEL_WORKLOADS[..4],
            peer: None,
            rounds: args.rounds,
        };
        table.measure_and_print()?;
    }
    Ok(())
}

fn bench_rwkv_on_cpu(args: &Args) -> BenchResult {
    let table = SpeedTable {
        title: RWKV_TITLE,
        engine: &load_engine(&args.rwkv, &["adapter=cpu"])?,
        workloads: &[Workload::Prefill(512), Workload::decode(128, 1), Workload::decode(128, 8)],
        peer: None,
        rounds: args.rounds,
    };
    table.measure_and_print()
}

fn bench_wgpu(args: &Args) -> BenchResult {
    if args.includes(Section::Wgpu) || args.only.is_empty() && !args.vulkan_driver.is_empty() {
        // The workloads are short, because a software adapter is slow.
        let workloads = [Workload::Prefill(32), Workload::decode(8, 1), Workload::decode(8, 8)];
        bench_smollm2_on_wgpu(args, &workloads)?;
        bench_rwkv_on_wgpu(args, &workloads)?;
    }
    if args.includes(Section::Batches) {
        let max_batch = format!("max_batch={}", batches::MAX_BATCH);
        let engine = load_engine(&args.batch_model, &["adapter=wgpu", "max_context=64", &max_batch])?;
        batches::measure_and_print(&args.batch_model, &engine, args.rounds)?;
    }
    Ok(())
}

fn bench_smollm2_on_wgpu(args: &Args, workloads: &[Workload]) -> BenchResult {
    let llama_cpp = args.llama_vulkan.as_ref().zip(args.gguf.first()).map(|(program, gguf)| LlamaCpp {
        name: "llama.cpp Vulkan".into(),
        llama_bench: program.clone(),
        gguf: gguf.clone(),
        backend: LlamaBackend::Vulkan,
    });
    let table = SpeedTable {
        title: "SmolLM2, 16-bit",
        engine: &load_engine(SMOLLM2, &["adapter=wgpu", "max_context=64"])?,
        workloads,
        peer: llama_cpp.as_ref().map(|peer| peer as &dyn Peer),
        rounds: args.rounds,
    };
    table.measure_and_print()
}

fn bench_rwkv_on_wgpu(args: &Args, workloads: &[Workload]) -> BenchResult {
    let web_rwkv = args.web_rwkv.as_ref().map(|program| WebRwkv { program: program.clone(), model: args.rwkv.clone() });
    let table = SpeedTable {
        title: RWKV_TITLE,
        engine: &load_engine(&args.rwkv, &["adapter=wgpu"])?,
        workloads,
        peer: web_rwkv.as_ref().map(|peer| peer as &dyn Peer),
        rounds: args.rounds,
    };
    table.measure_and_print()
}

/// Runs this program again on the given Vulkan driver, because a process can choose its driver only once.
fn bench_wgpu_in_child_process(driver: &Path) -> BenchResult {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1));
    for variable in [CHILD_PROCESS_VARIABLE, "VK_DRIVER_FILES", "VK_ICD_FILENAMES"] {
        command.env(variable, driver);
    }
    if !command.status()?.success() {
        return Err(format!("the benchmark failed on {}", driver.display()).into());
    }
    Ok(())
}

/// Compares the time to first token with and without the prefix cache, for prompts that share most of their tokens.
fn bench_prefix_cache(args: &Args) -> BenchResult {
    println!("\n| TTFT of 1,000 tokens, 900 shared, in ms | Cache off | Cache on | Ratio |\n|---|---|---|---|");
    for (title, model) in [("SmolLM2", SMOLLM2), (RWKV_TITLE, &args.rwkv)] {
        let uncached_engine = load_engine(model, &["adapter=cpu", "prefix_cache=false"])?;
        let cached_engine = load_engine(model, &["adapter=cpu"])?;

        let mut uncached_ms = Vec::new();
        let mut cached_ms = Vec::new();
        for round in 0..=args.rounds as usize {
            let prompt = [synthetic_prompt(900, 0), synthetic_prompt(100, 1 + round)].concat();
            uncached_ms.push(1e3 * seconds_to_first_token(&uncached_engine, prompt.clone())?);
            cached_ms.push(1e3 * seconds_to_first_token(&cached_engine, prompt)?);
        }

        // The first round only fills the cache.
        let uncached = median(uncached_ms.into_iter().skip(1));
        let cached = median(cached_ms.into_iter().skip(1));
        println!("| {title} | {uncached:.0} | {cached:.0} | {:.1} |", uncached / cached);
    }
    Ok(())
}

/// Measures the start-up time and the memory of the `inferlab` command with each format of the weights.
fn bench_loading(args: &Args) -> BenchResult {
    println!("\n| SmolLM2 on the CPU | Load (s) | Weights (MB) | Cache in use (MB) | Peak (MB) | Peak over those |");
    println!("|---|---|---|---|---|---|");
    for format in &WEIGHT_FORMATS {
        let MemoryUse { weights_mb, cache_mb, peak_mb } = measure_memory(format)?;
        let overhead = peak_mb / (weights_mb + cache_mb);

        let mut startup_times = Vec::new();
        for _ in 0..args.rounds {
            startup_times.push(measure_startup_seconds(format)?);
        }
        let seconds = median(startup_times);

        let name = format.name;
        println!("| {name} | {seconds:.2} | {weights_mb:.0} | {cache_mb:.0} | {peak_mb:.0} | {overhead:.2} |");
    }
    Ok(())
}

/// The memory of a short run: what the engine reports for its weights and its cache, and the process's peak.
struct MemoryUse {
    weights_mb: f64,
    cache_mb: f64,
    peak_mb: f64,
}

fn measure_memory(format: &WeightFormat) -> BenchResult<MemoryUse> {
    let folder = tempfile::tempdir()?;
    let out = folder.path().join("out");
    let spec = json!({
        "target": {"kind": "embedded", "model_path": SMOLLM2, "adapter": "cpu"},
        "source": {"kind": "random", "input_tokens": 512, "output_tokens": 128},
        "load": {"concurrency": 8, "requests": 8},
    });

    let mut command = Command::new(INFERLAB);
    command.arg("run").arg(write_spec(folder.path(), &spec)?).arg("--out").arg(&out);
    for setting in format.settings {
        command.arg("--set").arg(format!("target.{setting}"));
    }
    let peak_mb = measure_command(&mut command)?.peak_mb;

    let summary = read_json(&out.join("summary.json"))?;
    let reported_mb = |key: &str| summary["target"]["loaded"][key].as_f64().unwrap_or(f64::NAN) / 1e6;
    Ok(MemoryUse { weights_mb: reported_mb("weight_bytes"), cache_mb: reported_mb("cache_peak_bytes"), peak_mb })
}

/// Times a whole process that generates one token, which includes loading the tokenizer.
fn measure_startup_seconds(format: &WeightFormat) -> BenchResult<f64> {
    let mut command = Command::new(INFERLAB);
    command.args(["generate", "--adapter=cpu", "--prompt=a", "--max-tokens=1", "--model", SMOLLM2]);
    command.args(format.settings.map(|setting| format!("--{}", setting.replace('_', "-"))));

    let started = Instant::now();
    run_command(&mut command)?;
    Ok(started.elapsed().as_secs_f64())
}
