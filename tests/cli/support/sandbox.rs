//! A temporary folder in which the command runs, cut off from the user's caches and from the Hugging Face hub.

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;

use super::{
    files::{repository_path, sorted_paths},
    output::CommandOutput,
};

/// A temporary working folder. Every `name` that a method takes is a path relative to it.
pub struct Sandbox {
    folder: tempfile::TempDir,
    /// The environment variables that each command gets. A later entry overrides an earlier one of the same name.
    env: Vec<(&'static str, String)>,
}

/// Creates a sandbox whose `spec.yaml` sends 4 requests of 12 input and 3 output tokens to an OpenAI server at `url`.
pub fn sandbox_targeting(url: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let spec = format!(
        "tokenizer: bytes\n\
         target: {{kind: openai, url: '{url}'}}\n\
         source: {{kind: random, input_tokens: 12, output_tokens: 3}}\n\
         load: {{requests: 4}}\n"
    );
    sandbox.write("spec.yaml", spec);
    sandbox
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), env: vec![("HF_HUB_OFFLINE", "1".into())] }
    }

    /// Copies the tiny Llama fixture to `model/`.
    pub fn with_tiny_llama(self) -> Self {
        self.copy_fixtures("tiny/llama3", "model");
        self
    }

    /// Copies the files of a folder under `tests/fixtures`, but not its subfolders, to the folder `destination`.
    pub fn copy_fixtures(&self, fixture_folder: &str, destination: &str) {
        for path in sorted_paths(&repository_path("tests/fixtures").join(fixture_folder)) {
            if path.is_file() {
                let file_name = path.file_name().unwrap().display();
                self.write(&format!("{destination}/{file_name}"), fs::read(&path).unwrap());
            }
        }
    }

    pub fn set_env(&mut self, variable: &'static str, value: &str) {
        self.env.push((variable, value.to_owned()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and creates the folders above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Writes a sparse file of `length` bytes, which holds `prefix` and then zeros.
    #[cfg(unix)]
    pub fn write_sparse(&self, name: &str, prefix: impl AsRef<[u8]>, length: u64) {
        self.write(name, prefix);
        fs::File::options().write(true).open(self.path(name)).unwrap().set_len(length).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Parses a JSON file.
    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Parses a JSON Lines file.
    pub fn read_json_lines(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Parses the `summary.json` of a results folder.
    pub fn summary(&self, results: &str) -> Value {
        self.read_json(&format!("{results}/summary.json"))
    }

    /// Parses the `records.jsonl` of a results folder.
    pub fn records(&self, results: &str) -> Vec<Value> {
        self.read_json_lines(&format!("{results}/records.jsonl"))
    }

    /// Replaces the `records.jsonl` of a results folder.
    pub fn write_records(&self, results: &str, records: &[Value]) {
        let text: String = records.iter().map(|record| format!("{record}\n")).collect();
        self.write(&format!("{results}/records.jsonl"), text);
    }

    /// Rewrites the times in a results folder, so that gates on latency do not depend on the real clock.
    ///
    /// Requests become one second apart. Each gets the time to first token of its repeat, and three chunks 10 ms apart.
    /// The client's own lag is erased too.
    pub fn overwrite_timings(&self, results: &str, ttft_ms_by_repeat: &[u64]) {
        const MILLISECOND_NS: u64 = 1_000_000;
        const REQUEST_GAP_NS: u64 = 1000 * MILLISECOND_NS;
        const CHUNK_GAP_NS: u64 = 10 * MILLISECOND_NS;

        let mut records = self.records(results);
        for (index, record) in records.iter_mut().enumerate() {
            let repeat = record["repeat"].as_u64().unwrap() as usize;
            let due_ns = index as u64 * REQUEST_GAP_NS;
            let first_chunk_ns = due_ns + ttft_ms_by_repeat[repeat] * MILLISECOND_NS;
            let chunks_ns = [0, 1, 2].map(|chunk| first_chunk_ns + chunk * CHUNK_GAP_NS);
            record["due_ns"] = due_ns.into();
            record["sent_ns"] = due_ns.into();
            record["chunks_ns"] = chunks_ns.into();
            record["done_ns"] = chunks_ns[2].into();
        }
        self.write_records(results, &records);

        let manifest_name = format!("{results}/run.json");
        let mut manifest = self.read_json(&manifest_name);
        for case in manifest["cases"].as_array_mut().unwrap() {
            case["client"] = Value::Null;
        }
        self.write(&manifest_name, manifest.to_string());
    }

    /// Prepares `inferlab <arguments>` without starting it.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.isolate(Command::new(assert_cmd::cargo::cargo_bin!("inferlab")));
        command.args(arguments);
        command
    }

    /// Runs `inferlab <arguments>`.
    pub fn run(&self, arguments: &[&str]) -> CommandOutput {
        CommandOutput::capture(&mut self.command(arguments))
    }

    /// Runs `spec.yaml` into the results folder `out`, with a `--set` for each override.
    pub fn run_spec(&self, out: &str, overrides: &[&str]) -> CommandOutput {
        self.run_spec_with_flags(&["--out", out], overrides)
    }

    /// Runs `spec.yaml` with these flags, and a `--set` for each override.
    pub fn run_spec_with_flags(&self, flags: &[&str], overrides: &[&str]) -> CommandOutput {
        CommandOutput::capture(&mut self.spec_command(flags, overrides))
    }

    /// Starts what `run_spec` runs, without waiting for it. Its output is discarded.
    #[cfg(unix)]
    pub fn spawn_spec(&self, out: &str, overrides: &[&str]) -> std::process::Child {
        use std::process::Stdio;

        self.spec_command(&["--out", out], overrides).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// Runs `inferlab <arguments>` from a shell that first runs `setup`, such as a `ulimit` command.
    #[cfg(unix)]
    pub fn run_after_shell_setup(&self, setup: &str, arguments: &[&str]) -> CommandOutput {
        let mut shell = self.isolate(Command::new("sh"));
        shell.args(["-c", &format!("{setup}; exec \"$@\""), "sh"]);
        shell.arg(assert_cmd::cargo::cargo_bin!("inferlab")).args(arguments);
        CommandOutput::capture(&mut shell)
    }

    fn spec_command(&self, flags: &[&str], overrides: &[&str]) -> Command {
        let mut command = self.command(&["run", "spec.yaml"]);
        command.args(flags);
        for assignment in overrides {
            command.args(["--set", assignment]);
        }
        command
    }

    /// Makes a command run in the sandbox, with its own caches and none of the user's tokens.
    fn isolate(&self, mut command: Command) -> Command {
        command.current_dir(self.folder.path());
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command.env("HF_HUB_CACHE", self.path("hf"));
        command.env("HF_HOME", self.path("hf-home"));
        for variable in ["HF_TOKEN", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN", "GITHUB_STEP_SUMMARY"] {
            command.env_remove(variable);
        }
        command.envs(self.env.clone());
        command
    }
}
