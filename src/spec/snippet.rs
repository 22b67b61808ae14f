//! Draws a problem under the line that has it.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::yaml::Position;
use crate::{secrets, text::printable};

/// One message, starting with "error: ".
pub(super) fn draw(file: &str, line_text: &str, (line, column): Position, message: &str, fix: &str) -> String {
    let start = line_text.char_indices().nth(column.saturating_sub(1)).map_or(line_text.len(), |(at, _)| at);
    let snippet = Snippet::source(line_text).line_start(line).path(file);
    let report = Level::ERROR
        .primary_title(printable(message))
        .element(snippet.annotation(AnnotationKind::Primary.span(start..start + token_length(&line_text[start..]))))
        .element(Level::HELP.with_name("fix").message(printable(fix)));
    Renderer::plain().render(&[report])
}

/// The bytes of the scalar or key that starts `rest`.
pub(super) fn token_length(rest: &str) -> usize {
    let end = match rest.chars().next() {
        Some(quote @ ('"' | '\'')) => rest[1..].find(quote).map(|end| end + 2),
        Some('[' | '{') => Some(1),
        Some('$') => rest.find('}').map(|end| end + 1),
        _ => [": ", " #", ",", "}", "]"].iter().filter_map(|stop| rest.find(stop)).min(),
    };
    end.unwrap_or_else(|| rest.trim_end().trim_end_matches(':').len())
}

/// Line `number` of `text`, with stars for whatever may be a header's value or a key.
///
/// This works on the text and not on the parsed document, as a file that does not parse has secrets too.
pub(super) fn masked_line(text: &str, number: usize) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    // Where the value of the line's first secret key starts.
    let secret = |line: &str| {
        let lower = line.to_ascii_lowercase();
        let keys = ["header", "api_key", "authorization"].iter().filter_map(|word| lower.find(word));
        keys.filter_map(|at| Some(at + line[at..].find(':')? + 1)).min()
    };
    let lines: Vec<&str> = text.lines().take(number).collect();
    let Some((line, above)) = lines.split_last().filter(|_| lines.len() == number) else { return String::new() };
    let mut depth = indent(line);
    let mut parents = above.iter().rev().filter(|parent| !parent.trim().is_empty()).filter(|parent| {
        let outer = indent(parent) < depth;
        depth = depth.min(indent(parent));
        outer
    });
    let nested = parents.any(|parent| secret(parent).is_some()).then(|| line.find(": ").map_or(0, |colon| colon + 1));
    let from = [nested, secret(line)].into_iter().flatten().min().unwrap_or(line.len());
    let mut url_keys = secrets::keys_in_urls(line);
    if let Some((_, value)) = line.split_once("url:").filter(|(_, value)| !value.contains("://")) {
        // A URL without its scheme is an error, and its line is then shown.
        let address = value.trim_start_matches([' ', '"', '\'']);
        let shift = |at: usize| at + line.len() - address.len() - "://".len();
        let found = secrets::keys_in_urls(&format!("://{address}"));
        url_keys.extend(found.into_iter().map(|range| shift(range.start)..shift(range.end)));
    }
    let hidden = |at: usize| at >= from || url_keys.iter().any(|range| range.contains(&at));
    line.char_indices().map(|(at, c)| if hidden(at) && !c.is_whitespace() { '*' } else { c }).collect()
}
