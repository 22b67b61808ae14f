//! Measures the time from the launch of `inferlab run --url` to its first request, against a real `llama-server`.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    common::{BenchResult, INFERLAB, median, read_json, run_command},
    referee::free_address,
};

/// Prints the median and the longest time over the rounds, with no spec and no tokenizer.
pub fn bench_launch(llama_server: &Path, gguf: &Path, rounds: u32) -> BenchResult {
    let address = free_address()?;
    let mut command = Command::new(llama_server);
    command.arg("--model").arg(gguf).args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
    let mut server = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;

    let url = format!("http://{address}");
    let times_s: BenchResult<Vec<f64>> = (0..=rounds).map(|_| seconds_to_first_request(&url)).collect();
    server.kill()?;
    server.wait()?;

    // The first run has waited for the server to load its model.
    let times_s = &times_s?[1..];
    let longest = times_s.iter().copied().fold(0.0, f64::max);
    println!("Launch to first request: median {:.3} s, longest {longest:.3} s.", median(times_s.iter().copied()));
    Ok(())
}

/// Runs a benchmark without a spec, with a new cache folder, and returns how long it took to send its first request.
fn seconds_to_first_request(url: &str) -> BenchResult<f64> {
    let folder = tempfile::tempdir()?;
    let out = folder.path().join("out");
    let mut command = Command::new(INFERLAB);
    command.env("XDG_CACHE_HOME", folder.path());
    // The population is as large as the default's, and the run ends right after its first requests.
    command.args(["run", "--url", url, "--concurrency", "1", "--requests", "90", "--duration", "1ms"]);
    command.args(["--output-tokens", "1", "--set", "target.wait_ready=1m", "--out"]).arg(&out);
    let launched_at = Timestamp::now();
    run_command(&mut command)?;

    let summary = read_json(&out.join("summary.json"))?;
    let clock_start: Timestamp = summary["environment"]["started_at"].as_str().ok_or("no start time")?.parse()?;
    let records = fs::read_to_string(out.join("records.jsonl"))?;
    let first_record: Value = serde_json::from_str(records.lines().next().ok_or("no record")?)?;
    let sent_after = SignedDuration::from_nanos(first_record["sent_ns"].as_i64().ok_or("no request was sent")?);
    Ok((clock_start + sent_after).duration_since(launched_at).as_secs_f64())
}
