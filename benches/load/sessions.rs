//! Measures what long histories add to the send delay and to the error in the time to first token.

use serde_json::json;

use crate::{
    accuracy::TtftError,
    client::{Endpoint, require_number, run_with_source},
    common::{BenchResult, median},
    referee::{Referee, RefereeFiles, TokenSchedule},
};

const LIVE_SESSIONS: u32 = 1000;
const TURNS: u32 = 32;
const OUTPUT_TOKENS: u32 = 50;
/// With the replies, the last turn of a session then has over 32,000 tokens.
const LONG_TURN_TOKENS: u32 = 960;
const SHORT_TURN_TOKENS: u32 = 8;

struct SessionScore {
    /// The p99 over the turns after the first, which are built while the clock runs.
    send_delay_ms: f64,
    ttft_error: TtftError,
    longest_prompt: f64,
    peak_mb: f64,
}

/// Prints a row for short and for long histories on each API. The two loads differ only in the length of their turns.
pub fn bench_sessions(files: &RefereeFiles, tokenizer: &str, rounds: u32, only: &str) -> BenchResult {
    let referee = Referee::start(files, TokenSchedule { first_token_ms: 50, gap_ms: 10 })?;
    println!("| Route | Longest prompt | p99 send delay (ms) | TTFT error, mean (ms) | p99 (ms) | Peak MB |");
    println!("|---|---|---|---|---|---|");
    for route in ["chat/completions", "responses", "messages"].into_iter().filter(|route| route.contains(only)) {
        let endpoint = Endpoint { route, ..Endpoint::COMPLETIONS };
        for turn_tokens in [SHORT_TURN_TOKENS, LONG_TURN_TOKENS] {
            let scores: Vec<SessionScore> =
                (0..rounds).map(|_| score(&referee, endpoint, tokenizer, turn_tokens)).collect::<BenchResult<_>>()?;
            let median_of = |figure: fn(&SessionScore) -> f64| median(scores.iter().map(figure));
            println!(
                "| {route} | {:.0} | {:.3} | {:.3} | {:.3} | {:.0} |",
                median_of(|score| score.longest_prompt),
                median_of(|score| score.send_delay_ms),
                median_of(|score| score.ttft_error.mean_ms),
                median_of(|score| score.ttft_error.p99_ms),
                median_of(|score| score.peak_mb),
            );
        }
    }
    Ok(())
}

fn score(referee: &Referee, endpoint: Endpoint, tokenizer: &str, turn_tokens: u32) -> BenchResult<SessionScore> {
    let source = json!({
        "kind": "random",
        "turns": TURNS,
        "think_time": {"min": "500ms", "max": "2500ms"},
        "input_tokens": turn_tokens,
        "output_tokens": OUTPUT_TOKENS,
    });
    let load = json!({"concurrency": LIVE_SESSIONS, "sessions": LIVE_SESSIONS});
    let run = run_with_source(referee, endpoint, tokenizer, &source, &load)?;

    // All sessions start at once, so the delays of the first turns only show how long 1,000 writes take.
    let mut delays_ms = Vec::new();
    for record in run.records()?.iter().filter(|record| record["turn"] != 1) {
        delays_ms.push((require_number(&record["sent_ns"])? - require_number(&record["due_ns"])?) / 1e6);
    }
    delays_ms.sort_by(f64::total_cmp);
    let metrics = &run.case["metrics"];
    Ok(SessionScore {
        send_delay_ms: delays_ms[(delays_ms.len() * 99).div_ceil(100) - 1],
        ttft_error: TtftError::of_summary(&metrics["ttft_ms"], &referee.take_timings()?)?,
        longest_prompt: require_number(&metrics["input_tokens"]["max"])?,
        peak_mb: run.usage.peak_mb,
    })
}
