//! Odd and broken servers, on real connections.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    remote::against,
    server::{Ending, Response, Server, complete},
    support::repository,
};

fn scripted(case: &Value) -> Response {
    let (mut chunks, mut last) = (Vec::new(), 0);
    for write in case["writes"].as_array().unwrap() {
        let (at, bytes) = (write[0].as_u64().unwrap(), write[1].as_str().unwrap().as_bytes());
        for piece in bytes.chunks(case["piece"].as_u64().unwrap_or(1 << 20) as usize) {
            chunks.push((Duration::from_millis(at - std::mem::replace(&mut last, at)), piece.to_vec()));
        }
    }
    chunks.extend((case["end"] == "hang").then(|| (Duration::from_secs(60), Vec::new())));
    let head = Response::whole(
        case["status"].as_u64().unwrap_or(200) as u16,
        case["content_type"].as_str().unwrap_or("text/event-stream"),
        "",
    );
    Response { chunks, ending: if case["end"] == "cut" { Ending::Cut } else { Ending::KeepAlive }, ..head }
}

/// A busy machine can only delay a scripted write, so times are held to their lower bounds.
#[test]
fn every_scripted_stream_reaches_its_conclusion() {
    let cases: Vec<Value> =
        serde_json::from_slice(&fs::read(repository("tests/fixtures/streams.json")).unwrap()).unwrap();
    for case in cases {
        let (script, expect) = (case.clone(), &case["expect"]);
        let server = Server::openai(move |_| scripted(&script));
        let sandbox = against(&server.url);
        let route = match case["route"].as_str().unwrap() {
            "chat" => "prompt=server_chat",
            "tgi" => "target.kind=tgi",
            _ => "prompt=flat",
        };
        let patience = if case["end"] == "hang" { "timeouts.first_token=300ms" } else { "seed=0" };
        sandbox.run_spec("out", &[route, patience, "load.requests=1"]).exits((expect["outcome"] != "ok").into());
        let (record, metrics) =
            (&sandbox.lines("out/records.jsonl")[0], &sandbox.json("out/summary.json")["cases"][0]["metrics"]);
        assert_eq!((&record["outcome"], server.posts().len()), (&expect["outcome"], 1), "{}", case["name"]);
        if expect["outcome"] == "ok" {
            // Without usage, the `bytes` tokenizer counts " one two three four".
            assert_eq!(
                record["output_tokens"],
                if !case["writes"].to_string().contains("_tokens") {
                    json!(19)
                } else {
                    expect["output_tokens"].clone()
                },
                "{}",
                case["name"]
            );
            assert!(metrics["ttft_ms"]["mean"].as_f64() >= expect["ttft_ms"].as_f64(), "{}", case["name"]);
            assert_eq!(metrics["tpot_ms"].is_null(), expect["tpot_ms"].is_null(), "{}", case["name"]);
            assert_eq!(
                record["chunks_ns"].as_array().unwrap().len(),
                if expect["tpot_ms"].is_null() { 1 } else { 4 },
                "{}",
                case["name"]
            );
        }
    }
}

#[test]
fn a_connection_closed_while_idle_is_no_failure_and_no_request_arrives_twice() {
    for pause in [0, 20] {
        let server = Server::openai(move |request| Response {
            ending: Ending::CloseAfter(Duration::from_millis(pause)),
            ..complete(request)
        });
        let sandbox = against(&server.url);
        sandbox.run_spec("out", &["load={concurrency: 2, requests: 30}"]).exits(0);
        assert_eq!(server.posts().len(), 30);
        assert!(pause == 0 || sandbox.json("out/summary.json")["cases"][0]["reconnects"].as_u64() > Some(0));
    }
}

#[test]
fn a_request_that_the_server_read_and_dropped_fails_and_is_not_sent_again() {
    let count = AtomicUsize::new(0);
    let server = Server::openai(move |request| {
        if count.fetch_add(1, SeqCst) == 2 {
            Response { ending: Ending::NoAnswer, ..Response::default() }
        } else {
            complete(request)
        }
    });
    let sandbox = against(&server.url);
    sandbox.run_spec("out", &[]).exits(1);
    assert_eq!(
        (server.posts().len(), &sandbox.json("out/summary.json")["cases"][0]["requests"]["failed"]),
        (4, &json!(1))
    );
}

#[test]
fn an_error_status_stands_however_its_body_ends() {
    for (pause, ending) in [(0, Ending::Cut), (600, Ending::KeepAlive)] {
        let server = Server::openai(move |_| {
            let mut response = Response { ending, ..Response::whole(503, "text/plain", "overloaded") };
            response.chunks.push((Duration::from_secs(pause), Vec::new()));
            response
        });
        let ran = against(&server.url).run_spec("out", &["load.requests=1"]).exits(1);
        assert!(
            ran.stdout.contains("1 failed (http_status): HTTP 503 Service Unavailable: overloaded"),
            "{}",
            ran.stdout
        );
    }
}

#[test]
fn a_whole_reply_is_timed_by_its_body_and_not_by_its_close() {
    let server = Server::openai(|request| {
        let mut response = complete(request);
        response.chunks.push((Duration::from_secs(1), Vec::new()));
        response
    });
    let sandbox = against(&server.url);
    sandbox.run_spec("out", &["load.requests=1", "request.stream=false"]).exits(0);
    let record = &sandbox.lines("out/records.jsonl")[0];
    assert!(record["chunks_ns"][0].as_u64() < record["done_ns"].as_u64(), "{record}");
}

