//! Defines how large a YAML document may be, and counts a document's size against those limits.

use crate::{progress::format_bytes, text::file::FileSizeLimit};

pub(super) const FILE_LIMIT: FileSizeLimit = FileSizeLimit {
    bytes: 1 << 20,
    file_kind: "a spec, a catalog or a config",
    fix: "check that this is the right file; prompts go in a file of their own, under `source`",
};
pub(super) const MAX_DEPTH: usize = 64;
/// Keys count as values too.
pub(super) const MAX_VALUES: usize = 20_000;
/// An error shows at most this many problems.
pub(super) const MAX_PROBLEMS: usize = 50;
const MAX_TEXT_BYTES: usize = 4 << 20;
/// `serde_yaml` parses a number again for each alias of it.
const MAX_DIGITS: usize = 4096;
/// `serde_yaml` compares all pairs of `%TAG` directives.
const MAX_TAG_DIRECTIVES: usize = 16;

/// A limit that a document exceeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ExceededLimit {
    Length,
    Depth,
    Values,
    TextBytes,
    Digits,
    TagDirectives,
    /// An alias refers to an anchor whose name was used before. See `yaml/anchors.rs`.
    ReusedAnchor,
}

impl ExceededLimit {
    pub fn message(self) -> String {
        let expanded = "once its aliases and variables are written out";
        match self {
            Self::Length => format!("the document is longer than {}", format_bytes(FILE_LIMIT.bytes)),
            Self::Depth => format!("this is nested more than {MAX_DEPTH} levels deep"),
            Self::Values => format!("the document has more than {MAX_VALUES} keys and values, {expanded}"),
            Self::TextBytes => {
                format!("the document has more than {} of text, {expanded}", format_bytes(MAX_TEXT_BYTES as u64))
            }
            Self::Digits => format!("the document has a number of more than {MAX_DIGITS} digits"),
            Self::TagDirectives => format!("the document has more than {MAX_TAG_DIRECTIVES} %TAG directives"),
            Self::ReusedAnchor => "this alias names an anchor that is defined more than once".into(),
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::Length | Self::Digits => "shorten it",
            Self::Depth => "nest it less, close its brackets, and use no alias inside its own anchor",
            Self::Values | Self::TextBytes => "use shorter lists and fewer aliases",
            Self::TagDirectives => "remove them",
            Self::ReusedAnchor => "give each anchor a name of its own",
        }
    }
}

/// Checks the limits that can be checked without parsing `text`.
pub(super) fn check_raw_text(text: &str) -> Result<(), ExceededLimit> {
    if text.chars().count() as u64 > FILE_LIMIT.bytes {
        return Err(ExceededLimit::Length);
    }
    let mut digit_runs = text.as_bytes().split(|byte| !byte.is_ascii_digit());
    if digit_runs.any(|digits| digits.len() > MAX_DIGITS) {
        return Err(ExceededLimit::Digits);
    }
    if text.matches("%TAG").count() > MAX_TAG_DIRECTIVES {
        return Err(ExceededLimit::TagDirectives);
    }
    Ok(())
}

/// The running size of a document that is being walked with its aliases expanded.
#[derive(Default)]
pub(super) struct SizeCounter {
    depth: usize,
    values: usize,
    text_bytes: usize,
}

impl SizeCounter {
    /// Counts a key or a value that holds `text_bytes` of text.
    pub fn add_value(&mut self, text_bytes: usize) -> Result<(), ExceededLimit> {
        self.values += 1;
        self.text_bytes += text_bytes;
        self.check()
    }

    /// Counts the start of a list, a mapping or a tagged value.
    pub fn enter_collection(&mut self) -> Result<(), ExceededLimit> {
        self.depth += 1;
        self.add_value(0)
    }

    pub fn leave_collection(&mut self) {
        self.depth -= 1;
    }

    /// Checks what has been counted so far.
    pub fn check(&self) -> Result<(), ExceededLimit> {
        if self.depth > MAX_DEPTH {
            Err(ExceededLimit::Depth)
        } else if self.values > MAX_VALUES {
            Err(ExceededLimit::Values)
        } else if self.text_bytes > MAX_TEXT_BYTES {
            Err(ExceededLimit::TextBytes)
        } else {
            Ok(())
        }
    }
}
