//! Tests clients that leave before their reply has ended.

use std::time::Duration;

use serde_json::Value;

use crate::{
    mock_server::{Chunk, MockServer, Response, completion_response},
    support::{Sandbox, exit_code::SUCCESS, sandbox_targeting},
};

/// Starts a server that pauses after the first token of each reply.
fn pausing_server(pause: Duration) -> MockServer {
    MockServer::openai(move |request| {
        let mut response = completion_response(request);
        response.chunks.insert(1, Chunk::pause(pause));
        response
    })
}

fn entries_with_outcome(sandbox: &Sandbox, results: &str, outcome: &str) -> Vec<u64> {
    let records = sandbox.records(results);
    let matching = records.iter().filter(|record| record["outcome"] == outcome);
    let mut entries: Vec<u64> = matching.map(|record| record["entry"].as_u64().unwrap()).collect();
    entries.sort();
    entries
}

#[test]
fn the_seed_chooses_the_clients_that_leave_and_none_of_them_fails() {
    let server = pausing_server(Duration::from_millis(1500));
    let sandbox = sandbox_targeting(&server.url);
    let overrides = ["load={concurrency: 40, requests: 40, warmup: 0}", "request.cancel={ratio: 0.25, after: 20ms}"];
    sandbox.run_spec("a", &overrides).assert_exit_code(SUCCESS);
    let abandoned = entries_with_outcome(&sandbox, "a", "abandoned");
    assert!((4..=16).contains(&abandoned.len()), "{abandoned:?}");
    assert_eq!(entries_with_outcome(&sandbox, "a", "ok").len(), 40 - abandoned.len());
    for record in sandbox.records("a").iter().filter(|record| record["outcome"] == "abandoned") {
        assert_eq!(record["error"], Value::Null);
        assert!(record["done_ns"].as_u64().unwrap() >= record["sent_ns"].as_u64().unwrap() + 20_000_000);
    }

    sandbox.run(&["run", "a/spec.yaml", "--out", "b"]).assert_exit_code(SUCCESS);
    assert_eq!(entries_with_outcome(&sandbox, "b", "abandoned"), abandoned);
}

#[test]
fn a_reply_that_ends_before_its_client_leaves_keeps_its_own_outcome() {
    let cancel = ["request.cancel={ratio: 1, after: 1m}", "load.warmup=0"];
    let sandbox = sandbox_targeting(&MockServer::openai(completion_response).url);
    sandbox.run_spec("a", &cancel).assert_exit_code(SUCCESS);
    assert_eq!(entries_with_outcome(&sandbox, "a", "ok").len(), 4);

    let sandbox = sandbox_targeting(&MockServer::openai(|_| Response::text(500, "no")).url);
    sandbox.run_spec("a", &cancel);
    assert_eq!(entries_with_outcome(&sandbox, "a", "failed").len(), 4);
}
