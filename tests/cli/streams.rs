//! Tests unusual and broken response streams, on real connections.

use std::{fs, time::Duration};

use serde_json::{Value, json};

use crate::{
    mock_server::{Chunk, Ending, MockServer, Response, completion_response},
    support::{
        exit_code::{FAILED, SUCCESS},
        repository_path, sandbox_targeting,
    },
};

/// Builds the response that a script of `tests/fixtures/streams.json` describes.
fn scripted_response(script: &Value) -> Response {
    let status = script["status"].as_u64().unwrap_or(200) as u16;
    let content_type = script["content_type"].as_str().unwrap_or("text/event-stream");
    let max_chunk_bytes = script["piece"].as_u64().map_or(usize::MAX, |bytes| bytes as usize);

    let mut chunks = Vec::new();
    let mut previous_ms = 0;
    for write in script["writes"].as_array().unwrap() {
        let time_ms = write[0].as_u64().unwrap();
        let text = write[1].as_str().unwrap();
        for bytes in text.as_bytes().chunks(max_chunk_bytes) {
            chunks.push(Chunk { delay: Duration::from_millis(time_ms - previous_ms), bytes: bytes.to_vec() });
            previous_ms = time_ms;
        }
    }
    if script["end"] == "hang" {
        chunks.push(Chunk::pause(Duration::from_secs(60)));
    }
    let ending = if script["end"] == "cut" { Ending::CutOff } else { Ending::KeepAlive };
    Response { chunks, ending, ..Response::with_body(status, content_type, "") }
}

/// Sends one request to a server that follows `script`, and checks the results against the script's `expect`.
fn check_script(script: &Value) {
    let name = &script["name"];
    let expected = &script["expect"];
    let should_succeed = expected["outcome"] == "ok";
    let servers_script = script.clone();
    let server = MockServer::openai(move |_| scripted_response(&servers_script));
    let sandbox = sandbox_targeting(&server.url);

    let mut overrides = vec!["load.requests=1"];
    overrides.push(match script["route"].as_str().unwrap() {
        "chat" => "prompt=server_chat",
        "tgi" => "target.kind=tgi",
        _ => "prompt=flat",
    });
    if script["end"] == "hang" {
        overrides.push("timeouts.first_token=300ms");
    }
    sandbox.run_spec("out", &overrides).assert_exit_code(if should_succeed { SUCCESS } else { FAILED });

    let record = &sandbox.records("out")[0];
    assert_eq!(record["outcome"], expected["outcome"], "{name}");
    assert_eq!(server.posts().len(), 1, "{name}");
    if !should_succeed {
        return;
    }

    // Without `usage` from the server, the `bytes` tokenizer counts the text of the reply.
    let has_usage = script["writes"].to_string().contains("_tokens");
    let output_tokens = if has_usage { expected["output_tokens"].clone() } else { json!(" one two three four".len()) };
    assert_eq!(record["output_tokens"], output_tokens, "{name}");

    // A busy machine can only delay a scripted write, so the expected time is checked as a lower bound.
    let metrics = &sandbox.summary("out")["cases"][0]["metrics"];
    assert!(metrics["ttft_ms"]["mean"].as_f64() >= expected["ttft_ms"].as_f64(), "{name}");
    assert_eq!(metrics["tpot_ms"].is_null(), expected["tpot_ms"].is_null(), "{name}");
    let chunk_count = if expected["tpot_ms"].is_null() { 1 } else { 4 };
    assert_eq!(record["chunks_ns"].as_array().unwrap().len(), chunk_count, "{name}");
}

#[test]
fn every_scripted_stream_has_its_expected_outcome() {
    let fixture = fs::read(repository_path("tests/fixtures/streams.json")).unwrap();
    let scripts: Vec<Value> = serde_json::from_slice(&fixture).unwrap();
    for script in &scripts {
        check_script(script);
    }
}

#[test]
fn a_connection_closed_while_idle_is_no_failure_and_no_request_arrives_twice() {
    for close_delay in [Duration::ZERO, Duration::from_millis(20)] {
        let server = MockServer::openai(move |request| Response {
            ending: Ending::CloseAfter(close_delay),
            ..completion_response(request)
        });
        let sandbox = sandbox_targeting(&server.url);
        sandbox.run_spec("out", &["load={concurrency: 2, requests: 30}"]).assert_exit_code(SUCCESS);
        assert_eq!(server.posts().len(), 30);
        if !close_delay.is_zero() {
            assert!(sandbox.summary("out")["cases"][0]["reconnects"].as_u64().unwrap() > 0);
        }
    }
}

#[test]
fn a_request_that_the_server_read_and_dropped_fails_and_is_not_sent_again() {
    let server = MockServer::openai_indexed(|index, request| match index {
        2 => Response { ending: Ending::NoAnswer, ..Response::default() },
        _ => completion_response(request),
    });
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &[]).assert_exit_code(FAILED);
    assert_eq!(server.posts().len(), 4);
    assert_eq!(sandbox.summary("out")["cases"][0]["requests"]["failed"], 1);
}

#[test]
fn an_error_status_is_reported_even_if_its_body_is_cut_off_or_hangs() {
    for (pause, ending) in [(Duration::ZERO, Ending::CutOff), (Duration::from_secs(600), Ending::KeepAlive)] {
        let server = MockServer::openai(move |_| {
            let mut response = Response { ending, ..Response::text(503, "overloaded") };
            response.chunks.push(Chunk::pause(pause));
            response
        });
        sandbox_targeting(&server.url)
            .run_spec("out", &["load.requests=1"])
            .assert_exit_code(FAILED)
            .assert_stdout_contains("1 failed (http_status): HTTP 503 Service Unavailable: overloaded");
    }
}

#[test]
fn an_unstreamed_reply_is_timed_by_its_content_and_not_by_its_end() {
    let server = MockServer::openai(|request| {
        let mut response = completion_response(request);
        response.chunks.push(Chunk::pause(Duration::from_secs(1)));
        response
    });
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &["load.requests=1", "request.stream=false"]).assert_exit_code(SUCCESS);
    let record = &sandbox.records("out")[0];
    assert!(record["chunks_ns"][0].as_u64() < record["done_ns"].as_u64(), "{record}");
}

#[test]
fn keep_alive_comments_do_not_reset_the_stall_timeout() {
    let server = MockServer::openai(|request| {
        let ping = Chunk { delay: Duration::from_millis(20), bytes: b": ping\n\n".to_vec() };
        let mut response = completion_response(request);
        // A minute of pings follows the first token.
        response.chunks.splice(1..1, vec![ping; 3000]);
        response
    });
    sandbox_targeting(&server.url)
        .run_spec("out", &["load.requests=1", "timeouts.stall=200ms"])
        .assert_exit_code(FAILED)
        .assert_stdout_contains("1 failed (timeout): `timeouts.stall` of 200ms passed");
}
