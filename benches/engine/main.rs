//! The engine's speed through the scheduler and sampler that users get, beside each peer that is given.
//!
//! `cargo bench --bench engine -- --help` lists the options. docs/performance.md has the method.

#[path = "../common/mod.rs"]
mod common;
mod limits;
mod peers;
mod table;
mod work;

use std::{path::PathBuf, process::Command, time::Instant};

use clap::{Parser, ValueEnum};
use common::{Fallible, INFERLAB, SMOLLM2, cost, median};
use inferlab::engine::{Engine, EngineConfig};
use table::Table;
use work::Work;

#[derive(Parser)]
struct Args {
    /// Measure this one model, such as random:7b, on the best device, instead of comparing.
    #[arg(long, conflicts_with_all = ["only", "vulkan_driver"])]
    model: Option<String>,
    /// An engine setting for --model, such as quant=all. May be repeated.
    #[arg(long, value_name = "KEY=VALUE", requires = "model")]
    set: Vec<String>,
    /// The parts to run [default: all but wgpu].
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Run the wgpu part on this Vulkan driver too. May be repeated.
    #[arg(long, value_name = "ICD_JSON")]
    vulkan_driver: Vec<PathBuf>,
    /// The folder of llama-bench and llama-batched-bench, built for this CPU.
    #[arg(long, value_name = "DIR", requires = "gguf")]
    llama_cpp: Option<PathBuf>,
    /// A llama-bench with the Vulkan back end.
    #[arg(long, value_name = "PATH", requires = "gguf")]
    llama_vulkan: Option<PathBuf>,
    /// SmolLM2 for llama.cpp, in F16, Q8_0 and Q4_0.
    #[arg(long, value_name = "F16,Q8_0,Q4_0", value_delimiter = ',')]
    gguf: Vec<PathBuf>,
    /// web-rwkv's `bench` example.
    #[arg(long, value_name = "PATH")]
    web_rwkv: Option<PathBuf>,
    /// The RWKV model. web-rwkv needs an .st file.
    #[arg(long, default_value = "random:rwkv7-0.1b")]
    rwkv: String,
    /// Each round runs inferlab, then the peer, then the machine's limits.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Cpu,
    Rwkv,
    Prefix,
    Load,
    Wgpu,
}

/// Each format's name, its settings, and the name of llama.cpp's counterpart.
const FORMATS: [(&str, [&str; 2], &str); 3] = [
    ("16-bit", ["quant=0", "quant_type=int8"], "F16"),
    ("Int8", ["quant=all", "quant_type=int8"], "Q8_0"),
    ("NF4", ["quant=all", "quant_type=nf4"], "Q4_0"),
];

fn load(model: &str, settings: &[&str]) -> Fallible<Engine> {
    let model = format!("model_path={}", serde_json::json!(model));
    let settings: Vec<String> =
        [&*model, "tokenizer_path=bytes", "max_context=2304"].iter().chain(settings).map(|&one| one.into()).collect();
    Ok(Engine::load(&EngineConfig::load(None, &settings)?, &())?)
}

fn main() -> Fallible {
    let args = Args::parse();
    let table = Table { rounds: args.rounds };
    if let Some(model) = &args.model {
        let engine = load(model, &args.set.iter().map(String::as_str).collect::<Vec<_>>())?;
        return table.print(model, &engine, &[Work::Prefill(512), Work::decode(64, 1), Work::decode(64, 8)], None);
    }
    let runs = |part| args.only.contains(&part) || (args.only.is_empty() && part != Part::Wgpu);
    // A driver is chosen once in a process, so each gets a process of its own.
    const CHILD: &str = "INFERLAB_BENCH_DRIVER";
    if std::env::var_os(CHILD).is_some() {
        return on_wgpu(&args, &table);
    }
    if runs(Part::Cpu) {
        on_the_cpu(&args, &table)?;
    }
    if runs(Part::Rwkv) {
        table.print(
            "RWKV-7 0.1B",
            &load(&args.rwkv, &["adapter=cpu"])?,
            &[Work::Prefill(512), Work::decode(128, 1), Work::decode(128, 8)],
            None,
        )?;
    }
    if runs(Part::Prefix) {
        shared_prefix(&args)?;
    }
    if runs(Part::Load) {
        loading(&args)?;
    }
    if runs(Part::Wgpu) && args.vulkan_driver.is_empty() {
        on_wgpu(&args, &table)?;
    }
    for driver in &args.vulkan_driver {
        let variables = [CHILD, "VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(|name| (name, driver));
        if !Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).envs(variables).status()?.success()
        {
            return Err(format!("the benchmark failed on {}", driver.display()).into());
        }
    }
    Ok(())
}

