//! Measures the client at its limits: a high request rate, many streams and many requests.

use serde_json::{Value, json};

use crate::{
    accuracy::{TtftError, p99},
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

/// Prints the error in the time to first token of 10,000 streams that start together, at two rates of tokens.
pub fn bench_many_streams(files: &RefereeFiles, rounds: u32) -> BenchResult {
    const STREAMS: usize = 10_000;
    println!("| Streams | Tokens a second | True p99 TTFT (ms) | Error, mean | p99 | p99 of the records | Peak MB |");
    println!("|---|---|---|---|---|---|---|");
    for gap_ms in [190, 100] {
        let referee = Referee::start(files, TokenSchedule { first_token_ms: 50, gap_ms })?;
        let load = json!({"concurrency": STREAMS, "requests": 3 * STREAMS});
        for _ in 0..rounds {
            let lengths = TokenLengths { input: 16, output: 25 };
            let run = run_inferlab(&referee, Endpoint::COMPLETIONS, "bytes", lengths, &load)?;
            let timings = referee.take_timings()?;
            if run.case["requests"]["ok"] != 3 * STREAMS {
                return Err("some requests failed".into());
            }
            let TtftError { mean_ms, p99_ms } = TtftError::of_summary(&run.case["metrics"]["ttft_ms"], &timings)?;
            // A summary's percentiles have three significant digits, and the records are exact.
            let true_p99 = p99(timings.iter().map(|timing| timing.ttft_ms));
            let recorded_ttfts = run.records()?.iter().map(recorded_ttft_ms).collect::<BenchResult<Vec<f64>>>()?;
            let recorded_error = (p99(recorded_ttfts) - true_p99).abs();
            let tokens: f64 = timings.iter().map(|timing| timing.tokens).sum();
            println!(
                "| {} | {:.0} | {true_p99:.1} | {mean_ms:.3} | {p99_ms:.3} | {recorded_error:.3} | {:.0} |",
                streams_at_midpoint(&timings),
                tokens / require_number(&run.case["duration_s"])?,
                run.usage.peak_mb
            );
        }
    }
    Ok(())
}

fn recorded_ttft_ms(record: &Value) -> BenchResult<f64> {
    Ok((require_number(&record["chunks_ns"][0])? - require_number(&record["sent_ns"])?) / 1e6)
}

/// Returns the number of streams that are open when the median request is half done.
fn streams_at_midpoint(timings: &[TrueTiming]) -> usize {
    let midpoint_ms = median(timings.iter().map(|timing| timing.arrival_ms + timing.latency_ms / 2.0));
    let is_open =
        |timing: &&TrueTiming| (timing.arrival_ms..timing.arrival_ms + timing.latency_ms).contains(&midpoint_ms);
    timings.iter().filter(is_open).count()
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
         memory after 10%, 50% and 90% of that time was {early:.0}, {middle:.0} and {late:.0} MB, and at its peak {:.0} MB.",
        run.case["requests"]["ok"], run.usage.peak_mb
    );
    Ok(())
}
