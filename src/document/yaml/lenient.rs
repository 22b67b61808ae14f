//! Builds the outline of a text that `serde_yaml` accepts but that is not strictly YAML 1.2.
//!
//! People write such texts: a `]` at the start of a line, quoted text that continues without indentation, or a comment
//! with no space before it. `saphyr-parser` stops there, so a copy of the text is corrected and parsed again.

use super::outline::{Outline, Position};

/// A line that is not indented enough gets this many more spaces, which puts it inside any plausible block.
const EXTRA_INDENT: usize = 128;

/// Each correction parses the text again, so corrections stop once this many bytes have been parsed.
const MAX_PARSED_BYTES: usize = 16 << 20;

/// Returns as much of the outline as can be read, with positions in the original `text`.
pub(super) fn parse_outline(text: &str) -> Outline {
    let mut best = Outline::parse(text);
    let mut error_position = best.error_position;
    let mut copy = CorrectedText::new(text);
    let mut parsed_bytes = 0;
    while let Some(position) = error_position
        && parsed_bytes < MAX_PARSED_BYTES
        && let Some(corrected) = copy.correct(position)
    {
        parsed_bytes += corrected.len();
        let mut outline = Outline::parse(&corrected);
        error_position = outline.error_position;
        if outline.nodes.len() > best.nodes.len() {
            for node in &mut outline.nodes {
                node.position = copy.original_position(node.position);
            }
            best = outline;
        }
    }
    best
}

struct Line {
    text: String,
    /// The number of spaces that were put in front of the original line.
    added_indent: usize,
}

struct CorrectedText {
    lines: Vec<Line>,
}

impl CorrectedText {
    fn new(text: &str) -> Self {
        Self { lines: text.split('\n').map(|line| Line { text: line.into(), added_indent: 0 }).collect() }
    }

    /// Makes one correction for an error at `position`. Returns the new text, or `None` if nothing is left to try.
    fn correct(&mut self, position: Position) -> Option<String> {
        let (line, later_lines) = self.lines.get_mut(position.line - 1..)?.split_first_mut()?;
        let offset = position.byte_offset_in(&line.text);
        let (before, rest) = line.text.split_at(offset);
        // The error for a later line of quoted text is at its opening quote.
        let is_about_later_line = rest.starts_with(['"', '\'']) && !before.trim().is_empty();
        if rest.starts_with('#') {
            // A comment follows a token with no space between them.
            line.text.truncate(offset);
        } else if ["-,", "-]", "-}"].iter().any(|lone_dash| rest.starts_with(lone_dash)) {
            // A lone dash inside brackets is text to `serde_yaml`.
            line.text.replace_range(offset..=offset, "_");
        } else if line.added_indent == 0 && !is_about_later_line {
            line.indent();
        } else {
            later_lines.iter_mut().find(|line| line.added_indent == 0)?.indent();
        }
        let lines: Vec<&str> = self.lines.iter().map(|line| line.text.as_str()).collect();
        Some(lines.join("\n"))
    }

    fn original_position(&self, position: Position) -> Position {
        let added_indent = self.lines.get(position.line - 1).map_or(0, |line| line.added_indent);
        Position { column: position.column.saturating_sub(added_indent).max(1), ..position }
    }
}

impl Line {
    fn indent(&mut self) {
        self.text.insert_str(0, &" ".repeat(EXTRA_INDENT));
        self.added_indent = EXTRA_INDENT;
    }
}
