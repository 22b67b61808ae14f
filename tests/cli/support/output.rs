//! The output of a finished command, with chainable assertions on it.

use std::process::Command;

use serde_json::Value;

use super::assertions::assert_contains;

/// The exit code and the output of a finished command.
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Runs a command to its end. The command must not panic or be killed by a signal.
    #[track_caller]
    pub fn capture(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!stderr.contains("panicked"), "{stderr}");
        let Some(code) = output.status.code() else {
            panic!("the command ended with {}:\n{stderr}", output.status);
        };
        Self { code, stdout, stderr }
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn assert_stdout_contains(self, expected: &str) -> Self {
        assert_contains(&self.stdout, expected);
        self
    }

    #[track_caller]
    pub fn assert_stderr_contains(self, expected: &str) -> Self {
        assert_contains(&self.stderr, expected);
        self
    }

    /// Asserts that the command printed no results and exactly one error, with these fragments and a suggested fix.
    #[track_caller]
    pub fn assert_error(self, code: i32, fragments: &[&str]) {
        let Self { stdout, stderr, .. } = self.assert_exit_code(code);
        for fragment in fragments {
            assert_contains(&stderr, fragment);
        }
        assert_contains(&stderr, "fix: ");
        let error_count = stderr.lines().filter(|line| line.starts_with("error")).count();
        assert_eq!(error_count, 1, "{stderr}");
        assert_eq!(stdout, "", "{stderr}");
    }

    /// Parses standard output as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
