//! Finds and fills the `{name}` placeholders in the texts of a command.
//!
//! Only a name between braces is a placeholder, so JSON stays as it is. So does a shell's `${name}`, and `{{name}}`
//! stands for the text `{name}`.

/// The name of the free port, which is no var.
pub(super) const PORT: &str = "port";

/// Returns whether `text` can name a var.
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "_-".contains(character))
}

/// Returns the name of a text that is one placeholder and nothing else.
pub(super) fn only_name(text: &str) -> Option<&str> {
    text.strip_prefix('{')?.strip_suffix('}').filter(|name| is_name(name))
}

/// Returns the name of each placeholder in `text`.
pub(super) fn names_in(text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    fill(text, |name| {
        names.push(name);
        String::new()
    });
    names
}

/// Returns `text` with each placeholder replaced by the value of its name. A value is not searched for placeholders.
pub(super) fn fill<'a>(text: &'a str, mut value_of: impl FnMut(&'a str) -> String) -> String {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after_brace)) = rest.split_once('{') {
        filled += before;
        rest = after_brace;
        if let Some(name) = rest.strip_prefix('{').and_then(|inner| leading_name(inner, "}}")) {
            filled += &format!("{{{name}}}");
            rest = &rest["{".len() + name.len() + "}}".len()..];
        } else if let Some(name) = leading_name(rest, "}").filter(|_| !before.ends_with('$')) {
            filled += &value_of(name);
            rest = &rest[name.len() + "}".len()..];
        } else {
            filled.push('{');
        }
    }
    filled + rest
}

/// Returns the name that `text` starts with, if `end` follows it.
fn leading_name<'a>(text: &'a str, end: &str) -> Option<&'a str> {
    let (name, rest) = text.split_at(text.find(['{', '}'])?);
    (is_name(name) && rest.starts_with(end)).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_between_single_braces_is_filled() {
        for (text, expected) in [
            ("--port={port}", "--port=PORT"),
            ("{a}{b-c}", "AB-C"),
            (r#"{"method": "ngram", "n": {count}}"#, r#"{"method": "ngram", "n": COUNT}"#),
            (r#"{"a": {"b": {}}}"#, r#"{"a": {"b": {}}}"#),
            ("{{name}} {{{name}}} {{ name }}", "{name} {{name}} {{ name }}"),
            ("${HOME} {1} {é} {open", "${HOME} {1} {é} {open"),
        ] {
            assert_eq!(fill(text, str::to_uppercase), expected);
        }
    }
}
