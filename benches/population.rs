//! Benchmarks the time and memory that building a population takes, and compares it with `vllm-rs` if that is given.
//!
//! This needs Linux. docs/performance.md has the method.

mod common;

use std::{
    fs::{self, File},
    io::{BufWriter, Read, Write},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use clap::Parser;
use common::{
    BenchResult, ClosedLoad, ComparisonArgs, INFERLAB, ResourceUsage, TokenLengths, measure_command, median,
    parse_status_mb, write_spec,
};
use serde_json::{Value, json};

const PROMPTS: usize = 5000;
const PROMPT_TOKENS: usize = 2048;
const SHAREGPT_FILE_BYTES: usize = 670_000_000;
const AGENT_TRACES: usize = 500;
const ACCEPT_POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    comparison: ComparisonArgs,
    /// Measure only agent traces: those of this folder, repeated to 500 files.
    #[arg(long, value_name = "DIR")]
    weka: Option<PathBuf>,
}

fn main() -> BenchResult {
    let Args { comparison: args, weka } = Args::parse();
    let tokenizer = args.tokenizer()?;
    if let Some(folder) = weka {
        return bench_agent_traces(&folder, &tokenizer);
    }
    bench_random_prompts(&args, &tokenizer)?;
    bench_large_dataset(&tokenizer)
}

/// Prints how long each client takes to generate random prompts, and how inferlab's time scales with their number.
fn bench_random_prompts(args: &ComparisonArgs, tokenizer: &str) -> BenchResult {
    let source = json!({"kind": "random", "input_tokens": PROMPT_TOKENS, "output_tokens": 1});
    let mut inferlab_times = Vec::new();
    let mut vllm_times = Vec::new();
    let mut small_freeze_times = Vec::new();
    let mut large_freeze_times = Vec::new();
    for _ in 0..args.rounds {
        inferlab_times.push(time_inferlab_startup(tokenizer, &source)?);
        if let Some(program) = &args.vllm_rs {
            vllm_times.push(time_vllm_rs_startup(program, tokenizer)?);
        }
        small_freeze_times.push(measure_freeze(tokenizer, &source, PROMPTS)?.wall_s);
        large_freeze_times.push(measure_freeze(tokenizer, &source, 10 * PROMPTS)?.wall_s);
    }

    let inferlab = median(inferlab_times);
    let mut comparison = String::new();
    if !vllm_times.is_empty() {
        let vllm = median(vllm_times);
        comparison = format!(", vllm-rs {vllm:.2} s, ratio {:.3}", inferlab / vllm);
    }
    println!(
        "{PROMPTS} prompts of {PROMPT_TOKENS} tokens, to the first request: inferlab {inferlab:.2} s{comparison}."
    );

    let small = median(small_freeze_times);
    let large = median(large_freeze_times);
    let ratio = large / small;
    println!("Freezing {PROMPTS} takes {small:.2} s, and ten times as many {large:.2} s: {ratio:.1} times as long.");
    Ok(())
}

/// Prints the time and memory that it takes to pick a few entries from a large file.
fn bench_large_dataset(tokenizer: &str) -> BenchResult {
    let file = tempfile::NamedTempFile::new()?;
    write_sharegpt_file(file.path())?;

    let source = json!({"kind": "dataset", "path": file.path(), "max_input_tokens": 2048});
    let usage = measure_freeze(tokenizer, &source, 1000)?;
    println!("1,000 entries from a ShareGPT-shaped file of 670 MB: {:.1} s and {:.0} MB.", usage.wall_s, usage.peak_mb);
    Ok(())
}

/// Prints the time and memory that it takes to start a run of many agent traces, and the size of their frozen file.
fn bench_agent_traces(originals: &Path, tokenizer: &str) -> BenchResult {
    let folder = tempfile::tempdir()?;
    let traces = folder.path().join("traces");
    repeat_traces(originals, &traces)?;
    let spec_for = |url: &str| {
        json!({
            "tokenizer": tokenizer,
            "prompt": "flat",
            "target": {"kind": "openai", "url": url},
            "source": {"kind": "replay", "path": traces},
            "load": {"concurrency": 16},
        })
    };
    let startup = measure_startup(|url, folder| {
        let mut command = Command::new(INFERLAB);
        command.arg("run").arg(write_spec(folder, &spec_for(url))?);
        Ok(command)
    })?;

    let frozen_path = folder.path().join("frozen.jsonl");
    let spec = write_spec(folder.path(), &spec_for("http://127.0.0.1"))?;
    let freezing = measure_command(Command::new(INFERLAB).arg("freeze").arg(spec).arg("-o").arg(&frozen_path))?;
    let frozen = fs::read_to_string(frozen_path)?;
    let mut tokens = 0;
    for line in frozen.lines() {
        tokens += serde_json::from_str::<Value>(line)?["input_length"].as_u64().unwrap_or(0);
    }

    println!(
        "{AGENT_TRACES} agent traces with {} million prompt tokens, to the first request: {:.1} s and {:.0} MB.",
        tokens / 1_000_000,
        startup.wall_s,
        startup.peak_mb
    );
    let frozen_mb = frozen.len() as f64 / 1e6;
    println!(
        "Freezing them takes {:.1} s and {:.0} MB, and writes {frozen_mb:.1} MB.",
        freezing.wall_s, freezing.peak_mb
    );
    Ok(())
}

