//! Tests that no process of a launched server outlives inferlab, however that ends.

use super::harness::{
    is_running, launch, sandbox_launching, script, send_signal, serve_after, spawn, wait_for_line, wait_until,
};
use crate::support::exit_code::{CANNOT_RUN, INTERRUPTED};

/// This starts a grandchild of inferlab.
const START_WORKER: &str = "sleep 600 & echo $! > worker";
/// This starts one that only SIGKILL ends.
const START_STUBBORN_WORKER: &str = "sh -c 'trap \"\" TERM; echo $$ > worker; exec sleep 600' &";

#[test]
fn a_server_that_is_never_ready_is_stopped_even_if_it_ignores_sigterm() {
    let sandbox = sandbox_launching(&script(&format!("{START_STUBBORN_WORKER}\necho loading; wait"), &[]));
    launch(&sandbox, "out", &["target.wait_ready=3s"]).assert_error(CANNOT_RUN, &["not ready after 3s", "| loading"]);
    assert!(!is_running(&wait_for_line(&sandbox, "worker")));
}

#[test]
fn ctrl_c_ends_the_wait_and_the_server() {
    let sandbox = sandbox_launching(&script(&format!("{START_WORKER}; wait"), &[]));
    let mut run = spawn(&sandbox, &[]);
    let worker = wait_for_line(&sandbox, "worker");
    assert!(send_signal("INT", &run.id().to_string()));
    assert_eq!(run.wait().unwrap().code(), Some(INTERRUPTED));
    wait_until(|| !is_running(&worker));
}

#[test]
fn ctrl_c_during_the_run_writes_the_results_and_stops_the_server() {
    let sandbox = sandbox_launching(&serve_after(START_WORKER, &[]));
    let mut run = spawn(&sandbox, &["load={rate: 20, duration: 5m}"]);
    wait_for_line(&sandbox, "out/records.jsonl");
    assert!(send_signal("INT", &run.id().to_string()));
    assert_eq!(run.wait().unwrap().code(), Some(INTERRUPTED));
    assert!(!is_running(&wait_for_line(&sandbox, "worker")));
    assert_eq!(sandbox.summary("out")["verdict"], "interrupted");
}

#[test]
fn a_second_ctrl_c_leaves_the_server_to_the_watchdog() {
    let sandbox = sandbox_launching(&serve_after(START_STUBBORN_WORKER, &[]));
    let mut run = spawn(&sandbox, &["load={rate: 20, duration: 5m}"]);
    wait_for_line(&sandbox, "out/records.jsonl");
    let worker = wait_for_line(&sandbox, "worker");
    wait_until(|| send_signal("INT", &run.id().to_string()) && run.try_wait().unwrap().is_some());
    assert_eq!(run.wait().unwrap().code(), Some(INTERRUPTED));
    wait_until(|| !is_running(&worker));
}

#[test]
fn after_sigkill_the_group_gets_sigterm_and_then_sigkill() {
    let text = format!("trap 'echo yes > terminated; exit' TERM; {START_STUBBORN_WORKER}\nwait");
    let sandbox = sandbox_launching(&script(&text, &[]));
    let mut run = spawn(&sandbox, &[]);
    let worker = wait_for_line(&sandbox, "worker");
    run.kill().unwrap();
    run.wait().unwrap();
    wait_until(|| !is_running(&worker));
    assert_eq!(sandbox.read("terminated"), "yes\n");
}
