//! How exactly the client measures, against a server that keeps its own account, beside `vllm-rs` if it is given.
//!
//! It needs Linux, two cores, `cc` and `taskset`. docs/performance.md has the method.

mod common;

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Child, Command},
    time::Duration,
};

use clap::Parser;
use common::{Beside, Cost, Fallible, INFERLAB, cost, median, output};
use serde_json::{Value, json};

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    beside: Beside,
    /// Run the tests of scale instead: 10,000 streams, and a million requests.
    #[arg(long)]
    scale: bool,
}

/// referee.c on core 0.
struct Referee {
    child: Child,
    address: String,
}

impl Referee {
    fn start(program: &Path, first_token_ms: u32, gap_ms: u32) -> Fallible<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let numbers = [address.port().into(), first_token_ms, gap_ms].map(|number: u32| number.to_string());
        let referee = Self {
            child: Command::new("taskset").args(["-c", "0"]).arg(program).args(numbers).spawn()?,
            address: address.to_string(),
        };
        std::thread::sleep(Duration::from_millis(300));
        Ok(referee)
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// `[arrival_ms, ttft_ms, latency_ms, tokens]` for each request since the last call.
    fn truth(&self) -> Fallible<Vec<[f64; 4]>> {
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
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn on_core_1(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", "1"]).arg(program);
    command
}

/// The first case of a run, and what the run cost.
fn inferlab(referee: &Referee, tokenizer: &str, [input, output]: [u32; 2], load: &Value) -> Fallible<(Value, Cost)> {
    let folder = tempfile::tempdir()?;
    let source = json!({"kind": "random", "input_tokens": input, "output_tokens": output});
    let spec = json!({"tokenizer": tokenizer, "target": {"kind": "openai", "url": referee.url()}, "source": source, "load": load});
    let cost = cost(
        on_core_1(INFERLAB)
            .arg("run")
            .arg(common::spec(folder.path(), &spec)?)
            .arg("--out")
            .arg(folder.path().join("out")),
    )?;
    let mut summary: Value = serde_json::from_slice(&fs::read(folder.path().join("out/summary.json"))?)?;
    let case = summary["cases"][0].take();
    case["warnings"].as_array().into_iter().flatten().for_each(|warning| eprintln!("inferlab warned: {warning}"));
    Ok((case, cost))
}

fn number(value: &Value) -> Fallible<f64> {
    Ok(value.as_f64().ok_or("a figure is missing")?)
}

/// The size of the mean and p99 TTFT errors in ms, CPU µs a token, and peak MB.
fn score(referee: &Referee, [mean, p99]: [&Value; 2], cost: &Cost) -> Fallible<[f64; 4]> {
    let truth = referee.truth()?;
    let mut times: Vec<f64> = truth.iter().map(|row| row[1]).collect();
    times.sort_by(f64::total_cmp);
    let (true_mean, true_p99) =
        (times.iter().sum::<f64>() / times.len() as f64, times[(times.len() * 99).div_ceil(100) - 1]);
    let tokens: f64 = truth.iter().map(|row| row[3]).sum();
    Ok([(number(mean)? - true_mean).abs(), (number(p99)? - true_p99).abs(), cost.cpu_s * 1e6 / tokens, cost.peak_mb])
}

fn exactness(args: &Beside, program: &Path, tokenizer: &str) -> Fallible {
    let referee = Referee::start(program, 50, 10)?;
    println!(
        "| Streams | Client | TTFT error, mean (ms) | p99 (ms) | CPU µs a token | Peak MB |\n|---|---|---|---|---|---|"
    );
    for streams in [100, 500, 1000] {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..args.rounds {
            let (case, spent) =
                inferlab(&referee, tokenizer, [128, 100], &json!({"concurrency": streams, "requests": 5 * streams}))?;
            ours.push(score(
                &referee,
                [&case["metrics"]["ttft_ms"]["mean"], &case["metrics"]["ttft_ms"]["p99"]],
                &spent,
            )?);
            if let Some(peer) = &args.vllm_rs {
                let folder = tempfile::tempdir()?;
                let mut command = on_core_1(peer.canonicalize()?);
                command.args(common::vllm_rs_arguments(&referee.url(), tokenizer, [128, 100, streams, 5 * streams]));
                let spent = cost(
                    command.args(["--save-result", "--result-filename", "result.json"]).current_dir(folder.path()),
                )?;
                let result: Value = serde_json::from_slice(&fs::read(folder.path().join("result.json"))?)?;
                theirs.push(score(&referee, [&result["mean_ttft_ms"], &result["p99_ttft_ms"]], &spent)?);
            }
        }
        let medians = |rounds: &[[f64; 4]]| [0, 1, 2, 3].map(|figure| median(rounds.iter().map(|round| round[figure])));
        let row = |client: &str, [mean, p99, cpu, memory]: [f64; 4]| {
            println!("| {streams} | {client} | {mean:.3} | {p99:.3} | {cpu:.2} | {memory:.2} |")
        };
        row("inferlab", medians(&ours));
        if !theirs.is_empty() {
            row("vllm-rs", medians(&theirs));
            row("ratio", [0, 1, 2, 3].map(|figure| medians(&ours)[figure] / medians(&theirs)[figure]));
        }
    }
    Ok(())
}

fn pacing(program: &Path, tokenizer: &str) -> Fallible {
    let referee = Referee::start(program, 5, 1)?;
    let (case, _) =
        inferlab(&referee, tokenizer, [16, 4], &json!({"rate": 2000, "arrival": "constant", "duration": "10s"}))?;
    let arrivals: Vec<f64> = referee.truth()?.iter().map(|row| row[0]).collect();
    let span = arrivals.iter().copied().fold(f64::MIN, f64::max) - arrivals.iter().copied().fold(f64::MAX, f64::min);
    let (rate, delay) = ((arrivals.len() - 1) as f64 * 1e3 / span, number(&case["metrics"]["send_delay_ms"]["p99"])?);
    println!("\nAsked for 2,000 requests a second, the referee saw {rate:.1}. The p99 send delay was {delay:.2} ms.");
    Ok(())
}

fn scale(program: &Path) -> Fallible {
    let referee = Referee::start(program, 2000, 500)?;
    let (case, spent) = inferlab(&referee, "bytes", [16, 8], &json!({"concurrency": 10_000, "requests": 30_000}))?;
    let truth = referee.truth()?;
    let moment = median(truth.iter().map(|row| row[0])) + 2000.0;
    let held = truth.iter().filter(|row| (row[0]..row[0] + row[2]).contains(&moment)).count();
    println!(
        "10,000 streams: the referee held {held} at once; {} requests succeeded; peak memory {:.0} MB.",
        case["requests"]["ok"], spent.peak_mb
    );

    let referee = Referee::start(program, 1, 0)?;
    let (case, spent) = inferlab(&referee, "bytes", [16, 2], &json!({"concurrency": 64, "requests": 1_000_000}))?;
    // The measured requests are the end of the run.
    let samples = (number(&case["duration_s"])? / spent.wall_s * spent.memory_mb.len() as f64) as usize;
    let during = &spent.memory_mb[spent.memory_mb.len().saturating_sub(samples)..];
    let [early, middle, late] = [1, 5, 9].map(|tenth| during[during.len() * tenth / 10]);
    println!(
        "1,000,000 requests: {} succeeded in {:.1} s; memory after 10%, 50% and 90% of that time was {early:.0}, {middle:.0} and {late:.0} MB.",
        case["requests"]["ok"],
        number(&case["duration_s"])?
    );
    Ok(())
}

fn main() -> Fallible {
    let (args, folder) = (Args::parse(), tempfile::tempdir()?);
    let program = folder.path().join("referee");
    output(
        Command::new("cc").args(["-O2", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/referee.c"), "-o"]).arg(&program),
    )?;
    if args.scale {
        return scale(&program);
    }
    let tokenizer = args.beside.tokenizer()?;
    exactness(&args.beside, &program, &tokenizer)?;
    pacing(&program, &tokenizer)
}
