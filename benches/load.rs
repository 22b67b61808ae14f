//! Benchmarks how accurately the load generator measures, and compares it with `vllm-rs` if that is given.
//!
//! The server is `referee.c`, which records the true timings of every request. This needs Linux, two cores, `cc` and
//! `taskset`. docs/performance.md has the method.

mod common;

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use clap::Parser;
use common::{
    BenchResult, ClosedLoad, ComparisonArgs, INFERLAB, ResourceUsage, TokenLengths, measure_command, median, read_json,
    run_command, write_spec,
};
use serde::Deserialize;
use serde_json::{Value, json};

/// The referee and the client each have a core to themselves.
const REFEREE_CORE: &str = "0";
const CLIENT_CORE: &str = "1";
const REFEREE_STARTUP_TIME: Duration = Duration::from_millis(300);

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    comparison: ComparisonArgs,
    /// Run the tests of scale instead: 10,000 streams, and a million requests.
    #[arg(long)]
    scale: bool,
}

fn main() -> BenchResult {
    let args = Args::parse();
    let folder = tempfile::tempdir()?;
    let referee_program = folder.path().join("referee");
    let referee_source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/referee.c");
    run_command(Command::new("cc").args(["-O2", referee_source, "-o"]).arg(&referee_program))?;

    if args.scale {
        bench_many_streams(&referee_program)?;
        return bench_many_requests(&referee_program);
    }
    let tokenizer = args.comparison.tokenizer()?;
    bench_accuracy(&args.comparison, &referee_program, &tokenizer)?;
    bench_pacing(&referee_program, &tokenizer)
}

fn pinned_command(core: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program);
    command
}

/// When the referee sends the tokens of a reply.
struct TokenSchedule {
    first_token_ms: u32,
    gap_ms: u32,
}

/// What the referee recorded for one request. It sends the fields as an array, in this order.
#[derive(Deserialize)]
struct TrueTiming {
    arrival_ms: f64,
    ttft_ms: f64,
    latency_ms: f64,
    tokens: f64,
}

/// A running `referee.c`, which is killed when this is dropped.
struct Referee {
    child: Child,
    address: String,
}

impl Referee {
    fn start(program: &Path, schedule: TokenSchedule) -> BenchResult<Self> {
        // The listener only finds a free port, and is closed again at once.
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let arguments = [address.port().to_string(), schedule.first_token_ms.to_string(), schedule.gap_ms.to_string()];
        let child = pinned_command(REFEREE_CORE, program).args(arguments).spawn()?;
        std::thread::sleep(REFEREE_STARTUP_TIME);
        Ok(Self { child, address: address.to_string() })
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the timings of the requests that finished since the last call.
    fn take_timings(&self) -> BenchResult<Vec<TrueTiming>> {
        let mut stream = TcpStream::connect(&self.address)?;
        stream.write_all(b"GET /truth HTTP/1.1\r\n\r\n")?;

        let mut reader = BufReader::new(stream);
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).ok_or("no length")?.parse()?;
        Ok(serde_json::from_reader(reader.take(length))?)
    }
}

impl Drop for Referee {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The outcome of one `inferlab run`.
struct InferlabRun {
    /// The summary of the run's first case.
    case: Value,
    usage: ResourceUsage,
}

/// Runs inferlab against the referee with random prompts. `load` is the spec's section of that name.
fn run_inferlab(referee: &Referee, tokenizer: &str, lengths: TokenLengths, load: &Value) -> BenchResult<InferlabRun> {
    let folder = tempfile::tempdir()?;
    let out = folder.path().join("out");
    let spec = json!({
        "tokenizer": tokenizer,
        "target": {"kind": "openai", "url": referee.url()},
        "source": {"kind": "random", "input_tokens": lengths.input, "output_tokens": lengths.output},
        "load": load,
    });

    let mut command = pinned_command(CLIENT_CORE, INFERLAB);
    command.arg("run").arg(write_spec(folder.path(), &spec)?).arg("--out").arg(&out);
    let usage = measure_command(&mut command)?;

    let case = read_json(&out.join("summary.json"))?["cases"][0].take();
    for warning in case["warnings"].as_array().into_iter().flatten() {
        eprintln!("inferlab warned: {warning}");
    }
    Ok(InferlabRun { case, usage })
}

fn require_number(value: &Value) -> BenchResult<f64> {
    Ok(value.as_f64().ok_or("a figure is missing")?)
}

/// The times to first token that a client reported, in milliseconds.
struct ReportedTtft {
    mean: f64,
    p99: f64,
}

/// How far a client's figures were from the referee's, and what the client used.
struct ClientScore {
    mean_ttft_error_ms: f64,
    p99_ttft_error_ms: f64,
    cpu_us_per_token: f64,
    peak_mb: f64,
}

impl ClientScore {
    fn new(reported: &ReportedTtft, timings: &[TrueTiming], usage: &ResourceUsage) -> Self {
        let mut ttfts: Vec<f64> = timings.iter().map(|timing| timing.ttft_ms).collect();
        ttfts.sort_by(f64::total_cmp);
        let true_mean = ttfts.iter().sum::<f64>() / ttfts.len() as f64;
        let true_p99 = ttfts[(ttfts.len() * 99).div_ceil(100) - 1];
        let tokens: f64 = timings.iter().map(|timing| timing.tokens).sum();
        Self {
            mean_ttft_error_ms: (reported.mean - true_mean).abs(),
            p99_ttft_error_ms: (reported.p99 - true_p99).abs(),
            cpu_us_per_token: usage.cpu_s * 1e6 / tokens,
            peak_mb: usage.peak_mb,
        }
    }

