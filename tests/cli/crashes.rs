//! Tests what a run leaves behind after a crash, a full disk or a server that dies.
#![cfg(unix)]

use std::{
    fs,
    io::{self, BufRead, BufReader},
    process::{Child, Stdio},
    thread,
    time::Duration,
};

use crate::{
    mock_server::{Chunk, MockServer, Response, completion_response},
    support::{
        CommandOutput, Sandbox, assert_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN, FAILED, INTERRUPTED, SUCCESS},
        sandbox_targeting,
    },
};

const RECORDS_FILE: &str = "out/records.jsonl";

/// Waits until `client` has written `count` whole records.
fn wait_for_records(sandbox: &Sandbox, client: &mut Child, count: usize) {
    let written_count = || fs::read_to_string(sandbox.path(RECORDS_FILE)).map_or(0, |text| text.matches('\n').count());
    while written_count() < count {
        assert!(client.try_wait().unwrap().is_none(), "the run ended before it had written {count} records");
        thread::sleep(Duration::from_millis(5));
    }
}

fn kill_and_wait(process: &mut Child) {
    process.kill().unwrap();
    process.wait().unwrap();
}

/// Runs the spec with this standard output, and asserts that the results folder is written all the same.
fn run_with_stdout(stdout: Stdio) -> CommandOutput {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let output = CommandOutput::capture(sandbox.command(&["run", "spec.yaml", "--out", "out"]).stdout(stdout));
    assert_eq!(sandbox.summary("out")["verdict"], "pass");
    output
}

#[test]
fn after_a_kill_report_recovers_every_finished_request_even_with_a_truncated_last_line() {
    // The sixth request never ends, so the first five are saved only if each record is written when it ends.
    let server = MockServer::openai_indexed(|index, request| match index {
        ..5 => completion_response(request),
        _ => Response { chunks: vec![Chunk::pause(Duration::from_secs(60))], ..Response::events([]) },
    });
    let sandbox = sandbox_targeting(&server.url);
    let mut client = sandbox.spawn_spec("out", &["load.requests=6"]);
    wait_for_records(&sandbox, &mut client, 5);
    kill_and_wait(&mut client);

    let intact = sandbox.read(RECORDS_FILE);
    let without_last_newline = &intact[..intact.len() - 1];
    let with_last_record_truncated = &intact[..intact.len() - 40];
    for (records, ok_count) in [(&*intact, 5), (without_last_newline, 5), (with_last_record_truncated, 4), ("", 0)] {
        sandbox.write(RECORDS_FILE, records);
        let summary = sandbox.run(&["report", "out", "--json"]).assert_exit_code(INTERRUPTED).json();
        assert_eq!(summary["verdict"], "interrupted");
        assert_eq!(summary["cases"][0]["requests"]["ok"], ok_count);
        assert_eq!(sandbox.read(RECORDS_FILE), records);
        assert!(sandbox.path("out/report.html").exists());
    }

    sandbox.write(RECORDS_FILE, intact.replacen("\"due_ns\"", "oops", 1));
    sandbox.run(&["report", "out"]).assert_error(BAD_INPUT, &["records.jsonl:1: this is not a record"]);
}

#[test]
fn a_finished_run_with_missing_records_does_not_pass_and_one_with_extra_records_is_refused() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    let intact = sandbox.read(RECORDS_FILE);

    let saved_on_windows = format!("\u{feff}{}\r\n", intact.replace('\n', "\r\n"));
    sandbox.write(RECORDS_FILE, saved_on_windows);
    sandbox.run(&["report", "out"]).assert_exit_code(SUCCESS);

    let (_, without_first_record) = intact.split_once('\n').unwrap();
    sandbox.write(RECORDS_FILE, without_first_record);
    sandbox
        .run(&["report", "out"])
        .assert_exit_code(INTERRUPTED)
        .assert_stderr_contains("only 3 of the run's 4 records");
    assert_eq!(sandbox.summary("out")["cases"][0]["requests"]["attempted"], 4);

    sandbox.write(RECORDS_FILE, intact.repeat(2));
    sandbox.run(&["report", "out"]).assert_error(BAD_INPUT, &["has 8 records"]);
}

#[test]
fn a_full_disk_ends_the_run_with_an_error_and_the_written_records_can_be_reported() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    // A cap on the size of files fails a write as a full disk does, and needs no privileges.
    let cap_file_size = "trap '' XFSZ; ulimit -f 64";
    sandbox
        .run_after_shell_setup(cap_file_size, &["run", "spec.yaml", "--out", "out", "--set", "load.requests=300"])
        .assert_exit_code(CANNOT_RUN)
        .assert_stderr_contains("cannot write out/records.jsonl")
        .assert_stderr_contains("fix: ");

    let summary = sandbox.run(&["report", "out", "--json"]).assert_exit_code(INTERRUPTED).json();
    let whole_record_count = sandbox.read(RECORDS_FILE).matches("}\n").count();
    assert_eq!(summary["cases"][0]["requests"]["ok"], whole_record_count);
}

#[test]
fn an_unwritable_folder_is_an_error_before_any_request() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("spec.yaml/out", &[]).assert_error(CANNOT_RUN, &["cannot write spec.yaml/out"]);
    assert!(server.posts().is_empty());
}

#[test]
fn a_closed_standard_output_is_reported_and_the_results_are_kept() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    run_with_stdout(writer.into()).assert_exit_code(SUCCESS).assert_stderr_contains("standard output was closed");
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_standard_output_is_an_error_and_the_results_are_kept() {
    let full_device = fs::File::create("/dev/full").unwrap();
    run_with_stdout(full_device.into())
        .assert_exit_code(CANNOT_RUN)
        .assert_stderr_contains("cannot write to standard output");
}

#[test]
fn a_server_that_is_killed_during_the_run_gives_failed_records_and_a_report() {
    let server_sandbox = Sandbox::new().with_tiny_llama();
    let arguments = ["serve", "--model", "model", "--tokenizer-path", "bytes", "--adapter", "cpu", "--port", "0"];
    let mut server = server_sandbox.command(&arguments).stderr(Stdio::piped()).spawn().unwrap();
    let mut log_lines = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);
    let url = log_lines.find_map(|line| line.strip_prefix("HTTP is listening on ").map(String::from)).unwrap();

    let sandbox = sandbox_targeting(&url);
    let mut client = sandbox.spawn_spec("out", &["load={rate: 100, arrival: constant, requests: 300}"]);
    wait_for_records(&sandbox, &mut client, 1);
    kill_and_wait(&mut server);

    assert_eq!(client.wait().unwrap().code(), Some(FAILED));
    let requests = &sandbox.summary("out")["cases"][0]["requests"];
    assert_eq!(requests["attempted"], 300);
    assert_ne!(requests["ok"], 0);
    assert_ne!(requests["failed"], 0);
    assert_contains(&sandbox.read("out/report.html"), "connect");
}
