//! Gives the records of a results folder made-up times, so that what follows from them does not depend on the clock.

use serde_json::Value;

use crate::support::Sandbox;

const MILLISECOND_NS: u64 = 1_000_000;

/// The times of one request, which has three chunks that are 10 ms apart.
pub struct Timing {
    pub ttft_ms: u64,
    /// The time from when the request before it was sent.
    pub gap_ms: u64,
}

/// Rewrites the records of `out`, erases the client's own lag, and returns the summary that follows.
pub fn retime(sandbox: &Sandbox, out: &str, timing_of: impl Fn(&Value) -> Timing) -> Value {
    let mut records = sandbox.records(out);
    let mut due_ns = 0;
    for record in &mut records {
        let timing = timing_of(record);
        due_ns += timing.gap_ms * MILLISECOND_NS;
        let chunks_ns = [0, 10, 20].map(|after_ms| due_ns + (timing.ttft_ms + after_ms) * MILLISECOND_NS);
        record["due_ns"] = due_ns.into();
        record["sent_ns"] = due_ns.into();
        record["chunks_ns"] = chunks_ns.into();
        record["done_ns"] = chunks_ns[2].into();
        record["decode_window"] = Value::Null;
    }
    sandbox.write_records(out, &records);
    without_client_lag(sandbox, out)
}

/// Erases the client's own lag, and returns the summary that follows.
pub fn without_client_lag(sandbox: &Sandbox, out: &str) -> Value {
    edit_manifest(sandbox, out, |manifest| {
        for case in manifest["cases"].as_array_mut().unwrap() {
            case["client"] = Value::Null;
        }
    })
}

/// Changes the `run.json` of `out`, and returns the summary that follows.
pub fn edit_manifest(sandbox: &Sandbox, out: &str, edit: impl Fn(&mut Value)) -> Value {
    let name = format!("{out}/run.json");
    let mut manifest = sandbox.read_json(&name);
    edit(&mut manifest);
    sandbox.write(&name, manifest.to_string());
    sandbox.run(&["report", out, "--json"]).json()
}
