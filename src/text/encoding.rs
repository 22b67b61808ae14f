//! Decodes the bytes of a text file, and rejects files that are not text.
//!
//! A byte order mark selects UTF-16 or UTF-8. A file without one is UTF-8. The encoding is never guessed.

use std::{
    char::REPLACEMENT_CHARACTER,
    io::{BufRead, BufReader, Cursor, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{Error, Result};

const BUFFER_BYTES: usize = 64 << 10;
/// The length of the start of a file that must have no NUL character. A stray one later on is part of the text.
const CHECKED_START_BYTES: usize = 64 << 10;

/// Returns a reader that strips a byte order mark and converts UTF-16 to UTF-8.
///
/// Invalid UTF-8 passes through unchanged, so that it can be reported. Invalid UTF-16 becomes U+FFFD.
fn decoder(raw: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(raw)
}

/// Decodes `bytes`, the whole contents of the file at `path`. Invalid text is an error that names its line.
pub(super) fn decode(bytes: &[u8], path: &Path) -> Result<String> {
    let mut decoded = Vec::with_capacity(bytes.len());
    decoder(bytes).read_to_end(&mut decoded).map_err(|error| Error::reading(path, &error))?;
    reject_lfs_pointer(&decoded, path)?;
    reject_nul(&decoded[..decoded.len().min(CHECKED_START_BYTES)], path)?;

    let text = String::from_utf8(decoded).map_err(|error| {
        let valid_part = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        invalid_text_error(path, valid_part, "this is not UTF-8 text")
    })?;
    // In a UTF-8 file, U+FFFD is part of the text. In any other, the decoder may have put it in place of invalid bytes.
    if let Some(offset) = text.find(REPLACEMENT_CHARACTER)
        && str::from_utf8(bytes).is_err()
    {
        return Err(invalid_text_error(path, &text.as_bytes()[..offset], "this UTF-16 text has a damaged character"));
    }
    Ok(text)
}

/// Returns a reader that decodes `raw` as it goes, for a file that is too large to hold in memory.
///
/// Only the start of the file is validated here. The caller's parser must reject invalid UTF-8.
pub(crate) fn decoding_reader(raw: impl BufRead, path: &Path) -> Result<impl BufRead> {
    let mut decoded = decoder(raw);
    let mut start = Vec::new();
    let mut start_reader = decoded.by_ref().take(CHECKED_START_BYTES as u64);
    start_reader.read_to_end(&mut start).map_err(|error| Error::reading(path, &error))?;
    reject_lfs_pointer(&start, path)?;

    // A crash can leave zeros at the end of a records file, whose earlier lines must stay readable.
    let last_non_zero = start.iter().rposition(|&byte| byte != 0).unwrap_or(0);
    reject_nul(&start[..last_non_zero], path)?;

    Ok(BufReader::with_capacity(BUFFER_BYTES, Cursor::new(start).chain(decoded)))
}

/// Fails if `bytes` start like a Git LFS pointer, which a clone made without Git LFS has in place of a large file.
pub(crate) fn reject_lfs_pointer(bytes: &[u8], path: &Path) -> Result<()> {
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(Error::input(format!("{} is a Git LFS pointer, not the file itself", path.display()))
            .fix("run `git lfs pull` in that folder, or name the model by its hub id"));
    }
    Ok(())
}

/// Fails if `text` has a NUL character.
///
/// NUL is valid UTF-8, so UTF-16 without a byte order mark would otherwise pass as text with a NUL beside each letter.
fn reject_nul(text: &[u8], path: &Path) -> Result<()> {
    if let Some(offset) = memchr::memchr(0, text) {
        let cause = "this is not UTF-8 text: it has a NUL character, \
                     so it may be binary data or UTF-16 without a byte order mark";
        return Err(invalid_text_error(path, &text[..offset], cause));
    }
    Ok(())
}

/// Returns an error that names the line on which `text_before` ends.
fn invalid_text_error(path: &Path, text_before: &[u8], cause: &str) -> Error {
    let line = 1 + memchr::memchr_iter(b'\n', text_before).count();
    Error::input(format!("{}:{line}: {cause}", path.display())).fix("save the file as UTF-8")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16_le(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    fn utf16_be(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_be_bytes).collect()
    }

    fn decode_whole(bytes: &[u8]) -> Result<String, String> {
        decode(bytes, Path::new("a.txt")).map_err(|error| error.to_string())
    }

    fn decode_streamed(bytes: &[u8]) -> Result<Vec<u8>, String> {
        let mut reader = decoding_reader(bytes, Path::new("a.txt")).map_err(|error| error.to_string())?;
        let mut decoded = Vec::new();
        reader.read_to_end(&mut decoded).unwrap();
        Ok(decoded)
    }

    #[test]
    fn a_byte_order_mark_selects_the_encoding_and_is_stripped() {
        let longer_than_the_buffer = "é 東京 🙂\n".repeat(BUFFER_BYTES / 8);
        for text in ["", "a", "é 東京 🙂\n", &longer_than_the_buffer] {
            let marked = format!("\u{feff}{text}");
            for bytes in [text.into(), utf16_le(&marked), utf16_be(&marked), marked.into_bytes()] {
                assert_eq!(decode_whole(&bytes).unwrap(), text);
                assert_eq!(decode_streamed(&bytes).unwrap(), text.as_bytes());
            }
        }
    }

    #[test]
    fn utf16_without_a_byte_order_mark_is_an_error() {
        for text in ["prompt\nhello\n", "{\"text\": \"é\"}", "上海\nprompt\nhello\n"] {
            for bytes in [utf16_le(text), utf16_be(text)] {
                for message in [decode_whole(&bytes).unwrap_err(), decode_streamed(&bytes).unwrap_err()] {
                    assert!(message.starts_with("a.txt:"), "{message}");
                    assert!(message.contains("UTF-16 without a byte order mark"), "{message}");
                    assert!(message.ends_with("fix: save the file as UTF-8"), "{message}");
                }
            }
        }
    }

    #[test]
    fn invalid_utf8_is_never_replaced() {
        for mark in ["", "\u{feff}"] {
            let bytes = [mark.as_bytes(), b"a\ncaf\xe9"].concat();
            assert!(decode_whole(&bytes).unwrap_err().starts_with("a.txt:2: this is not UTF-8 text"));
            assert_eq!(decode_streamed(&bytes).unwrap(), b"a\ncaf\xe9");
        }
    }

    #[test]
    fn invalid_utf16_in_a_whole_file_is_an_error() {
        let unpaired_surrogate: &[u8] = b"\x00\xd8b\x00";
        let half_a_code_unit: &[u8] = b"b";
        for ending in [unpaired_surrogate, half_a_code_unit] {
            let bytes = [&utf16_le("\u{feff}a\n"), ending].concat();
            assert!(decode_whole(&bytes).unwrap_err().starts_with("a.txt:2: this UTF-16 text has a damaged character"));
        }
    }

    #[test]
    fn a_utf8_file_may_contain_the_replacement_character() {
        assert_eq!(decode_whole("a\u{fffd}".as_bytes()).unwrap(), "a\u{fffd}");
    }

    #[test]
    fn a_stray_nul_after_the_start_is_part_of_the_text() {
        let text = "a".repeat(CHECKED_START_BYTES) + "\0b";
        assert_eq!(decode_whole(text.as_bytes()).unwrap(), text);
        assert_eq!(decode_streamed(text.as_bytes()).unwrap(), text.as_bytes());
    }

    #[test]
    fn a_streamed_file_may_end_in_zeros() {
        assert_eq!(decode_streamed(b"{}\n\0\0\0").unwrap(), b"{}\n\0\0\0");
    }
}