fn on_the_cpu(args: &Args, table: &Table) -> Fallible {
    let works = [
        Work::Prefill(512),
        Work::decode(128, 1),
        Work::decode(128, 8),
        Work::Decode { steps: 128, streams: 1, depth: 2048 },
    ];
    for (index, (name, settings, theirs)) in FORMATS.into_iter().enumerate() {
        let engine = load(SMOLLM2, &[&["adapter=cpu"], &settings[..]].concat())?;
        let peer = args.llama_cpp.as_ref().zip(args.gguf.get(index));
        let peer = peer.map(|(folder, gguf)| {
            peers::llama_cpp(format!("llama.cpp {theirs}"), folder.join("llama-bench"), gguf, false)
        });
        table.print(&format!("SmolLM2, {name}"), &engine, &works, peer)?;
    }
    Ok(())
}

/// Short works, as a software adapter is slow.
fn on_wgpu(args: &Args, table: &Table) -> Fallible {
    let works = [Work::Prefill(32), Work::decode(8, 1), Work::decode(8, 8)];
    let peer = args.llama_vulkan.as_ref().zip(args.gguf.first());
    let peer = peer.map(|(program, gguf)| peers::llama_cpp("llama.cpp Vulkan".into(), program.clone(), gguf, true));
    table.print("SmolLM2, 16-bit", &load(SMOLLM2, &["adapter=wgpu", "max_context=64"])?, &works, peer)?;
    let peer = args.web_rwkv.as_ref().map(|program| peers::web_rwkv(program, &args.rwkv));
    table.print("RWKV-7 0.1B", &load(&args.rwkv, &["adapter=wgpu"])?, &works, peer)
}

fn shared_prefix(args: &Args) -> Fallible {
    println!("\n| TTFT of 1,000 tokens, 900 shared, in ms | Cache off | Cache on | Ratio |\n|---|---|---|---|");
    for (name, model) in [("SmolLM2", SMOLLM2), ("RWKV-7 0.1B", &args.rwkv)] {
        let engines = [load(model, &["adapter=cpu", "prefix_cache=false"])?, load(model, &["adapter=cpu"])?];
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..=args.rounds as usize {
            for (engine, times) in engines.iter().zip(&mut times) {
                times.push(
                    1e3 * work::time_to_first_token(
                        engine,
                        [work::prompt(900, 0), work::prompt(100, 1 + round)].concat(),
                    )?,
                );
            }
        }
        // The first request fills the cache.
        let [off, on] = times.map(|times| median(times.into_iter().skip(1)));
        println!("| {name} | {off:.0} | {on:.0} | {:.1} |", off / on);
    }
    Ok(())
}

fn loading(args: &Args) -> Fallible {
    println!(
        "\n| SmolLM2 on the CPU | Load (s) | Weights (MB) | Cache in use (MB) | Peak (MB) | Peak over those |\n|---|---|---|---|---|---|"
    );
    for (name, settings, _) in FORMATS {
        let folder = tempfile::tempdir()?;
        let spec = serde_json::json!({
            "target": {"kind": "embedded", "model_path": SMOLLM2, "adapter": "cpu"},
            "source": {"kind": "random", "input_tokens": 512, "output_tokens": 128},
            "load": {"concurrency": 8, "requests": 8},
        });
        let (spec, out) = (common::spec(folder.path(), &spec)?, folder.path().join("out"));
        let sets = settings.iter().flat_map(|setting| ["--set".into(), format!("target.{setting}")]);
        let peak = cost(Command::new(INFERLAB).arg("run").arg(spec).arg("--out").arg(&out).args(sets))?.peak_mb;
        let summary: serde_json::Value = serde_json::from_slice(&std::fs::read(out.join("summary.json"))?)?;
        let [weights, cache] = ["weight_bytes", "cache_peak_bytes"]
            .map(|key| summary["target"]["loaded"][key].as_f64().unwrap_or(f64::NAN) / 1e6);

        // From the start of the process to the end of one token, the tokenizer included.
        let whole = |_| -> Fallible<f64> {
            let (started, flags) = (Instant::now(), settings.map(|setting| format!("--{}", setting.replace('_', "-"))));
            common::output(
                Command::new(INFERLAB)
                    .args(["generate", "--adapter=cpu", "--prompt=a", "--max-tokens=1", "--model", SMOLLM2])
                    .args(flags),
            )?;
            Ok(started.elapsed().as_secs_f64())
        };
        let seconds = median((0..args.rounds).map(whole).collect::<Fallible<Vec<_>>>()?);
        println!("| {name} | {seconds:.2} | {weights:.0} | {cache:.0} | {peak:.0} | {:.2} |", peak / (weights + cache));
    }
    Ok(())
}
