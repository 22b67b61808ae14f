//! Parses the vocabulary file of RWKV's World tokenizer, which comes in two formats.
//!
//! One is a JSON object from each id to a string or an array of bytes. The other has a line for each token, with its
//! id, a Python string or bytes literal, and its length in bytes: `3 b'\xc3' 1`.

use std::{collections::BTreeMap, fmt::Display, str::Chars};

use serde::Deserialize;

use crate::error::{Error, Result};

/// The tokenizer keeps a table that is indexed by id, so the ids must be bounded.
const MAX_TOKEN_ID: u32 = 1 << 24;

/// A token in the JSON format.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a token is neither a string nor an array of bytes")]
enum JsonToken {
    Text(String),
    Bytes(Vec<u8>),
}

impl JsonToken {
    fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.into_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

/// Returns whether `text` starts with an id, as both formats do and a `tokenizer.json` does not.
pub(super) fn is_vocabulary(text: &str) -> bool {
    let first_word = text.trim_start_matches(|c: char| c.is_whitespace() || "{\"".contains(c));
    first_word.starts_with(|c: char| c.is_ascii_digit())
}

/// Returns the bytes of each token, by id.
pub(super) fn parse(text: &str) -> Result<BTreeMap<u32, Vec<u8>>> {
    let vocabulary = if text.trim_start().starts_with('{') { parse_json(text)? } else { parse_lines(text)? };
    if let Some(id) = vocabulary.keys().find(|&&id| id > MAX_TOKEN_ID) {
        return Err(vocabulary_error(format!("id {id} is above {MAX_TOKEN_ID}")));
    }
    Ok(vocabulary)
}

fn parse_json(text: &str) -> Result<BTreeMap<u32, Vec<u8>>> {
    let tokens: BTreeMap<u32, JsonToken> = serde_json::from_str(text).map_err(vocabulary_error)?;
    Ok(tokens.into_iter().map(|(id, token)| (id, token.into_bytes())).collect())
}

fn parse_lines(text: &str) -> Result<BTreeMap<u32, Vec<u8>>> {
    let mut vocabulary = BTreeMap::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() {
            continue;
        }
        let (id, bytes) = parse_line(line).ok_or_else(|| {
            vocabulary_error(format!("line {number} is not an id, a quoted token and its length in bytes"))
        })?;
        vocabulary.insert(id, bytes);
    }
    Ok(vocabulary)
}

/// Returns the id and the bytes of the token on `line`.
fn parse_line(line: &str) -> Option<(u32, Vec<u8>)> {
    let (id, rest) = line.split_once(' ')?;
    let (literal, length) = rest.rsplit_once(' ')?;
    let bytes = parse_python_literal(literal)?;
    if length.parse() != Ok(bytes.len()) {
        return None;
    }
    Some((id.parse().ok()?, bytes))
}

/// Returns the bytes of a literal such as `b'\xc3'`, or the UTF-8 encoding of one such as `'\xa0 é'`.
fn parse_python_literal(literal: &str) -> Option<Vec<u8>> {
    let is_bytes_literal = literal.starts_with('b');
    let quoted = literal.strip_prefix('b').unwrap_or(literal);
    let quote = quoted.chars().next().filter(|c| matches!(c, '\'' | '"'))?;
    let mut chars = quoted[1..].strip_suffix(quote)?.chars();

    let mut bytes = Vec::new();
    while let Some(character) = chars.next() {
        let code = if character == '\\' { parse_escape(&mut chars)? } else { character.into() };
        if is_bytes_literal {
            bytes.push(code.try_into().ok()?);
        } else {
            bytes.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes());
        }
    }
    Some(bytes)
}

/// Consumes what follows a backslash, and returns the code point or byte that it stands for.
fn parse_escape(chars: &mut Chars) -> Option<u32> {
    match chars.next()? {
        'n' => Some('\n'.into()),
        'r' => Some('\r'.into()),
        't' => Some('\t'.into()),
        'x' => parse_hex(chars, 2),
        'u' => parse_hex(chars, 4),
        'U' => parse_hex(chars, 8),
        other => Some(other.into()),
    }
}

fn parse_hex(chars: &mut Chars, digits: usize) -> Option<u32> {
    let mut value = 0;
    for _ in 0..digits {
        value = value * 16 + chars.next()?.to_digit(16)?;
    }
    Some(value)
}

fn vocabulary_error(cause: impl Display) -> Error {
    Error::input(format!("not a usable World vocabulary: {cause}")).fix("download it again")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_give_the_same_tokens() {
        let json = r#"{"1": "a", "2": "'\n", "3": [195], "4": "\u00a0 é", "6": "ab", "7": "abab", "8": "b"}"#;
        let lines = "1 'a' 1\r\n2 \"'\\n\" 2\n3 b'\\xc3' 1\n4 '\\xa0 é' 5\n6 'ab' 2\n7 'a\\u0062ab' 4\n8 'b' 1\n";
        assert_eq!(parse(json).unwrap(), parse(lines).unwrap());
    }

    #[test]
    fn a_wrong_length_is_an_error_that_names_its_line() {
        assert!(parse("1 'a' 1\n2 'bc' 1").unwrap_err().to_string().contains("line 2"));
    }
}
