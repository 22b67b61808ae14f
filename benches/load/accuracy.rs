//! Measures each client's error in the time to first token, and its CPU time and memory.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    client::{Endpoint, require_number, run_inferlab},
    common::{
        BenchResult, ClosedLoad, ComparisonArgs, ResourceUsage, TokenLengths, measure_command, median, read_json,
    },
    referee::{Referee, RefereeFiles, TokenSchedule, Transport, TrueTiming},
};

const REQUESTS_PER_STREAM: usize = 5;
const MOST_STREAMS: usize = 1000;
const SCRAPING_LABEL: &str = "completions, scraping";

/// Prints a table of the completions route at several concurrencies, and of each other API and TLS at the highest.
/// The last rows show what reading the server's metrics costs.
pub fn bench_accuracy(args: &ComparisonArgs, files: &RefereeFiles, tokenizer: &str, label_filter: &str) -> BenchResult {
    let referee = Referee::start(files, TokenSchedule { first_token_ms: 50, gap_ms: 10 })?;
    let bench = AccuracyBench { args, referee, tokenizer, label_filter };
    println!("| Route | Streams | Client | TTFT error, mean (ms) | p99 (ms) | CPU µs a token | Peak MB |");
    println!("|---|---|---|---|---|---|---|");
    for streams in [100, 500, MOST_STREAMS] {
        bench.print_rows(Endpoint::COMPLETIONS, streams)?;
    }
    for route in ["chat/completions", "responses", "messages"] {
        bench.print_rows(Endpoint { route, ..Endpoint::COMPLETIONS }, MOST_STREAMS)?;
    }
    for route in ["completions", "chat/completions", "responses", "messages"] {
        bench.print_rows(Endpoint { route, transport: Transport::Tls, ..Endpoint::COMPLETIONS }, MOST_STREAMS)?;
    }
    bench.print_scraping_rows()
}

fn load_of(streams: usize) -> ClosedLoad {
    let lengths = TokenLengths { input: 128, output: 100 };
    ClosedLoad { lengths, concurrency: streams, requests: REQUESTS_PER_STREAM * streams }
}

struct AccuracyBench<'a> {
    args: &'a ComparisonArgs,
    referee: Referee,
    tokenizer: &'a str,
    /// Only the routes whose label has this text are measured.
    label_filter: &'a str,
}

