//! Renders an error under the source line that has it.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::yaml::Position;
use crate::text::escape_for_terminal;

/// Renders one message that starts with "error: ", and underlines the token of `line_text` at `position`.
pub(super) fn render(file_name: &str, line_text: &str, position: Position, message: &str, fix: &str) -> String {
    let token_start = position.byte_offset_in(line_text);
    let token_end = token_start + token_length(&line_text[token_start..]);
    let snippet = Snippet::source(line_text)
        .line_start(position.line)
        .path(file_name)
        .annotation(AnnotationKind::Primary.span(token_start..token_end));
    let report = Level::ERROR
        .primary_title(escape_for_terminal(message))
        .element(snippet)
        .element(Level::HELP.with_name("fix").message(escape_for_terminal(fix)));
    Renderer::plain().render(&[report])
}

/// Returns the length in bytes of the scalar or the key at the start of `text`.
pub(super) fn token_length(text: &str) -> usize {
    let length = match text.chars().next() {
        // The length includes both quotes.
        Some(quote @ ('"' | '\'')) => text[1..].find(quote).map(|inner_length| inner_length + 2),
        Some('[' | '{') => Some(1),
        Some('$') => text.find('}').map(|brace| brace + 1),
        _ => [": ", " #", ",", "}", "]"].iter().filter_map(|delimiter| text.find(delimiter)).min(),
    };
    length.unwrap_or_else(|| text.trim_end().trim_end_matches(':').len())
}
