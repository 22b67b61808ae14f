//! Rewords the library's errors and warnings, which name the keys of a spec, for a user who gave flags.

use std::path::Path;

use inferlab::{Progress, Task, Unit};

use super::{exit::CommandError, progress::StderrProgress};

/// Advice that starts with one of these is a whole key of the spec, which `--set` takes.
const SETTABLE_PREFIXES: [&str; 7] = ["target.", "source.", "load.", "request.", "timeouts.", "prompt: ", "cache: "];

/// A flag that is short for `--set` with one key.
pub struct ShortFlag {
    pub name: &'static str,
    pub key: &'static str,
    pub is_given: bool,
}

/// How messages name settings. As a [`Progress`], it prints the reworded messages to stderr.
pub struct Wording {
    /// The flags that stand in for their keys.
    flags: Vec<ShortFlag>,
    has_spec_file: bool,
}

impl Wording {
    /// With a spec file, only the flags that were given stand in for their keys. A key that `--set` names keeps its name.
    pub fn new(flags: impl IntoIterator<Item = ShortFlag>, overrides: &[String], spec_file: Option<&Path>) -> Self {
        let has_spec_file = spec_file.is_some();
        let is_overridden = |flag: &ShortFlag| {
            let last_key = flag.key.rsplit('.').next().unwrap_or(flag.key);
            overrides.iter().any(|assignment| assignment.contains(last_key))
        };
        let stands_in = |flag: &ShortFlag| flag.is_given || !has_spec_file && !is_overridden(flag);
        Self { flags: flags.into_iter().filter(stands_in).collect(), has_spec_file }
    }

    pub fn error(&self, error: inferlab::Error) -> CommandError {
        let error = CommandError::from(error);
        CommandError { message: self.reword(&error.message), ..error }
    }

    fn reword(&self, message: &str) -> String {
        // A variant's keys are its own, whatever the flags say.
        if message.contains("variant `") {
            return message.into();
        }
        // Every second piece was between backticks.
        let mut pieces: Vec<String> = message.split('`').map(String::from).collect();
        for quoted in pieces.iter_mut().skip(1).step_by(2) {
            if let Some(flag) = self.as_flag(quoted) {
                *quoted = flag;
            }
        }
        let message = pieces.join("`").replace("set `--set ", "use `--set ");
        // A message may also start with the key that it is about.
        if let Some((place, rest)) = message.split_once(": ")
            && let Some(flag) = self.as_flag(place)
        {
            return format!("{flag}: {rest}");
        }
        message
    }

    /// Returns the flag for a key such as `load.rate`, or for a setting such as `request.stream: false`.
    fn as_flag(&self, text: &str) -> Option<String> {
        // A key of a source is often named without its section.
        let is_key_of = |flag: &&ShortFlag| flag.key == text || flag.key.strip_prefix("source.") == Some(text);
        if let Some(flag) = self.flags.iter().find(is_key_of) {
            return Some(flag.name.into());
        }
        let (key, value) = text.split_once(": ")?;
        let is_settable = SETTABLE_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) && !value.contains(' ');
        (is_settable && !self.has_spec_file).then(|| format!("--set {key}={value}"))
    }
}

impl Progress for Wording {
    fn notice(&self, text: &str) {
        StderrProgress.notice(&self.reword(text));
    }

    fn warning(&self, text: &str) {
        StderrProgress.warning(&self.reword(text));
    }

    fn start(&self, label: &str, total: Option<u64>, unit: Unit) -> Box<dyn Task> {
        StderrProgress.start(label, total, unit)
    }
}
