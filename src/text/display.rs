//! Prepares values for messages and reports: escapes untrusted text, shortens long text, and names enum variants.

/// Escapes text from a file or a server, so that it cannot control a terminal or a CI runner when it is printed.
pub(crate) fn escape_for_terminal(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || is_bidi_control(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }

    // CI runners treat a leading `::`, and `##[` anywhere in a log, as a command.
    if escaped.trim_start().starts_with("::") {
        escaped = escaped.replacen("::", "\\::", 1);
    }
    escaped.replace("##[", "##\\[")
}

/// Returns whether `character` reorders the text around it.
fn is_bidi_control(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns the name with which a unit variant is serialized.
pub(crate) fn serialized_name(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}

/// Returns the first `max_chars` characters of `text`, with an ellipsis if there were more.
pub(crate) fn excerpt(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
