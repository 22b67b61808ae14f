//! Tests what is refused, and what the commands that launch nothing make of a spec with `launch`.

use serde_json::json;

use super::harness::{launch, sandbox_launching, script};
use crate::{
    mock_server::{MockServer, completion_response},
    support::{
        assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN, SUCCESS},
    },
};

#[test]
fn nothing_is_launched_without_the_flag_or_by_another_command() {
    let sandbox = sandbox_launching(&json!(["touch", "started", "{port}"]));
    sandbox.run_spec("out", &[]).assert_error(BAD_INPUT, &["touch started {port}", "--allow-launch"]);
    assert!(!sandbox.path("out").exists());

    sandbox.run(&["validate", "spec.yaml"]).assert_exit_code(SUCCESS);
    sandbox.run(&["freeze", "spec.yaml", "-o", "frozen.jsonl"]).assert_exit_code(SUCCESS);
    let needs_server = sandbox.run(&["freeze", "spec.yaml", "-o", "other.jsonl", "--tokenizer", "server"]);
    needs_server.assert_error(BAD_INPUT, &["only `inferlab run` launches"]);
    let dry_run = sandbox.run_spec_with_flags(&["--dry-run", "--allow-launch"], &["tokenizer=null"]);
    dry_run.assert_exit_code(SUCCESS).assert_stdout_contains("touch started {port}");

    let server = MockServer::openai(completion_response);
    sandbox.run_spec_with_flags(&["--url", &server.url, "--out", "out"], &[]).assert_exit_code(SUCCESS);
    assert!(!sandbox.path("started").exists());
}

#[test]
fn vars_are_filled_in_and_json_survives() {
    let sandbox =
        sandbox_launching(&json!(["server", "{port}", 8, 0.9, "{flags}", r#"{"n":{n},"x":{}}"#, "{{n}}", "{v}"]));
    let overrides = ["vars={flags: [-a, 2], n: 4}", "vars.v=1.10", "target.launch.env.SLOTS=x{n}"];
    let plan = sandbox.run_spec_with_flags(&["--dry-run", "--json"], &overrides).assert_exit_code(SUCCESS).json();
    assert_eq!(plan["target"]["launch"]["command"], r#"SLOTS=x4 server {port} 8 0.9 -a 2 '{"n":4,"x":{}}' {n} 1.10"#);
}

#[test]
fn a_launch_that_cannot_work_is_refused() {
    let sandbox = sandbox_launching(&json!(["server", "{port}"]));
    for (overrides, expected) in [
        (&["vars.slots=4"][..], "nothing uses the var `slots`"),
        (&["vars.slots=4", "target.launch.command.2='{slot}'"], "did you mean `{slots}`?"),
        (&["variants={a: {}, b: {vars.slots: 2}}"], "variant `b` sets the var `slots`, and does not use it"),
        (&["variants={a: {vars.n: 1}, b: {}}", "target.launch.command.2='{n}'"], "in variant `b`, `{n}` is not among"),
        (&["vars.n=[1, 2]", "target.launch.command.2=-n={n}"], "is a list"),
        (&["vars.port=8000"], "no var has this name"),
        (&["target.launch.command=[server]"], "is not told its port"),
        (&["target.launch.command=[server, {port}]"], "put the argument in quotes"),
        (&["target.launch.command=[]"], "is empty"),
        (&["target.url=http://127.0.0.1:8000"], "has another port"),
        (&["target.url=['http://127.0.0.1:1', 'http://127.0.0.1:2']"], "starts one server"),
        (&["target.url=http://127.0.0.1:{port}", "target.launch=null"], "has no `launch`"),
        (&["target.kind=tgi_grpc"], "speaks HTTP"),
    ] {
        sandbox
            .run_spec_with_flags(&["--dry-run"], overrides)
            .assert_exit_code(BAD_INPUT)
            .assert_stderr_contains(expected);
    }
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs().to_string();
    let sharded = sandbox.run_spec_with_flags(&["--dry-run", "--shard", "0/2", "--start-at", &now], &[]);
    sharded.assert_error(BAD_INPUT, &["each shard would launch"]);
}

#[test]
fn a_listener_of_another_process_is_never_measured() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_launching(&json!(["touch", "started"]));
    launch(&sandbox, "out", &[&format!("target.url={}", server.url)]).assert_error(CANNOT_RUN, &["another process"]);
    assert!(server.requests().is_empty());
    assert!(!sandbox.path("started").exists());
}

#[test]
fn a_server_that_ends_early_is_reported_with_its_status_and_its_log() {
    let mut sandbox = sandbox_launching(&script(
        "echo loading; echo no memory for $3 $MY_TOKEN >&2; exit 7",
        &["--api-key", "made-up-key"],
    ));
    sandbox.set_env("MY_TOKEN", "made-up-token");
    let last_line = "| no memory for ${INFERLAB_LAUNCH_API_KEY} ${MY_TOKEN}";
    launch(&sandbox, "out", &[]).assert_error(CANNOT_RUN, &["exit status: 7", "| loading", last_line]);
    assert_not_contains(&sandbox.read("out/logs/server-1.log"), "made-up");

    // The folder has no results, so it can be used again. The first log stays.
    launch(&sandbox, "out", &[]).assert_error(CANNOT_RUN, &["out/logs/server-2.log"]);
    let missing = launch(&sandbox, "out", &["target.launch.command.0=no-such-program"]);
    missing.assert_error(CANNOT_RUN, &["cannot start \"no-such-program\""]);
}

#[test]
fn a_second_key_and_secrets_inside_json_or_a_shell_command_are_hidden() {
    let config = r#"--config={"hub": {"hf_token": "made-up-3"}, "mode": "plain-value"}"#;
    let command =
        json!(["server", "--api-key", "made-up-1", "made-up-2", config, "run --password 'made-up-4'", "{port}"]);
    let output = sandbox_launching(&command).run_spec_with_flags(&["--dry-run"], &[]).assert_exit_code(SUCCESS);
    assert_not_contains(&format!("{}{}", output.stdout, output.stderr), "made-up");
    assert_contains(&output.stdout, "plain-value");
}
