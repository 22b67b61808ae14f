//! What is left after a crash, a full disk or a server that dies.
#![cfg(unix)]

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use crate::{
    remote::against,
    server::{Response, Server, complete},
    support::Sandbox,
};

fn start(sandbox: &Sandbox, requests: &str) -> Child {
    let mut command = sandbox.command(&["run", "spec.yaml", "--out", "out", "--set", requests]);
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn wait_for_records(sandbox: &Sandbox, run: &mut Child, count: usize) {
    while std::fs::read_to_string(sandbox.path("out/records.jsonl")).map_or(0, |text| text.matches('\n').count())
        < count
    {
        assert!(run.try_wait().unwrap().is_none(), "the run ended before it had written {count} records");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn after_a_kill_report_rebuilds_all_that_had_ended_a_torn_line_included() {
    // The sixth request never ends, so only writing as it goes can save the first five.
    let count = std::sync::atomic::AtomicUsize::new(0);
    let server = Server::openai(move |request| match count.fetch_add(1, std::sync::atomic::Ordering::SeqCst) {
        ..5 => complete(request),
        _ => Response { chunks: vec![(Duration::from_secs(60), Vec::new())], ..Response::events([]) },
    });
    let sandbox = against(&server.url);
    let mut run = start(&sandbox, "load.requests=6");
    wait_for_records(&sandbox, &mut run, 5);
    run.kill().and_then(|()| run.wait()).unwrap();
    let whole = sandbox.read("out/records.jsonl");
    for (records, count) in [(&whole[..], 5), (&whole[..whole.len() - 1], 5), (&whole[..whole.len() - 40], 4), ("", 0)]
    {
        sandbox.write("out/records.jsonl", records);
        let summary = sandbox.run(&["report", "out", "--json"]).exits(130).json();
        assert!(summary["verdict"] == "interrupted" && summary["cases"][0]["requests"]["ok"] == count, "{summary}");
        assert!(sandbox.read("out/records.jsonl") == records && sandbox.path("out/report.html").exists());
    }
    sandbox.write("out/records.jsonl", whole.replacen("\"due_ns\"", "oops", 1));
    sandbox.run(&["report", "out"]).refuses(2, &["records.jsonl:1: this is not a record"]);
}

#[test]
fn a_finished_run_that_lost_records_is_no_pass_and_one_that_gained_some_is_refused() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    sandbox.run_spec("out", &[]).exits(0);
    let whole = sandbox.read("out/records.jsonl");
    sandbox.write("out/records.jsonl", format!("\u{feff}{}\r\n", whole.replace('\n', "\r\n")));
    sandbox.run(&["report", "out"]).exits(0);
    sandbox.write("out/records.jsonl", whole.split_once('\n').unwrap().1);
    assert!(sandbox.run(&["report", "out"]).exits(130).stderr.contains("only 3 of the run's 4 records"));
    assert_eq!(sandbox.json("out/summary.json")["cases"][0]["requests"]["attempted"], 4);
    sandbox.write("out/records.jsonl", whole.repeat(2));
    sandbox.run(&["report", "out"]).refuses(2, &["has 8 records"]);
}

#[test]
fn a_disk_that_fills_ends_the_run_with_an_error_and_what_was_written_can_be_reported() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    // A cap on the size of files fails a write as a full disk does, and needs no privileges.
    let inferlab = sandbox.command(&[]);
    let script = "trap '' XFSZ; ulimit -f 64; exec \"$0\" run spec.yaml --out out --set load.requests=300";
    let output = Command::new("sh")
        .args(["-c", script])
        .arg(inferlab.get_program())
        .current_dir(sandbox.path(""))
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(3)
            && stderr.contains("cannot write out/records.jsonl")
            && stderr.contains("fix: "),
        "{stderr}"
    );
    let summary = sandbox.run(&["report", "out", "--json"]).exits(130).json();
    assert_eq!(summary["cases"][0]["requests"]["ok"], sandbox.read("out/records.jsonl").matches("}\n").count());
}

#[test]
fn an_unwritable_folder_is_an_error_before_any_request() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    sandbox.run_spec("spec.yaml/out", &[]).refuses(3, &["cannot write spec.yaml/out"]);
    assert!(server.posts().is_empty());
}

#[test]
fn a_closed_or_full_standard_output_is_said_and_the_results_are_kept() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    let closed = Stdio::from(std::io::pipe().unwrap().1);
    let full = cfg!(target_os = "linux").then(|| std::fs::File::create("/dev/full").unwrap().into());
    let outputs = [
        ("closed", Some(closed), 0, "standard output was closed"),
        ("full", full, 3, "cannot write to standard output"),
    ];
    for (out, stdout, code, words) in outputs {
        let Some(stdout) = stdout else { continue };
        let output = sandbox.command(&["run", "spec.yaml", "--out", out]).stdout(stdout).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(code) && stderr.contains(words), "{stderr}");
        assert_eq!(sandbox.json(&format!("{out}/summary.json"))["verdict"], "pass");
    }
}

#[test]
fn a_server_that_is_killed_in_mid_run_gives_failed_records_and_a_report() {
    let host = Sandbox::new().with_model();
    let flags = ["serve", "--model", "model", "--tokenizer-path", "bytes", "--adapter", "cpu", "--port", "0"];
    let mut server = host.command(&flags).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);
    let url = lines.find_map(|line| line.strip_prefix("HTTP is listening on ").map(String::from)).unwrap();
    let sandbox = against(&url);
    let mut run = start(&sandbox, "load={rate: 100, arrival: constant, requests: 300}");
    wait_for_records(&sandbox, &mut run, 1);
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(1));
    let requests = sandbox.json("out/summary.json")["cases"][0]["requests"].clone();
    assert!(requests["attempted"] == 300 && requests["ok"] != 0 && requests["failed"] != 0, "{requests}");
    assert!(sandbox.read("out/report.html").contains("connect"));
}
