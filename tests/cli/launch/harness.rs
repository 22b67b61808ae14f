//! Writes specs that launch `inferlab serve` or a script, and watches the processes that they start.

use std::{
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::support::{CommandOutput, Sandbox};

/// Returns a sandbox whose `spec.yaml` launches this command, and sends it four short requests.
pub fn sandbox_launching(command: &Value) -> Sandbox {
    let sandbox = Sandbox::new().with_tiny_llama();
    let spec = format!(
        "tokenizer: bytes\n\
         target: {{kind: openai, launch: {{command: {command}}}}}\n\
         source: {{kind: random, input_tokens: 12, output_tokens: 3}}\n\
         load: {{requests: 4}}\n"
    );
    sandbox.write("spec.yaml", spec);
    sandbox
}

/// Returns a command that runs a script. The script gets the port as `$1`, and then the other `arguments`.
pub fn script(text: &str, arguments: &[&str]) -> Value {
    json!([&["sh", "-c", text, "sh", "{port}"], arguments].concat())
}

/// Returns a command that runs the script `setup` and then becomes `inferlab serve`, with these flags.
pub fn serve_after(setup: &str, flags: &[&str]) -> Value {
    let program = assert_cmd::cargo::cargo_bin!("inferlab").to_str().unwrap();
    let serve =
        [program, "serve", "--port={port}", "--model=model", "--tokenizer-path=bytes", "--adapter=cpu", "--threads=1"];
    script(&format!("{setup}\nshift; exec \"$@\""), &[&serve, flags].concat())
}

pub fn launch(sandbox: &Sandbox, out: &str, overrides: &[&str]) -> CommandOutput {
    sandbox.run_spec_with_flags(&["--allow-launch", "--out", out], overrides)
}

/// Starts a run into `out` without waiting for it.
pub fn spawn(sandbox: &Sandbox, overrides: &[&str]) -> Child {
    let mut command = sandbox.command(&["run", "spec.yaml", "--allow-launch", "--out", "out"]);
    command.args(overrides.iter().flat_map(|assignment| ["--set", assignment]));
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if is_done() {
            return;
        }
        thread::sleep(Duration::from_millis(20));
    }
    panic!("what the test waits for did not happen");
}

/// Returns the first line of a file, once a script has written it.
#[track_caller]
pub fn wait_for_line(sandbox: &Sandbox, name: &str) -> String {
    wait_until(|| std::fs::read_to_string(sandbox.path(name)).is_ok_and(|text| text.contains('\n')));
    sandbox.read(name).lines().next().unwrap().into()
}

/// Sends a signal to a process of the test's own, and returns whether that process exists.
pub fn send_signal(signal: &str, process_id: &str) -> bool {
    let mut shell = Command::new("sh");
    shell.args(["-c", "kill -s $0 $1", signal, process_id]).stderr(Stdio::null()).status().unwrap().success()
}

/// Returns whether a process runs. One that has ended and that nobody has collected yet does not.
pub fn is_running(process_id: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process_id}/status")).unwrap_or_default();
    !status.contains("zombie") && send_signal("0", process_id)
}
