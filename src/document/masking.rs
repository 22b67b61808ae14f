//! Keeps header values and API keys out of error messages.

use std::ops::Range;

use crate::secrets;

/// The value of a key that contains one of these words is masked in a source line.
const SECRET_KEY_WORDS: [&str; 3] = ["header", "api_key", "authorization"];

/// Returns whether the value at `path` is a header or a key, which is never shown, not even in an error.
pub(super) fn is_secret_path(path: &[String]) -> bool {
    path.iter().flat_map(|key| key.split('.')).any(|key| {
        let key = key.to_lowercase();
        key.starts_with("header") || key.starts_with("api_key") || key == "authorization"
    })
}

/// Returns a line of `text`, with stars in place of whatever may be a header's value or an API key.
///
/// This works on the text and not on the parsed document, because a file that does not parse has secrets too.
pub(super) fn masked_line(text: &str, line_number: usize) -> String {
    let lines: Vec<&str> = text.lines().take(line_number).collect();
    if lines.len() < line_number {
        return String::new();
    }
    let Some((line, lines_above)) = lines.split_last() else { return String::new() };

    let mut masked_from = secret_value_start(line).unwrap_or(line.len());
    if has_secret_parent(line, lines_above) {
        let value_start = line.find(": ").map_or(0, |colon| colon + 1);
        masked_from = masked_from.min(value_start);
    }
    let url_secrets = url_secret_ranges(line);
    let is_masked = |offset: usize| offset >= masked_from || url_secrets.iter().any(|range| range.contains(&offset));
    line.char_indices()
        .map(|(offset, character)| if is_masked(offset) && !character.is_whitespace() { '*' } else { character })
        .collect()
}

/// Returns the byte offset at which the value of the line's first secret key starts.
fn secret_value_start(line: &str) -> Option<usize> {
    let lowercase = line.to_ascii_lowercase();
    let value_start = |word: &&str| {
        let key_start = lowercase.find(word)?;
        let colon = key_start + line[key_start..].find(':')?;
        Some(colon + 1)
    };
    SECRET_KEY_WORDS.iter().filter_map(value_start).min()
}

/// Returns whether `line` is indented under a line that has a secret key.
fn has_secret_parent(line: &str, lines_above: &[&str]) -> bool {
    let mut child_indent = indent_of(line);
    for above in lines_above.iter().rev() {
        if above.trim().is_empty() || indent_of(above) >= child_indent {
            continue;
        }
        if secret_value_start(above).is_some() {
            return true;
        }
        child_indent = indent_of(above);
    }
    false
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// Returns the byte ranges of the credentials and queries in the line's URLs.
fn url_secret_ranges(line: &str) -> Vec<Range<usize>> {
    const SCHEME_END: &str = "://";
    let mut ranges = secrets::secret_ranges_in_urls(line);
    // A URL without its scheme is an error, so its line is shown, and its secrets must be found too.
    if let Some((_, value)) = line.split_once("url:")
        && !value.contains(SCHEME_END)
    {
        let address = value.trim_start_matches([' ', '"', '\'']);
        let address_start = line.len() - address.len();
        let offset_in_line = |offset: usize| address_start + offset - SCHEME_END.len();
        for range in secrets::secret_ranges_in_urls(&format!("{SCHEME_END}{address}")) {
            ranges.push(offset_in_line(range.start)..offset_in_line(range.end));
        }
    }
    ranges
}
