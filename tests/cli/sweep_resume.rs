//! Tests `run --resume`, which continues a sweep that was killed or interrupted.
#![cfg(unix)]

use std::{
    fs,
    process::{Child, Command},
    thread,
    time::Duration,
};

use serde_json::json;

use crate::{
    mock_server::{Chunk, MockServer, Response, completion_response},
    support::{
        Sandbox, assert_contains,
        exit_code::{BAD_INPUT, INTERRUPTED, SUCCESS},
        pluck,
    },
    sweeps::sandbox_with,
};

const RECORDS_FILE: &str = "out/records.jsonl";
const THREE_POINTS: &str = "sweep: {source.output_tokens: [2, 3, 4]}\n";
/// The first point has four requests, so this is the third of the second point.
const STALLED_REQUEST: usize = 6;

fn start_stalling_server() -> MockServer {
    MockServer::openai_indexed(|index, request| match index {
        STALLED_REQUEST => Response { chunks: vec![Chunk::pause(Duration::from_secs(60))], ..Response::events([]) },
        _ => completion_response(request),
    })
}

/// Starts the sweep, and waits until it has written every record before the stalled request.
fn run_until_stalled(sandbox: &Sandbox, server: &MockServer, overrides: &[&str]) -> Child {
    let mut client = sandbox.spawn_spec("out", overrides);
    server.wait_for_posts(STALLED_REQUEST + 1, &mut client);
    while sandbox.read(RECORDS_FILE).matches('\n').count() < STALLED_REQUEST {
        assert!(client.try_wait().unwrap().is_none(), "the sweep ended before its request stalled");
        thread::sleep(Duration::from_millis(5));
    }
    client
}

fn kill(mut client: Child) {
    client.kill().unwrap();
    client.wait().unwrap();
}

#[test]
fn a_killed_sweep_keeps_its_finished_records_and_counts_none_of_the_unfinished_point() {
    let server = start_stalling_server();
    let sandbox = sandbox_with(&server.url, THREE_POINTS);
    let client = run_until_stalled(&sandbox, &server, &[]);
    sandbox.run(&["run", "--resume", "out"]).assert_error(BAD_INPUT, &["still writing out"]);
    kill(client);

    let records = sandbox.read(RECORDS_FILE);
    let finished_records: String = records.split_inclusive('\n').take(4).collect();
    sandbox.write(RECORDS_FILE, &records[..records.len() - 40]);
    let partial = sandbox.run(&["report", "out", "--json"]).assert_exit_code(INTERRUPTED).json();
    assert_eq!(pluck(&partial["points"], "/verdict"), json!(["pass", "interrupted", "interrupted"]));
    assert_eq!(pluck(&partial["cases"], "/requests/ok"), json!([4, 1]));

    let summary = sandbox.run(&["run", "--resume", "out", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(pluck(&summary["cases"], "/requests/attempted"), json!([4, 4, 4]));
    assert_eq!(sandbox.records("out").len(), 12);
    assert!(sandbox.read(RECORDS_FILE).starts_with(&finished_records));
    assert_eq!(sandbox.run(&["report", "out", "--json"]).assert_exit_code(SUCCESS).json(), summary);
    let posts = server.posts();
    assert_eq!(posts.len(), STALLED_REQUEST + 1 + 8);
    assert_ne!(posts[4].json()["prompt"], posts[STALLED_REQUEST + 1].json()["prompt"]);

    let again = sandbox.run(&["run", "--resume", "out", "--json"]).assert_exit_code(SUCCESS);
    assert_eq!(again.assert_stderr_contains("nothing is sent").json(), summary);
    assert_eq!(server.posts().len(), posts.len());
}

#[test]
fn an_interrupted_sweep_resumes_with_its_secrets_and_refuses_a_changed_spec() {
    let server = start_stalling_server();
    let mut sandbox =
        sandbox_with(&server.url, &format!("{THREE_POINTS}request: {{extra_body: {{user: '${{KEY}}'}}}}"));
    sandbox.set_env("KEY", "user-secret");
    let mut client = run_until_stalled(&sandbox, &server, &[]);
    assert!(Command::new("kill").args(["-INT", &client.id().to_string()]).status().unwrap().success());
    assert_eq!(client.wait().unwrap().code(), Some(INTERRUPTED));
    assert_contains(&sandbox.summary("out")["warnings"].to_string(), "2 of 3 points did not run to their end");

    let saved_spec = sandbox.read("out/spec.yaml");
    assert_contains(&saved_spec, "${KEY}");
    sandbox.write("out/spec.yaml", format!("{saved_spec}seed: 5\n"));
    sandbox.run(&["run", "--resume", "out"]).assert_error(BAD_INPUT, &["spec.yaml has changed"]);
    sandbox.write("out/spec.yaml", saved_spec);
    fs::remove_file(sandbox.path("spec.yaml")).unwrap();
    sandbox.run(&["run", "--resume", "out"]).assert_exit_code(SUCCESS);
    assert_eq!(server.posts().last().unwrap().json()["user"], "user-secret");
}

#[test]
fn prompts_that_a_dropped_attempt_may_have_cached_are_doubted() {
    let server = start_stalling_server();
    let sandbox = sandbox_with(&server.url, THREE_POINTS);
    kill(run_until_stalled(&sandbox, &server, &["cache=uncontrolled"]));
    let summary = sandbox.run(&["run", "--resume", "out", "--json"]).json();
    let is_doubted = |case: usize| summary["cases"][case]["doubts"].to_string().contains("an unfinished attempt");
    assert_eq!([is_doubted(0), is_doubted(1)], [false, true]);
}

#[test]
fn a_point_that_has_lost_records_is_run_again() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_with(&server.url, THREE_POINTS);
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    let records = sandbox.read(RECORDS_FILE);
    let lines: Vec<&str> = records.split_inclusive('\n').collect();
    sandbox.write(RECORDS_FILE, lines[1..].concat().trim_end());

    let summary = sandbox.run(&["run", "--resume", "out", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(pluck(&summary["cases"], "/requests/attempted"), json!([4, 4, 4]));
    assert!(sandbox.read(RECORDS_FILE).starts_with(&lines[4..].concat()));
}

#[test]
fn only_a_sweep_is_resumed_and_no_flag_changes_it() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_with(&server.url, "");
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    sandbox.run(&["run", "--resume", "out"]).assert_error(BAD_INPUT, &["has no sweep", "out/spec.yaml"]);
    sandbox.run(&["run", "--resume", "missing"]).assert_error(BAD_INPUT, &["does not exist"]);
    sandbox.run(&["run", "--resume", "out", "--out", "other"]).assert_error(BAD_INPUT, &["keeps its folder"]);
    for flags in [["--set", "seed=1"], ["--rate", "2"]] {
        let output = sandbox.run(&[["run", "--resume", "out"].as_slice(), &flags].concat());
        output.assert_exit_code(BAD_INPUT).assert_stderr_contains("cannot be used with");
    }
}
