//! Measures the client at its limits: a high request rate, many streams and many requests.

use serde_json::json;

use crate::{
    client::{Endpoint, require_number, run_inferlab},
    common::{BenchResult, TokenLengths, median},
    referee::{Referee, RefereeFiles, TokenSchedule, TrueTiming},
};

/// Prints how closely an open loop keeps to a high request rate.
pub fn bench_pacing(files: &RefereeFiles, tokenizer: &str) -> BenchResult {
    let referee = Referee::start(files, TokenSchedule { first_token_ms: 5, gap_ms: 1 })?;
    let load = json!({"rate": 2000, "arrival": "constant", "duration": "10s"});
    let run = run_inferlab(&referee, Endpoint::COMPLETIONS, tokenizer, TokenLengths { input: 16, output: 4 }, &load)?;

    let timings = referee.take_timings()?;
    let first_arrival_ms = timings.iter().map(|timing| timing.arrival_ms).fold(f64::MAX, f64::min);
    let last_arrival_ms = timings.iter().map(|timing| timing.arrival_ms).fold(f64::MIN, f64::max);
    let rate = (timings.len() - 1) as f64 * 1e3 / (last_arrival_ms - first_arrival_ms);
    let delay = require_number(&run.case["metrics"]["send_delay_ms"]["p99"])?;
    println!("\nAsked for 2,000 requests a second, the referee saw {rate:.1}. The p99 send delay was {delay:.2} ms.");
    Ok(())
}

/// Prints how many of 10,000 streams were really open at the same time.
pub fn bench_many_streams(files: &RefereeFiles) -> BenchResult {
    const FIRST_TOKEN_MS: u32 = 2000;

    let referee = Referee::start(files, TokenSchedule { first_token_ms: FIRST_TOKEN_MS, gap_ms: 500 })?;
    let load = json!({"concurrency": 10_000, "requests": 30_000});
    let run = run_inferlab(&referee, Endpoint::COMPLETIONS, "bytes", TokenLengths { input: 16, output: 8 }, &load)?;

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
pub fn bench_many_requests(files: &RefereeFiles) -> BenchResult {
    let referee = Referee::start(files, TokenSchedule { first_token_ms: 1, gap_ms: 0 })?;
    let load = json!({"concurrency": 64, "requests": 1_000_000});
    let run = run_inferlab(&referee, Endpoint::COMPLETIONS, "bytes", TokenLengths { input: 16, output: 2 }, &load)?;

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
