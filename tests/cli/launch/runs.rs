//! Tests whole runs against launched servers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::harness::{is_running, launch, sandbox_launching, script, serve_after, spawn, wait_for_line, wait_until};
use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        assert_contains, assert_not_contains,
        exit_code::{CANNOT_RUN, INTERRUPTED, SUCCESS},
        pluck, sorted_paths,
    },
};

#[test]
fn variants_take_turns_with_one_server_up_and_the_saved_spec_repeats_the_run() {
    let setup = "if [ -e pid ] && kill -0 $(cat pid); then exit 9; fi; echo $$ > pid; echo key $SERVER_KEY";
    let mut sandbox = sandbox_launching(&serve_after(setup, &["--max-batch={slots}", "--api-key-env=SERVER_KEY"]));
    sandbox.set_env("KEY", "made-up-key");
    let spec =
        sandbox.read("spec.yaml").replace("launch: {", "api_key_env: KEY, launch: {env: {SERVER_KEY: '${KEY}'}, ");
    sandbox.write("spec.yaml", spec);
    let variants =
        "variants={one: {vars.slots: 1}, two: {vars: {slots: 2}}, same: {vars.slots: 2, request.temperature: 1}}";
    let load = "load={concurrency: [1, 2], requests: 2, repeats: 2}";
    launch(&sandbox, "out", &[variants, load, "tokenizer=server"]).assert_exit_code(SUCCESS);
    assert!(!is_running(&wait_for_line(&sandbox, "pid")));

    // Each command is tried at the start, and the second repeat begins with the server that ended the first.
    let variants = &sandbox.summary("out")["variants"];
    let logs_of_one = ["logs/server-one-1.log", "logs/server-one-2.log", "logs/server-one-3.log"];
    let logs_of_two = ["logs/server-two-1.log", "logs/server-two-2.log"];
    assert_eq!(pluck(variants, "/target/launch/logs"), json!([logs_of_one, logs_of_two, logs_of_two]));
    assert_eq!(pluck(variants, "/target/server_info/reload.max_batch"), json!([1, 2, 2]));
    let addresses = pluck(variants, "/target/address_sha256");
    assert_ne!(addresses[0], addresses[1]);
    assert_eq!(addresses[1], addresses[2]);

    assert_contains(&sandbox.read("out/logs/server-two-2.log"), "\nkey ${KEY}\n");
    for path in [sorted_paths(&sandbox.path("out")), sorted_paths(&sandbox.path("out/logs"))].concat() {
        assert_not_contains(&std::fs::read_to_string(path).unwrap_or_default(), "made-up-key");
    }
    assert_contains(&sandbox.read("out/spec.yaml"), "--port={port}");

    let again = sandbox.run(&["run", "out/spec.yaml", "--allow-launch", "--out", "again", "--baseline", "out"]);
    assert_not_contains(&again.assert_exit_code(SUCCESS).stderr, "the baseline had");
    let summary = sandbox.summary("again");
    assert_eq!(pluck(&summary["variants"], "/target/launch/command"), pluck(variants, "/target/launch/command"));
    assert_ne!(summary["target"]["address_sha256"], addresses[0]);
    assert!(summary["server_changes"].is_null());
    assert!(!summary["comparisons"].as_array().unwrap().is_empty());
}

#[test]
fn a_server_with_only_a_chat_route_gets_no_request_while_it_loads() {
    let sandbox = sandbox_launching(&script("echo $1 > port; exec sleep 600", &[]));
    let mut run = spawn(&sandbox, &["target.url=http://127.0.0.1:{port}/v1/chat/completions", "target.model=m"]);
    let health_checks = AtomicUsize::new(0);
    let server =
        MockServer::start_on(wait_for_line(&sandbox, "port").parse().unwrap(), move |request| match &*request.path {
            "/health" if health_checks.fetch_add(1, SeqCst) < 3 => Response::text(503, "wait"),
            "/v1/chat/completions" if health_checks.load(SeqCst) > 3 => completion_response(request),
            _ => Response::text(404, "not found"),
        });
    assert_eq!(run.wait().unwrap().code(), Some(SUCCESS));
    assert_eq!(server.posts().len(), 4);
}

#[test]
fn a_server_that_ends_during_the_run_never_passes_though_every_request_succeeded() {
    let text = "echo $$ > pid; echo $1 > port; until [ -e end ]; do sleep 0.05; done; exit 7";
    let sandbox = sandbox_launching(&script(text, &[]));
    let mut run = spawn(&sandbox, &["allow_inconclusive=true"]);
    let port = wait_for_line(&sandbox, "port").parse().unwrap();
    let process_id = wait_for_line(&sandbox, "pid");
    let end_file = sandbox.path("end");
    MockServer::start_on(port, move |request| {
        if request.method != "POST" {
            return Response::model_list("someone");
        }
        std::fs::write(&end_file, "").unwrap();
        wait_until(|| !is_running(&process_id));
        completion_response(request)
    });
    assert_eq!(run.wait().unwrap().code(), Some(CANNOT_RUN));

    let report = sandbox.run(&["report", "out"]).assert_exit_code(INTERRUPTED);
    report.assert_stderr_contains("ended during the run (exit status: 7); read logs/server-1.log");
    assert_eq!(sandbox.summary("out")["cases"][0]["requests"]["ok"], 4);
}

#[test]
fn the_metrics_of_a_launched_server_are_found_or_named_by_its_port() {
    let sandbox = sandbox_launching(&serve_after("", &[]));
    for (out, pages) in [("found", "true"), ("named", "['http://127.0.0.1:{port}/metrics']")] {
        launch(&sandbox, out, &[&format!("target.metrics={pages}")]).assert_exit_code(SUCCESS);
        assert_eq!(sandbox.summary(out)["cases"][0]["server"]["prefix_hit_ratio"], 0.0);
    }
}

#[test]
fn a_variants_secret_var_is_saved_as_a_variable() {
    let sandbox = sandbox_launching(&serve_after("", &[]));
    let overrides = ["target.launch.env.HF_TOKEN='{credential}'", "variants={only: {vars.credential: made-up-token}}"];
    launch(&sandbox, "out", &overrides).assert_exit_code(SUCCESS);

    let saved = sandbox.read("out/spec.yaml");
    assert_contains(&saved, "HF_TOKEN: '{credential}'");
    assert_contains(&saved, "credential: ${INFERLAB_LAUNCH_HF_TOKEN}");
    assert_not_contains(&saved, "made-up");
}