impl AccuracyBench<'_> {
    fn print_rows(&self, endpoint: Endpoint, streams: usize) -> BenchResult {
        if !endpoint.label().contains(self.label_filter) {
            return Ok(());
        }
        let load = load_of(streams);
        let peer = self.args.vllm_rs.as_ref().filter(|_| endpoint.route == Endpoint::COMPLETIONS.route);
        let mut inferlab_scores = Vec::new();
        let mut vllm_scores = Vec::new();
        for _ in 0..self.args.rounds {
            inferlab_scores.push(self.score_inferlab(endpoint, &load)?);
            if let Some(program) = peer {
                vllm_scores.push(self.score_vllm_rs(program, endpoint.transport, &load)?);
            }
        }

        let inferlab = ClientScore::median_of(&inferlab_scores);
        inferlab.print_row(&endpoint.label(), streams, "inferlab");
        if !vllm_scores.is_empty() {
            let vllm = ClientScore::median_of(&vllm_scores);
            vllm.print_row(&endpoint.label(), streams, "vllm-rs");
            inferlab.ratio_to(&vllm).print_row(&endpoint.label(), streams, "ratio");
        }
        Ok(())
    }

    /// Alternates runs that read the referee's metrics with runs that do not.
    fn print_scraping_rows(&self) -> BenchResult {
        if !SCRAPING_LABEL.contains(self.label_filter) {
            return Ok(());
        }
        let load = load_of(MOST_STREAMS);
        let mut scores_on = Vec::new();
        let mut scores_off = Vec::new();
        for _ in 0..self.args.rounds {
            scores_on.push(self.score_inferlab(Endpoint::COMPLETIONS, &load)?);
            scores_off.push(self.score_inferlab(Endpoint { reads_metrics: false, ..Endpoint::COMPLETIONS }, &load)?);
        }
        let on = ClientScore::median_of(&scores_on);
        let off = ClientScore::median_of(&scores_off);
        on.print_row(SCRAPING_LABEL, MOST_STREAMS, "`metrics: true`");
        off.print_row(SCRAPING_LABEL, MOST_STREAMS, "`metrics: false`");
        on.ratio_to(&off).print_row(SCRAPING_LABEL, MOST_STREAMS, "ratio");
        Ok(())
    }

    fn score_inferlab(&self, endpoint: Endpoint, load: &ClosedLoad) -> BenchResult<ClientScore> {
        let load_section = json!({"concurrency": load.concurrency, "requests": load.requests});
        let run = run_inferlab(&self.referee, endpoint, self.tokenizer, load.lengths, &load_section)?;
        if run.case["server"]["running"].is_object() != endpoint.reads_metrics {
            return Err("the referee's metrics were not read as the spec asked".into());
        }
        let reported = ReportedTtft::from_summary(&run.case["metrics"]["ttft_ms"])?;
        Ok(ClientScore::new(&reported, &self.referee.take_timings()?, &run.usage))
    }

    fn score_vllm_rs(&self, program: &Path, transport: Transport, load: &ClosedLoad) -> BenchResult<ClientScore> {
        let folder = tempfile::tempdir()?;
        let mut command = self.referee.client_command(program.canonicalize()?);
        command.args(load.vllm_rs_arguments(&self.referee.url(transport), self.tokenizer));
        command.args(["--save-result", "--result-filename", "result.json"]).current_dir(folder.path());
        let usage = measure_command(&mut command)?;

        let result = read_json(&folder.path().join("result.json"))?;
        let reported = ReportedTtft {
            mean: require_number(&result["mean_ttft_ms"])?,
            p99: require_number(&result["p99_ttft_ms"])?,
        };
        Ok(ClientScore::new(&reported, &self.referee.take_timings()?, &usage))
    }
}

/// The times to first token that a client reported, in milliseconds.
struct ReportedTtft {
    mean: f64,
    p99: f64,
}

impl ReportedTtft {
    fn from_summary(ttft: &Value) -> BenchResult<Self> {
        Ok(Self { mean: require_number(&ttft["mean"])?, p99: require_number(&ttft["p99"])? })
    }
}

/// How far a client's times to first token were from the referee's.
pub struct TtftError {
    pub mean_ms: f64,
    pub p99_ms: f64,
}

impl TtftError {
    /// `ttft` is the `ttft_ms` of a case in inferlab's summary.
    pub fn of_summary(ttft: &Value, timings: &[TrueTiming]) -> BenchResult<Self> {
        Ok(Self::new(&ReportedTtft::from_summary(ttft)?, timings))
    }

    fn new(reported: &ReportedTtft, timings: &[TrueTiming]) -> Self {
        let ttfts = || timings.iter().map(|timing| timing.ttft_ms);
        let true_mean = ttfts().sum::<f64>() / timings.len() as f64;
        let true_p99 = p99(ttfts());
        Self { mean_ms: (reported.mean - true_mean).abs(), p99_ms: (reported.p99 - true_p99).abs() }
    }
}

/// Returns the 99th percentile, by nearest rank.
pub fn p99(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() * 99).div_ceil(100) - 1]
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
        let error = TtftError::new(reported, timings);
        let tokens: f64 = timings.iter().map(|timing| timing.tokens).sum();
        Self {
            mean_ttft_error_ms: error.mean_ms,
            p99_ttft_error_ms: error.p99_ms,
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

    fn print_row(&self, label: &str, streams: usize, client: &str) {
        println!(
            "| {label} | {streams} | {client} | {:.3} | {:.3} | {:.2} | {:.2} |",
            self.mean_ttft_error_ms, self.p99_ttft_error_ms, self.cpu_us_per_token, self.peak_mb
        );
    }
}
