//! The engine's speed through the scheduler and sampler that users get, beside llama.cpp if it is given.
//!
//! `cargo bench --bench engine -- --help` lists the options. docs/performance.md has the method.

mod common;

use std::{path::PathBuf, process::Command, time::Instant};

use clap::Parser;
use common::{Fallible, median, output};
use inferlab::engine::{Engine, EngineConfig, Request};

#[derive(Parser)]
struct Args {
    /// A model folder or hub id.
    #[arg(long, default_value = common::SMOLLM2)]
    model: String,
    /// cpu, wgpu, or any other value of the `adapter` setting.
    #[arg(long, default_value = "cpu")]
    adapter: String,
    /// Prompt tokens of the prefill test.
    #[arg(long, default_value_t = 512)]
    prefill: usize,
    /// Steps of the decode tests.
    #[arg(long, default_value_t = 128)]
    decode: usize,
    /// Each round runs inferlab, then the peer.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The peer: llama.cpp's llama-bench.
    #[arg(long, requires = "gguf")]
    llama_bench: Option<PathBuf>,
    /// The same weights for the peer.
    #[arg(long, requires = "llama_bench")]
    gguf: Option<PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

const STREAMS: usize = 8;

fn request(prompt: usize, salt: usize, max_tokens: usize) -> Request {
    let mut request = Request::new((0..prompt).map(|at| ((at * 31 + salt * 7) % 251) as u32).collect(), max_tokens);
    request.ignore_eos = true;
    request
}

/// Prompt tokens a second, from submitting to the first token.
fn prefill(engine: &Engine, tokens: usize, salt: usize) -> Fallible<f64> {
    let start = Instant::now();
    let first = engine.submit(request(tokens, salt, 1))?.next().ok_or("no token")??;
    Ok(tokens as f64 / (first.at - start).as_secs_f64())
}

/// Output tokens a second over all streams, from submitting one-token prompts to the last token.
fn decode(engine: &Engine, steps: usize, streams: usize) -> Fallible<f64> {
    let start = Instant::now();
    let generations = (0..streams).map(|salt| engine.submit(request(1, salt, steps))).collect::<Result<Vec<_>, _>>()?;
    let tokens = generations.into_iter().flatten().collect::<Result<Vec<_>, _>>()?;
    let end = tokens.iter().map(|token| token.at).max().ok_or("no token")?;
    Ok(tokens.len() as f64 / (end - start).as_secs_f64())
}

/// The peer's prefill and decode rates.
fn llama_bench(args: &Args, program: &PathBuf, gguf: &PathBuf) -> Fallible<Vec<f64>> {
    let threads = std::thread::available_parallelism()?.get();
    let layers_on_gpu = if args.adapter == "cpu" { 0 } else { 999 };
    let options = format!("-p {} -n {} -t {threads} -ngl {layers_on_gpu} -r 1 -o json", args.prefill, args.decode);
    let tests: Vec<serde_json::Value> =
        serde_json::from_str(&output(Command::new(program).arg("-m").arg(gguf).args(options.split(' ')))?)?;
    Ok(tests.iter().map(|test| test["avg_ts"].as_f64().ok_or("llama-bench gave no rate")).collect::<Result<_, _>>()?)
}

fn main() -> Fallible {
    let args = Args::parse();
    let context = args.prefill.max(args.decode) + 1;
    let settings =
        [format!("model_path={}", args.model), format!("adapter={}", args.adapter), format!("max_context={context}")];
    let engine = Engine::load(&EngineConfig::load(None, &settings)?, &())?;
    println!("{} on {}\n", args.model, engine.device());
    prefill(&engine, args.prefill, 0)?;

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 1..=args.rounds as usize {
        ours.push([
            prefill(&engine, args.prefill, round)?,
            decode(&engine, args.decode, 1)?,
            decode(&engine, args.decode, STREAMS)?,
        ]);
        if let Some((program, gguf)) = args.llama_bench.as_ref().zip(args.gguf.as_ref()) {
            theirs.push(llama_bench(&args, program, gguf)?);
        }
    }
    println!("| Tokens a second, median of {} | inferlab | llama.cpp | Ratio |\n|---|---|---|---|", args.rounds);
    let works = [
        format!("Prefill {}", args.prefill),
        format!("Decode {}", args.decode),
        format!("Decode {}, {STREAMS} at once", args.decode),
    ];
    for (index, work) in works.iter().enumerate() {
        let own = median(ours.iter().map(|round| round[index]));
        let peer: Vec<f64> = theirs.iter().filter_map(|round| round.get(index).copied()).collect();
        match (!peer.is_empty()).then(|| median(peer)) {
            Some(peer) => println!("| {work} | {own:.1} | {peer:.1} | {:.2} |", own / peer),
            None => println!("| {work} | {own:.1} | | |"),
        }
    }
    Ok(())
}
