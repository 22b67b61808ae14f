//! A `launch` with its placeholders filled in.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use super::{
    definition::{Argument, Launch, Vars},
    placeholders::{PORT, fill, only_name},
};
use crate::{secrets::redact, spec::settings::Settings};

/// What is run to start a server. `Display` gives it as a line for a shell, without its secrets.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LaunchCommand {
    /// The program comes first.
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub directory: PathBuf,
}

impl Settings {
    /// Returns the command that starts the target, if it has one. Without a port, the command keeps its `{port}`.
    pub fn launch_command(&self, port: Option<u16>) -> Option<LaunchCommand> {
        Some(LaunchCommand::new(self.target.launch()?, &self.vars, port))
    }
}

impl LaunchCommand {
    pub(super) fn new(launch: &Launch, vars: &Vars, port: Option<u16>) -> Self {
        let value_of = |name: &str| match (vars.get(name).map(|value| value.as_slice()), port) {
            (Some([value]), _) => value.0.clone(),
            (_, Some(port)) if name == PORT => port.to_string(),
            _ => format!("{{{name}}}"),
        };
        let mut arguments = Vec::new();
        for Argument(text) in &launch.command {
            match only_name(text).and_then(|name| vars.get(name)) {
                Some(values) => arguments.extend(values.as_slice().iter().map(|value| value.0.clone())),
                None => arguments.push(fill(text, value_of)),
            }
        }
        let env = launch.env.iter().map(|(name, value)| (name.clone(), fill(&value.0, value_of)));
        Self { arguments, env: env.collect(), directory: launch.directory.clone().unwrap_or_else(|| ".".into()) }
    }
}

impl fmt::Display for LaunchCommand {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let assignments = self.env.iter().map(|(name, value)| format!("{name}={}", quote(&redact(value))));
        let arguments = self.arguments.iter().map(|argument| quote(&redact(argument)));
        out.write_str(&Vec::from_iter(assignments.chain(arguments)).join(" "))
    }
}

/// Puts a text in quotes, unless it is clear without them where it begins and ends.
fn quote(text: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "_-+=.,:/@%${}".contains(character);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