#[test]
fn keep_alive_comments_do_not_hold_off_the_stall_timeout() {
    let server = Server::openai(|request| {
        let mut response = complete(request);
        response.chunks.splice(1..1, vec![(Duration::from_millis(20), b": ping\n\n".to_vec()); 3000]);
        response
    });
    let ran = against(&server.url).run_spec("out", &["load.requests=1", "timeouts.stall=200ms"]).exits(1);
    assert!(ran.stdout.contains("1 failed (timeout): `timeouts.stall` of 200ms passed"), "{}", ran.stdout);
}

#[test]
fn counts_that_do_not_add_up_are_warned_of() {
    let server = Server::openai(|_| {
        let usage =
            json!({"prompt_tokens": 200, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 150}});
        Response::events([json!({"choices": [{"text": "x", "finish_reason": "stop"}], "usage": usage})])
    });
    let sandbox = against(&server.url);
    let ran = sandbox.run_spec("out", &[]).exits(0);
    let warnings = sandbox.json("out/summary.json")["cases"][0]["warnings"].to_string();
    for words in
        ["shorter than asked, with 33%", "such as 200 tokens for 12", "cached tokens exceed the declared sharing"]
    {
        assert!(warnings.contains(words) && ran.stderr.contains(words), "{warnings}");
    }
}

#[test]
fn a_request_without_a_cached_count_among_others_with_one_is_a_miss() {
    let count = AtomicUsize::new(0);
    let server = Server::openai(move |_| {
        let details = (count.fetch_add(1, SeqCst) == 2).then(|| json!({"cached_tokens": 12}));
        Response::events([
            json!({"choices": [{"text": "x", "finish_reason": "stop"}], "usage": {"prompt_tokens_details": details}}),
        ])
    });
    let summary = against(&server.url).run(&["run", "spec.yaml", "--json"]).exits(0).json();
    let metrics = &summary["cases"][0]["metrics"];
    assert_eq!([&metrics["cached_ratio"], &metrics["cached_tokens"]["mean"]], [0.25, 3.0]);
}

#[test]
fn a_buffered_stream_passes_no_gate_on_its_gaps() {
    let server = Server::openai(|request| {
        Response::whole(
            200,
            "text/event-stream",
            complete(request).chunks.into_iter().flat_map(|(_, bytes)| bytes).collect::<Vec<_>>(),
        )
    });
    let ran = against(&server.url).run_spec("out", &["gates=[{metric: tpot_ms.mean, at_most: 50}]"]).exits(4);
    assert!(ran.stderr.contains("4 of 4 replies arrived all at once"), "{}", ran.stderr);
}

#[test]
fn entries_that_run_out_before_the_duration_make_gates_inconclusive() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    let gate = "gates=[{metric: output_tokens.mean, at_least: 1}]";
    sandbox.write("few.jsonl", "{\"text\": \"a\", \"output_length\": 2}\n".repeat(3));
    assert!(
        sandbox
            .run_spec("few", &["source={kind: replay, path: few.jsonl}", "load={duration: 1h}", gate])
            .exits(4)
            .stderr
            .contains("3 entries ran out")
    );
    sandbox.run_spec("rate", &["load={rate: 100, arrival: constant, duration: 200ms}", gate]).exits(0);
    let case = &sandbox.json("rate/summary.json")["cases"][0];
    assert_eq!([&case["requests"]["ok"], &case["metrics"]["offered_requests_per_s"]], [&json!(20), &json!(100.0)]);
}

#[test]
#[cfg(unix)]
fn a_client_that_was_held_up_says_so_and_its_latency_gates_are_inconclusive() {
    use std::process::{Command, Stdio};

    let server = Server::openai(|request| {
        std::thread::sleep(Duration::from_millis(300));
        complete(request)
    });
    let sandbox = against(&server.url);
    let gates = "gates=[{metric: ttft_ms.mean, at_most: 1e9}, {metric: output_tokens.mean, at_least: 3}]";
    let mut child = sandbox
        .command(&["run", "spec.yaml", "--out", "out", "--set", gates])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while server.posts().is_empty() && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(2));
    }
    Command::new("sh").args(["-c", &format!("kill -STOP {0}; sleep 1; kill -CONT {0}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(4));
    let gates = &sandbox.json("out/summary.json")["gates"];
    assert!(
        gates[0]["reason"].as_str().unwrap().contains("the client lagged") && gates[1]["verdict"] == "pass",
        "{gates}"
    );
}

#[test]
#[cfg(unix)]
fn the_descriptor_limit_is_raised_or_the_run_is_refused() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    for (limit, code) in [("-Sn 40", 0), ("-n 40", 3)] {
        let script = format!(
            "ulimit {limit}; exec '{}' run spec.yaml --set 'load={{concurrency: 100, requests: 100}}'",
            assert_cmd::cargo::cargo_bin!("inferlab").display()
        );
        let output =
            std::process::Command::new("sh").args(["-c", &script]).current_dir(sandbox.path("")).output().unwrap();
        assert_eq!(
            (output.status.code(), String::from_utf8_lossy(&output.stderr).contains("needs 132 open files")),
            (Some(code), code == 3)
        );
    }
}
