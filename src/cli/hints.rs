//! Explains the mistakes of a first command: a target where a spec belongs, and the flags of other tools.

use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::{exit::CommandError, peer_flags};

/// The subcommands that take the flags of `SpecArgs`.
const SPEC_COMMANDS: [&str; 3] = ["run", "validate", "freeze"];
const MODEL_EXTENSIONS: [&str; 4] = ["gguf", "safetensors", "st", "pth"];

/// Returns a better error than clap's, if there is one.
pub fn explain_usage_error(error: &clap::Error) -> Option<CommandError> {
    let context = match error.kind() {
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        _ => return None,
    };
    let ContextValue::String(argument) = error.get(context)? else { return None };
    let first_argument = std::env::args_os().nth(1)?;
    let first_argument = first_argument.to_string_lossy();

    if first_argument.split('=').next() == argument.split('=').next() {
        return explain_missing_command(argument);
    }
    if !SPEC_COMMANDS.contains(&&*first_argument) {
        return None;
    }
    if is_address(argument) {
        return Some(misplaced_address(argument));
    }
    let fix = peer_flags::advice_for(argument)?;
    Some(CommandError::bad_usage(&format!("`inferlab {first_argument}` has no `{argument}`"), fix))
}

/// Explains an `argument` that stands where the subcommand belongs.
fn explain_missing_command(argument: &str) -> Option<CommandError> {
    let example = if is_address(argument) {
        format!("--url {}", address_to_show(argument))
    } else if argument == "--url" {
        "--url URL".into()
    } else if argument == "--embedded" || is_model(Path::new(argument)) {
        "--embedded MODEL".into()
    } else if argument.ends_with(".yaml") || argument.ends_with(".yml") {
        argument.into()
    } else {
        return None;
    };
    Some(CommandError::bad_usage("the first argument must be a command", &format!("use `inferlab run {example}`")))
}

/// Returns an error if what stands in the place of a spec is a server, a model or a number.
pub fn explain_misplaced_target(path: &Path) -> Option<CommandError> {
    let text = path.to_string_lossy();
    if !path.exists() && is_address(&text) {
        return Some(misplaced_address(&text));
    }
    if !path.exists() && text.parse::<f64>().is_ok() {
        let fix = "write a list with commas and no spaces, as in `--concurrency 1,4`";
        return Some(CommandError::bad_usage(&format!("there is no spec {text}"), fix));
    }
    if !is_model(path) {
        return None;
    }
    let cause =
        if path.exists() { format!("{text} is a model, and not a spec") } else { format!("there is no spec {text}") };
    let fix = format!("to run the model in inferlab's engine, use `--embedded {text}`; for a server, use `--url URL`");
    Some(CommandError::bad_usage(&cause, &fix))
}

fn misplaced_address(address: &str) -> CommandError {
    let fix = format!("write `--url {}`, with a `--url` for each replica", address_to_show(address));
    CommandError::bad_usage("a server's address needs `--url` in front of it", &fix)
}

/// Returns whether `text` is a URL, or a host and a port such as `localhost:8000/v1`.
fn is_address(text: &str) -> bool {
    let authority = text.split(['/', '?', '#']).next().unwrap_or_default();
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    !text.starts_with('-') && (text.contains("://") || has_port)
}

/// Returns the address with a scheme, or a placeholder if it may hold a secret.
fn address_to_show(address: &str) -> String {
    if address.contains(['?', '#', '@']) {
        "URL".into()
    } else if address.contains("://") {
        address.into()
    } else {
        format!("http://{address}")
    }
}

/// Returns whether `path` is a model's folder or file, made-up weights, or has the form of a hub id.
fn is_model(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    if path.join("config.json").is_file() || MODEL_EXTENSIONS.contains(&&*extension) {
        return true;
    }
    if path.exists() || ["yaml", "yml", "json"].contains(&&*extension) {
        return false;
    }
    let text = path.to_string_lossy();
    let is_hub_id = text.split_once('/').is_some_and(|(organization, name)| {
        !organization.is_empty() && !Path::new(organization).exists() && !name.is_empty() && !name.contains('/')
    });
    is_hub_id && !text.contains(['?', '#', ':']) || text.starts_with("random:")
}
