//! A scratch folder in which the command runs, cut off from the machine's caches and from the hub.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub struct Sandbox {
    folder: tempfile::TempDir,
    pub variables: Vec<(&'static str, String)>,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), variables: vec![("HF_HUB_OFFLINE", "1".into())] }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn lines(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Copies the tiny Llama to `model/`.
    pub fn with_model(self) -> Self {
        for file in fs::read_dir(repository("tests/fixtures/tiny/llama3")).unwrap().map(Result::unwrap) {
            self.write(&format!("model/{}", file.file_name().display()), fs::read(file.path()).unwrap());
        }
        self
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(assert_cmd::cargo::cargo_bin!("inferlab"));
        command.args(arguments).current_dir(self.folder.path());
        command.env("XDG_CACHE_HOME", self.path("cache")).env("HF_HUB_CACHE", self.path("hf")).env_remove("HF_TOKEN");
        command.env("HF_HOME", self.path("hf-home")).env_remove("HF_TOKEN_PATH").env_remove("HUGGING_FACE_HUB_TOKEN");
        command.env_remove("GITHUB_STEP_SUMMARY");
        command.envs(self.variables.clone());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// Runs `spec.yaml` into `out`, with `--set` overrides.
    pub fn run_spec(&self, out: &str, settings: &[&str]) -> Ran {
        let sets = settings.iter().flat_map(|&setting| ["--set", setting]);
        self.run(&["run", "spec.yaml", "--out", out].into_iter().chain(sets).collect::<Vec<_>>())
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// One error, with these words and a fix, and no results.
    #[track_caller]
    pub fn refuses(self, code: i32, words: &[&str]) {
        let Self { stdout, stderr, .. } = self.exits(code);
        assert!(
            words.iter().chain(&["fix: "]).all(|word| stderr.contains(word)),
            "{words:?} are not all in:\n{stderr}"
        );
        assert_eq!((stderr.lines().filter(|line| line.starts_with("error")).count(), &*stdout), (1, ""), "{stderr}");
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Holds a value to one of the committed schemas.
#[track_caller]
pub fn assert_conforms(schema: &str, value: &Value) {
    let schema =
        serde_json::from_slice(&fs::read(repository(&format!("schemas/{schema}.schema.json"))).unwrap()).unwrap();
    jsonschema::validate(&schema, value).unwrap();
}
