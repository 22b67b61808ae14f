//! Turns the problems of a document into one error that shows each at its place in the file.

use std::path::PathBuf;

use super::{
    key_path::KeyPath,
    limits::{ExceededLimit, MAX_PROBLEMS},
    masking,
    problem::{EntryPart, Problem},
    snippet,
    yaml::{ParseError, Position, PositionIndex},
};
use crate::{error::Error, text::escape_for_terminal};

const NO_BREAK_SPACE: char = '\u{a0}';

/// Where a document's values were written: in a file, or in overrides on the command line.
#[derive(Default)]
pub(super) struct DocumentSource {
    /// The path is empty if there is no file.
    pub path: PathBuf,
    pub text: String,
    /// The text as it was parsed, with placeholders for its variables. Its positions are those of `text`.
    pub parsed_text: String,
    /// The paths that `--set` changed.
    pub overridden_paths: Vec<KeyPath>,
    pub flag_paths: Vec<FlagPath>,
}

/// A path whose value came from a flag other than `--set`.
pub(super) struct FlagPath {
    pub flag: &'static str,
    pub path: KeyPath,
}

impl DocumentSource {
    pub fn limit_error(&self, limit: ExceededLimit, position: Option<Position>) -> Error {
        join_messages(&[self.render(position, &limit.message(), limit.fix())])
    }

    pub fn parse_error(&self, error: &ParseError) -> Error {
        if let Some(limit) = error.exceeded_limit {
            return self.limit_error(limit, error.position);
        }
        // The parser places the error for a repeated key at the start of its mapping.
        let position = error
            .position
            .map(|position| PositionIndex::new(&self.parsed_text).find_repeated_key(position).unwrap_or(position));
        let message = format!("this is not valid YAML: {}", error.message);
        join_messages(&[self.render(position, &message, self.syntax_fix(&error.message, position))])
    }

    /// Guesses the slip behind a syntax error.
    fn syntax_fix(&self, message: &str, position: Option<Position>) -> &'static str {
        let line = position.and_then(|position| self.text.lines().nth(position.line.checked_sub(1)?)).unwrap_or("");
        if line.trim_start_matches(' ').starts_with('\t') {
            "indent with spaces, not tabs"
        } else if self.text.contains(NO_BREAK_SPACE) {
            "replace the file's no-break spaces with plain ones"
        } else if self.text.trim_start().starts_with("```") {
            "remove the ``` lines of the Markdown block"
        } else if message.contains("duplicate") {
            "write each key once"
        } else if message.contains("more than one document") {
            "remove the `---` and what follows it"
        } else if message.contains("escape") {
            "use single quotes around text with backslashes"
        } else {
            "check the indentation, brackets and quotes here and just above; quote text that holds `: ` or ` #`"
        }
    }

    /// Reports the first problems: those of the command line, and then those of the file from top to bottom.
    pub fn report(&self, problems: &[Problem]) -> Error {
        let positions = PositionIndex::new(&self.parsed_text);
        let mut located: Vec<(Option<Position>, &Problem)> =
            problems.iter().take(MAX_PROBLEMS).map(|problem| (self.locate(problem, &positions), problem)).collect();
        located.sort_by_key(|(position, _)| *position);

        let mut messages = Vec::new();
        for (position, problem) in located {
            messages.push(match &problem.nested {
                Some(error) => format!("error: {error}"),
                None => match self.flag_that_set(&problem.path) {
                    Some(flag) => render_without_position(flag, &problem.message, &problem.fix),
                    None => self.render(position, &problem.message, &problem.fix),
                },
            });
        }
        if problems.len() > MAX_PROBLEMS {
            messages.push(format!("only {MAX_PROBLEMS} errors are shown"));
        }
        join_messages(&messages)
    }

    fn flag_that_set(&self, path: &[String]) -> Option<&'static str> {
        self.flag_paths.iter().find(|set| path.starts_with(&set.path)).map(|set| set.flag)
    }

    /// Returns the paths that `--set` or another flag changed.
    fn command_line_paths(&self) -> impl Iterator<Item = &KeyPath> {
        self.overridden_paths.iter().chain(self.flag_paths.iter().map(|set| &set.path))
    }

    /// Returns the position of the problem, or else of its nearest parent in the file. `None` is the command line.
    fn locate(&self, problem: &Problem, positions: &PositionIndex) -> Option<Position> {
        let path = &problem.path;
        if self.command_line_paths().any(|overridden| path.starts_with(overridden)) {
            return None;
        }
        if let Some(position) = positions.find(path, problem.points_at) {
            return Some(position);
        }
        // The value is not in the file, so an override of something inside it created it.
        if self.command_line_paths().any(|overridden| overridden.starts_with(path)) {
            return None;
        }
        let nearest_parent = (0..path.len()).rev().find_map(|depth| positions.find(&path[..depth], EntryPart::Key));
        Some(nearest_parent.unwrap_or(Position::START))
    }

    fn render(&self, position: Option<Position>, message: &str, fix: &str) -> String {
        let file_name = self.path.display().to_string();
        let has_file = !file_name.is_empty();
        if let Some(position) = position
            && has_file
        {
            let line_text = masking::masked_line(&self.text, position.line);
            return snippet::render(&file_name, &line_text, position, message, fix);
        }
        let is_only_file = has_file && self.command_line_paths().next().is_none();
        let place = if is_only_file { &file_name } else { "the command line" };
        render_without_position(place, message, fix)
    }
}

fn render_without_position(place: &str, message: &str, fix: &str) -> String {
    format!("error: {}\n --> {place}\n  = fix: {}", escape_for_terminal(message), escape_for_terminal(fix))
}

/// Joins rendered messages into one error. The first "error: " is removed, because the caller prints it.
fn join_messages(messages: &[String]) -> Error {
    let joined = messages.join("\n\n");
    Error::input(joined.strip_prefix("error: ").unwrap_or(&joined))
}
