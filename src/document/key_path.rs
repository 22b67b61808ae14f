//! Paths that name a value inside a document, and their written forms.

/// The mapping keys and list indices that lead from the top of a document to a value.
pub(crate) type KeyPath = Vec<String>;

/// Returns `parent` with `key` appended. The key may itself contain dots.
pub(crate) fn child_path(parent: &[String], key: &str) -> KeyPath {
    let mut path = parent.to_vec();
    path.push(key.to_owned());
    path
}

/// Splits a path such as `gates.0.metric`. Empty keys are skipped, so `""` is the whole document.
pub(super) fn from_dotted(dotted: &str) -> KeyPath {
    dotted.split('.').filter(|key| !key.is_empty()).map(String::from).collect()
}

/// Splits a path that a user wrote, in which `gates[0]` means `gates.0`. Empty keys are kept, for the caller to refuse.
pub(crate) fn parse_override_key(key: &str) -> KeyPath {
    let dotted = key.trim().replace('[', ".").replace(']', "");
    dotted.split('.').map(String::from).collect()
}

/// Parses a JSON Pointer (RFC 6901).
pub(super) fn from_pointer(pointer: &str) -> KeyPath {
    pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
}

/// Writes a JSON Pointer (RFC 6901).
pub(super) fn to_pointer(path: &[String]) -> String {
    path.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect()
}
