//! Tests that API keys, headers and the values of environment variables are never printed or stored, and that a
//! server's words cannot control a terminal or a CI runner.

use std::fs;

use serde_json::json;

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        Sandbox, assert_contains, assert_not_contains,
        exit_code::{CANNOT_RUN, FAILED, SUCCESS},
        sandbox_targeting, sorted_paths,
    },
};

fn assert_no_file_contains(sandbox: &Sandbox, folder: &str, secret: &str) {
    for path in sorted_paths(&sandbox.path(folder)) {
        assert_not_contains(&fs::read_to_string(path).unwrap(), secret);
    }
}

#[test]
fn when_every_request_fails_the_report_has_nulls_and_no_secrets() {
    let server = MockServer::openai(|request| {
        let message = format!("\u{1b}[2Jno {} or {}", request.headers["authorization"], request.headers["x-team"]);
        Response::json(403, &json!({"error": {"message": message}}))
    });
    let mut sandbox = sandbox_targeting(&server.url);
    sandbox.set_env("KEY", "hunter2-key");
    let output = sandbox
        .run_spec("out", &["target.api_key_env=KEY", "target.headers.X-Team=hunter2-team"])
        .assert_exit_code(FAILED);

    assert_eq!(server.posts()[0].headers["authorization"], "Bearer hunter2-key");
    assert!(sandbox.summary("out")["cases"][0]["metrics"]["latency_ms"].is_null());
    assert_contains(&output.stdout, "4 failed (http_status): HTTP 403");
    assert_not_contains(&output.stdout, "\u{1b}");
    assert_not_contains(&output.stdout, "hunter2");
    assert_not_contains(&output.stderr, "hunter2");
    assert_no_file_contains(&sandbox, "out", "hunter2");
}

#[test]
fn a_variable_in_a_url_a_body_or_a_catalog_is_written_nowhere() {
    let server = MockServer::openai(|request| match request.json()["prompt"].as_str() {
        Some("bad") => Response::text(400, format!("{} refused {}", request.path, request.body)),
        _ => completion_response(request),
    });
    let url = &server.url;
    let mut sandbox = Sandbox::new();
    sandbox.set_env("IN_URL", "made-up-path-token");
    sandbox.set_env("IN_BODY", "made-up-body-key");
    sandbox.set_env("PIN", "471147114711");
    sandbox.set_env("IN_CATALOG", "made-up-signature");

    let rows = "{\"prompt\": \"good\", \"max_tokens\": 2}\n{\"prompt\": \"bad\", \"max_tokens\": 2}\n";
    sandbox.write("rows.jsonl", rows);
    let spec = format!(
        "tokenizer: bytes\n\
         target: {{kind: openai, url: '{url}/${{IN_URL}}/v1'}}\n\
         source: {{kind: replay, path: rows.jsonl}}\n\
         request: {{extra_body: {{auth: {{key: '${{IN_BODY}}', pin: '${{PIN}}'}}}}}}\n"
    );
    sandbox.write("spec.yaml", spec);
    let dataset_url = format!("{url}/${{IN_CATALOG}}/rows.jsonl?token=made-up-literal");
    let digest = "a".repeat(64);
    let catalog = format!("datasets: {{d: {{license: own, url: '{dataset_url}', sha256: '{digest}'}}}}");
    sandbox.write("catalog.yaml", catalog);

    let outputs = [
        sandbox.run_spec("out", &[]).assert_exit_code(FAILED),
        sandbox.run(&["run", "out/spec.yaml", "--out", "again"]).assert_exit_code(FAILED),
        sandbox.run(&["run", "spec.yaml", "--dry-run"]).assert_exit_code(SUCCESS),
        sandbox.run(&["run", "spec.yaml", "--dry-run", "--json"]).assert_exit_code(SUCCESS),
        sandbox.run(&["datasets", "show", "d", "--catalog", "catalog.yaml"]).assert_exit_code(SUCCESS),
        sandbox.run(&["datasets", "pull", "d", "--catalog", "catalog.yaml"]).assert_exit_code(CANNOT_RUN),
    ];

    let posts = server.posts();
    assert_eq!(posts.len(), 4);
    for post in posts {
        // A variable that is a whole value and looks like a number is sent as a number.
        assert_eq!(post.json()["auth"]["pin"], 471147114711_u64);
        assert_contains(&post.path, "path-token");
    }
    assert_contains(&sandbox.read("out/spec.yaml"), "${PIN}");
    for secret in ["made-up", "471147114711"] {
        for output in &outputs {
            assert_not_contains(&output.stdout, secret);
            assert_not_contains(&output.stderr, secret);
        }
        assert_no_file_contains(&sandbox, "out", secret);
        assert_no_file_contains(&sandbox, "again", secret);
    }
}

#[test]
fn each_variants_header_is_hidden_in_error_messages_and_saved_as_its_own_variable() {
    // The server echoes the header in JSON, with its quote and its slash escaped.
    let server = MockServer::openai(|request| {
        Response::text(500, json!({"got": request.headers["x"]}).to_string().replace('/', "\\/"))
    });
    let sandbox = sandbox_targeting(&server.url);
    let variants = "variants={a: {}, b-1: {target.headers.x: hunter2-b}, b.1: {target.headers.x: hunter2-c}}";
    sandbox.run_spec("out", &["target.headers.x=hunter2\"a/one", variants]).assert_exit_code(FAILED);

    for record in sandbox.records("out") {
        assert_contains(record["error"]["message"].as_str().unwrap(), "[hidden]");
    }
    assert_no_file_contains(&sandbox, "out", "hunter2");
    // `b-1` and `b.1` give the same name for a variable, so the second gets an underscore at its end.
    let saved_spec = sandbox.read("out/spec.yaml");
    assert_contains(&saved_spec, "${INFERLAB_HEADER_B_1_X}");
    assert_contains(&saved_spec, "${INFERLAB_HEADER_B_1_X_}");
}

#[test]
fn no_output_has_a_form_that_a_ci_runner_takes_for_a_command() {
    let server = MockServer::openai(|_| Response::text(500, "##[error] boom"));
    let output = sandbox_targeting(&server.url).run_spec("out", &["name=::error::x"]).assert_exit_code(FAILED);

    assert_contains(&output.stdout, "boom");
    assert_not_contains(&output.stdout, "##[");
    assert!(!output.stdout.lines().any(|line| line.starts_with("::")), "{}", output.stdout);
}
