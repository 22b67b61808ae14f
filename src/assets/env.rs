//! Reads settings and API keys from environment variables.

use crate::error::{Error, Result};

/// Returns the value of an environment variable, unless it is unset or empty.
pub(super) fn non_empty_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads an API key from the environment variable `variable`. `setting` is the flag or spec key that named it.
pub(crate) fn read_api_key(setting: &str, variable: &str) -> Result<String> {
    let value = non_empty_var(variable).unwrap_or_default();
    let key = value.trim();
    if key.is_empty() {
        // A name with lower-case letters may be a key that was pasted by mistake, which must not be echoed.
        let shown = if variable.contains(char::is_lowercase) { "that it names" } else { variable };
        return Err(Error::input(format!("{setting}: the environment variable {shown} is not set"))
            .fix(format!("set it to the key, or remove {setting}")));
    }
    Ok(key.to_owned())
}
