//! Benchmarks how accurately the load generator measures, and compares it with `vllm-rs` if that is given.
//!
//! The server is in `referee/`, and records the true timings of every request. This needs Linux, two cores, `cc`,
//! OpenSSL's headers and `taskset`. docs/performance.md has the method.

mod accuracy;
mod client;
#[path = "../common/mod.rs"]
mod common;
mod launch;
mod referee;
mod scale;
mod sessions;

use std::path::PathBuf;

use clap::Parser;

use crate::{
    common::{BenchResult, ComparisonArgs},
    referee::RefereeFiles,
};

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    comparison: ComparisonArgs,
    /// Measure the accuracy only on the routes whose label has this text, such as `TLS` or `scraping`.
    #[arg(long, value_name = "TEXT", default_value = "", conflicts_with_all = ["scale", "llama_server"])]
    only: String,
    /// Run the tests of scale instead: 10,000 streams, and a million requests.
    #[arg(long)]
    scale: bool,
    /// Measure 1,000 live sessions with histories of up to 32,000 tokens instead.
    #[arg(long, conflicts_with_all = ["scale", "llama_server"])]
    sessions: bool,
    /// Measure the time from launch to the first request instead, against this `llama-server`.
    #[arg(long, value_name = "PATH", requires = "gguf", conflicts_with = "scale")]
    llama_server: Option<PathBuf>,
    /// The model for `--llama-server`.
    #[arg(long, value_name = "FILE", requires = "llama_server")]
    gguf: Option<PathBuf>,
}

fn main() -> BenchResult {
    let args = Args::parse();
    if let Some((llama_server, gguf)) = args.llama_server.as_ref().zip(args.gguf.as_ref()) {
        return launch::bench_launch(llama_server, gguf, args.comparison.rounds);
    }

    let folder = tempfile::tempdir()?;
    let files = RefereeFiles::build(folder.path())?;
    if args.scale {
        scale::bench_many_streams(&files, args.comparison.rounds)?;
        return scale::bench_many_requests(&files);
    }
    let tokenizer = args.comparison.tokenizer()?;
    if args.sessions {
        return sessions::bench_sessions(&files, &tokenizer, args.comparison.rounds, &args.only);
    }
    accuracy::bench_accuracy(&args.comparison, &files, &tokenizer, &args.only)?;
    scale::bench_pacing(&files, &tokenizer)
}
