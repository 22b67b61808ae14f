//! Lists the keys whose values the reader treats specially, whatever the type of the document.

/// A null under these keys is kept, because it has a meaning there: it removes a request field or a setting, or is a
/// value in a JSON Schema.
const VERBATIM_KEYS: [&str; 3] = ["extra_body", "variants", "json_schema"];

/// These JSON Pointers mean something even without a value, because all the settings under them have defaults.
pub(super) const EMPTY_MEANS_DEFAULTS: [&str; 2] = ["/load/trace", "/load/search"];

/// A variable's value under one of these keys may be a secret. `datasets` is the body of a catalog file.
const SECRET_VARIABLE_KEYS: [&str; 5] = ["url", "metrics", "headers", "extra_body", "datasets"];

/// The values under these keys are passed to a program as text.
const COMMAND_KEYS: [&str; 2] = ["launch", "vars"];

/// Only an inline catalog has keys under this key. Otherwise its value is the path of a file.
const INLINE_CATALOG_KEY: &str = "catalog";

/// Each key under this top-level key is a dotted path, and has a list of values for that path.
pub(super) const SWEEP_KEY: &str = "sweep";

/// Returns whether the values under `key` are left exactly as they were written.
pub(super) fn is_verbatim(key: &str) -> bool {
    VERBATIM_KEYS.contains(&key)
}

/// Returns whether a variable that is used at the path `keys` may hold a secret.
pub(super) fn is_secret_variable_path(keys: &[&str]) -> bool {
    let is_in_inline_catalog = keys.split_last().is_some_and(|(_, parents)| parents.contains(&INLINE_CATALOG_KEY));
    is_in_inline_catalog || keys.iter().any(|key| SECRET_VARIABLE_KEYS.contains(key))
}

/// Returns whether the value at the path `keys` becomes a part of a launched server's command or environment.
pub(super) fn is_command_path(keys: &[&str]) -> bool {
    keys.iter().any(|key| COMMAND_KEYS.contains(key))
}
