//! Tests sweeps that launch a server for each point.

use serde_json::json;

use super::harness::{launch, sandbox_launching, serve_after};
use crate::support::{
    assert_contains, assert_not_contains,
    exit_code::{BAD_INPUT, CANNOT_RUN, SUCCESS},
    pluck,
};

/// The server for two slots starts only once the file `mended` exists in the spec's folder.
const FAIL_UNTIL_MENDED: &str = "case \"$*\" in *batch=2) test -e mended || exit 7;; esac";

#[test]
fn each_point_gets_a_server_and_one_that_did_not_start_is_launched_again_on_resume() {
    let sandbox = sandbox_launching(&serve_after(FAIL_UNTIL_MENDED, &["--max-batch={slots}"]));
    let sweep = "sweep={vars.slots: [1, 2, 3]}";
    sandbox.run_spec("out", &[sweep]).assert_error(BAD_INPUT, &["--max-batch=1", "--max-batch=3", "--allow-launch"]);
    assert!(!sandbox.path("out").exists());

    launch(&sandbox, "out", &[sweep]).assert_exit_code(CANNOT_RUN);
    assert_eq!(pluck(&sandbox.summary("out")["points"], "/verdict"), json!(["pass", "fail", "pass"]));
    let failed_log = sandbox.read("out/logs/server-2.log");
    assert_contains(&failed_log, "--max-batch=2");

    sandbox.write("mended", "");
    sandbox.run(&["run", "--resume", "out"]).assert_error(BAD_INPUT, &["--allow-launch"]);
    sandbox.run(&["run", "--resume", "out", "--allow-launch"]).assert_exit_code(SUCCESS);
    let logs = pluck(&sandbox.summary("out")["points"], "/target/launch/logs/0");
    assert_eq!(logs, json!(["logs/server-1.log", "logs/server-4.log", "logs/server-3.log"]));
    assert_eq!(sandbox.read("out/logs/server-2.log"), failed_log);
}

#[test]
fn a_swept_secret_of_a_command_is_named_by_a_variable() {
    let sandbox = sandbox_launching(&serve_after("", &[]));
    let output = launch(&sandbox, "out", &["sweep={target.launch.env.HF_TOKEN: [first-secret, second-secret]}"]);
    let output = output.assert_exit_code(SUCCESS);
    let files =
        ["spec.yaml", "run.json", "summary.json", "records.jsonl"].map(|name| sandbox.read(&format!("out/{name}")));
    for text in files.iter().chain([&output.stdout, &output.stderr]) {
        assert_not_contains(text, "first-secret");
        assert_not_contains(text, "second-secret");
    }
    assert_contains(&files[0], "${INFERLAB_LAUNCH_HF_TOKEN_2}");
}