    /// Returns the median of each figure over the rounds.
    fn median_of(rounds: &[Self]) -> Self {
        Self {
            mean_ttft_error_ms: median(rounds.iter().map(|score| score.mean_ttft_error_ms)),
            p99_ttft_error_ms: median(rounds.iter().map(|score| score.p99_ttft_error_ms)),
            cpu_us_per_token: median(rounds.iter().map(|score| score.cpu_us_per_token)),
            peak_mb: median(rounds.iter().map(|score| score.peak_mb)),
        }
    }

    fn ratio_to(&self, other: &Self) -> Self {
        Self {
            mean_ttft_error_ms: self.mean_ttft_error_ms / other.mean_ttft_error_ms,
            p99_ttft_error_ms: self.p99_ttft_error_ms / other.p99_ttft_error_ms,
            cpu_us_per_token: self.cpu_us_per_token / other.cpu_us_per_token,
            peak_mb: self.peak_mb / other.peak_mb,
        }
    }

    fn print_row(&self, streams: usize, client: &str) {
        println!(
            "| {streams} | {client} | {:.3} | {:.3} | {:.2} | {:.2} |",
            self.mean_ttft_error_ms, self.p99_ttft_error_ms, self.cpu_us_per_token, self.peak_mb
        );
    }
}

fn score_inferlab(referee: &Referee, tokenizer: &str, load: &ClosedLoad) -> BenchResult<ClientScore> {
    let load_section = json!({"concurrency": load.concurrency, "requests": load.requests});
    let run = run_inferlab(referee, tokenizer, load.lengths, &load_section)?;
    let ttft = &run.case["metrics"]["ttft_ms"];
    let reported = ReportedTtft { mean: require_number(&ttft["mean"])?, p99: require_number(&ttft["p99"])? };
    Ok(ClientScore::new(&reported, &referee.take_timings()?, &run.usage))
}

fn score_vllm_rs(program: &Path, referee: &Referee, tokenizer: &str, load: &ClosedLoad) -> BenchResult<ClientScore> {
    let folder = tempfile::tempdir()?;
    let mut command = pinned_command(CLIENT_CORE, program.canonicalize()?);
    command.args(load.vllm_rs_arguments(&referee.url(), tokenizer));
    command.args(["--save-result", "--result-filename", "result.json"]).current_dir(folder.path());
    let usage = measure_command(&mut command)?;

    let result = read_json(&folder.path().join("result.json"))?;
    let reported =
        ReportedTtft { mean: require_number(&result["mean_ttft_ms"])?, p99: require_number(&result["p99_ttft_ms"])? };
    Ok(ClientScore::new(&reported, &referee.take_timings()?, &usage))
}

/// Prints each client's error in the time to first token, and its CPU time and memory, at several concurrencies.
fn bench_accuracy(args: &ComparisonArgs, referee_program: &Path, tokenizer: &str) -> BenchResult {
    const REQUESTS_PER_STREAM: usize = 5;

    let referee = Referee::start(referee_program, TokenSchedule { first_token_ms: 50, gap_ms: 10 })?;
    println!("| Streams | Client | TTFT error, mean (ms) | p99 (ms) | CPU µs a token | Peak MB |");
    println!("|---|---|---|---|---|---|");
    for streams in [100, 500, 1000] {
        let lengths = TokenLengths { input: 128, output: 100 };
        let load = ClosedLoad { lengths, concurrency: streams, requests: REQUESTS_PER_STREAM * streams };
        let mut inferlab_scores = Vec::new();
        let mut vllm_scores = Vec::new();
        for _ in 0..args.rounds {
            inferlab_scores.push(score_inferlab(&referee, tokenizer, &load)?);
            if let Some(program) = &args.vllm_rs {
                vllm_scores.push(score_vllm_rs(program, &referee, tokenizer, &load)?);
            }
        }

        let inferlab = ClientScore::median_of(&inferlab_scores);
        inferlab.print_row(streams, "inferlab");
        if !vllm_scores.is_empty() {
            let vllm = ClientScore::median_of(&vllm_scores);
            vllm.print_row(streams, "vllm-rs");
            inferlab.ratio_to(&vllm).print_row(streams, "ratio");
        }
    }
    Ok(())
}

/// Prints how closely an open loop keeps to a high request rate.
fn bench_pacing(referee_program: &Path, tokenizer: &str) -> BenchResult {
    let referee = Referee::start(referee_program, TokenSchedule { first_token_ms: 5, gap_ms: 1 })?;
    let load = json!({"rate": 2000, "arrival": "constant", "duration": "10s"});
    let run = run_inferlab(&referee, tokenizer, TokenLengths { input: 16, output: 4 }, &load)?;

    let timings = referee.take_timings()?;
    let first_arrival_ms = timings.iter().map(|timing| timing.arrival_ms).fold(f64::MAX, f64::min);
    let last_arrival_ms = timings.iter().map(|timing| timing.arrival_ms).fold(f64::MIN, f64::max);
    let rate = (timings.len() - 1) as f64 * 1e3 / (last_arrival_ms - first_arrival_ms);
    let delay = require_number(&run.case["metrics"]["send_delay_ms"]["p99"])?;
    println!("\nAsked for 2,000 requests a second, the referee saw {rate:.1}. The p99 send delay was {delay:.2} ms.");
    Ok(())
}

/// Prints how many of 10,000 streams were really open at the same time.
fn bench_many_streams(referee_program: &Path) -> BenchResult {
    const FIRST_TOKEN_MS: u32 = 2000;

    let referee = Referee::start(referee_program, TokenSchedule { first_token_ms: FIRST_TOKEN_MS, gap_ms: 500 })?;
    let load = json!({"concurrency": 10_000, "requests": 30_000});
    let run = run_inferlab(&referee, "bytes", TokenLengths { input: 16, output: 8 }, &load)?;

    // The streams are counted in the middle of the run, when the median request gets its first token.
    let timings = referee.take_timings()?;
    let midpoint_ms = median(timings.iter().map(|timing| timing.arrival_ms)) + f64::from(FIRST_TOKEN_MS);
    let is_open =
        |timing: &&TrueTiming| (timing.arrival_ms..timing.arrival_ms + timing.latency_ms).contains(&midpoint_ms);
    let open_streams = timings.iter().filter(is_open).count();
    println!(
        "10,000 streams: the referee held {open_streams} at once; {} requests succeeded; peak memory {:.0} MB.",
        run.case["requests"]["ok"], run.usage.peak_mb
    );
    Ok(())
}

/// Prints the client's memory over a million requests, to show whether it grows.
fn bench_many_requests(referee_program: &Path) -> BenchResult {
    let referee = Referee::start(referee_program, TokenSchedule { first_token_ms: 1, gap_ms: 0 })?;
    let load = json!({"concurrency": 64, "requests": 1_000_000});
    let run = run_inferlab(&referee, "bytes", TokenLengths { input: 16, output: 2 }, &load)?;

    // The requests are sent at the end of the process's life, after the population is built.
    let duration_s = require_number(&run.case["duration_s"])?;
    let all_samples = &run.usage.memory_samples_mb;
    let sample_count = (duration_s / run.usage.wall_s * all_samples.len() as f64) as usize;
    let samples = &all_samples[all_samples.len().saturating_sub(sample_count)..];
    let [early, middle, late] = [1, 5, 9].map(|tenths| samples[samples.len() * tenths / 10]);
    println!(
        "1,000,000 requests: {} succeeded in {duration_s:.1} s; \
         memory after 10%, 50% and 90% of that time was {early:.0}, {middle:.0} and {late:.0} MB.",
        run.case["requests"]["ok"]
    );
    Ok(())
}