/// Fills a new folder with copies of the JSON files among `originals`.
fn repeat_traces(originals: &Path, folder: &Path) -> BenchResult {
    let mut paths = Vec::new();
    for entry in fs::read_dir(originals)? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();
    fs::create_dir(folder)?;
    for (index, path) in paths.iter().cycle().take(AGENT_TRACES).enumerate() {
        fs::copy(path, folder.join(format!("{index:03}.json")))?;
    }
    Ok(())
}

fn build_spec(tokenizer: &str, url: &str, source: &Value, requests: usize) -> Value {
    json!({
        "tokenizer": tokenizer,
        "target": {"kind": "openai", "url": url},
        "source": source,
        "load": {"requests": requests},
    })
}

fn time_inferlab_startup(tokenizer: &str, source: &Value) -> BenchResult<f64> {
    seconds_to_first_request(|url, folder| {
        let spec = build_spec(tokenizer, url, source, PROMPTS);
        let mut command = Command::new(INFERLAB);
        command.arg("run").arg(write_spec(folder, &spec)?);
        Ok(command)
    })
}

fn time_vllm_rs_startup(program: &Path, tokenizer: &str) -> BenchResult<f64> {
    let lengths = TokenLengths { input: PROMPT_TOKENS, output: 1 };
    let load = ClosedLoad { lengths, concurrency: 1, requests: PROMPTS };
    seconds_to_first_request(|url, _folder| {
        let mut command = Command::new(program.canonicalize()?);
        command.args(load.vllm_rs_arguments(url, tokenizer));
        Ok(command)
    })
}

fn seconds_to_first_request(build_command: impl FnOnce(&str, &Path) -> BenchResult<Command>) -> BenchResult<f64> {
    Ok(measure_startup(build_command)?.wall_s)
}

/// Measures a client from its start to its first completion request, by which time it has generated all its prompts.
///
/// `build_command` gets the URL of a stub server and a working folder, and returns the client's command.
fn measure_startup(build_command: impl FnOnce(&str, &Path) -> BenchResult<Command>) -> BenchResult<ResourceUsage> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let folder = tempfile::tempdir()?;
    let mut command = build_command(&format!("http://{}", listener.local_addr()?), folder.path())?;
    command.current_dir(folder.path()).stdout(Stdio::null()).stderr(Stdio::null());

    let started = Instant::now();
    let mut child = command.spawn()?;
    while child.try_wait()?.is_none() {
        let Ok((mut stream, _)) = listener.accept() else {
            std::thread::sleep(ACCEPT_POLL_INTERVAL);
            continue;
        };
        let mut buffer = vec![0; 64 << 10];
        let length = stream.read(&mut buffer)?;
        let request = &buffer[..length];
        if request.starts_with(b"POST /v1/completions") {
            let wall_s = started.elapsed().as_secs_f64();
            let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
            let peak_mb = parse_status_mb(&status, "VmHWM:").unwrap_or(f64::NAN);
            child.kill()?;
            child.wait()?;
            return Ok(ResourceUsage { wall_s, peak_mb, ..ResourceUsage::default() });
        }

        // Any other request is the client probing the server.
        if request.starts_with(b"GET") {
            write_response(&mut stream, 200, r#"{"data":[{"id":"referee"}]}"#)?;
        } else {
            write_response(&mut stream, 404, "{}")?;
        }
    }
    Err(format!("{command:?} ended without a request").into())
}

fn write_response(stream: &mut impl Write, status: u16, body: &str) -> std::io::Result<()> {
    write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// Runs `inferlab freeze` for `requests` entries of `source`.
fn measure_freeze(tokenizer: &str, source: &Value, requests: usize) -> BenchResult<ResourceUsage> {
    let folder = tempfile::tempdir()?;
    let spec = write_spec(folder.path(), &build_spec(tokenizer, "http://127.0.0.1", source, requests))?;
    measure_command(Command::new(INFERLAB).arg("freeze").arg(spec).arg("-o").arg(folder.path().join("frozen.jsonl")))
}

/// Writes one JSON array with ShareGPT's fields, its total size, and about its 7 kB for each conversation.
fn write_sharegpt_file(path: &Path) -> BenchResult {
    let paragraphs: Vec<&str> =
        include_str!("../datasets/corpus.txt").lines().filter(|line| line.len() > 100).collect();
    let mut out = BufWriter::new(File::create(path)?);
    let mut bytes_written = 0;
    for index in 0.. {
        let separator = if index == 0 { '[' } else { ',' };
        let text = format!("{separator}\n{:#}", sharegpt_row(index, &paragraphs));
        out.write_all(text.as_bytes())?;
        bytes_written += text.len();
        if bytes_written >= SHAREGPT_FILE_BYTES {
            break;
        }
    }
    out.write_all(b"\n]")?;
    Ok(out.flush()?)
}

/// Builds a conversation of 1 to 14 exchanges, in which each turn is one of `paragraphs`.
fn sharegpt_row(index: usize, paragraphs: &[&str]) -> Value {
    let exchanges = 1 + index % 14;
    let mut turns = Vec::new();
    for turn in 0..2 * exchanges {
        let speaker = ["human", "gpt"][turn % 2];
        let paragraph = paragraphs[(index * 7 + turn) % paragraphs.len()];
        turns.push(json!({"from": speaker, "value": format!("{index}. {paragraph}")}));
    }
    json!({"id": index.to_string(), "conversations": turns})
}
