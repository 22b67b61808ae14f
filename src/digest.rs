//! Computes SHA-256 digests, in the lower-case hex that `sha256sum` prints, and checks files against their pins.
//!
//! A pin is the digest that a spec or a catalog says a file must have.

use std::{
    fmt::{Display, Write as _},
    fs::File,
    io::Read,
    path::Path,
};

use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// The number of hex digits in a SHA-256 digest.
const SHA256_HEX_DIGITS: usize = 64;
const READ_BUFFER_BYTES: usize = 256 << 10;

/// Computes the digest of bytes that arrive in pieces.
#[derive(Default)]
pub(crate) struct Hasher(Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// Returns the digest in lower-case hex.
    pub fn finish(self) -> String {
        let mut hex = String::with_capacity(SHA256_HEX_DIGITS);
        for byte in self.0.finalize() {
            let _ = write!(hex, "{byte:02x}");
        }
        hex
    }
}

pub(crate) fn of_bytes(bytes: &[u8]) -> String {
    let mut hasher = Hasher::default();
    hasher.update(bytes);
    hasher.finish()
}

pub(crate) fn of_file(path: &Path) -> Result<String> {
    let read_error = |error| Error::reading(path, &error);
    let mut file = File::open(path).map_err(read_error)?;
    let mut hasher = Hasher::default();
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    loop {
        match file.read(&mut buffer).map_err(read_error)? {
            0 => return Ok(hasher.finish()),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// Fails if the file called `name` is pinned to an `expected` digest that differs from its `actual` one.
pub(crate) fn verify(name: impl Display, expected: Option<&str>, actual: &str) -> Result<()> {
    if let Some(expected) = expected
        && !expected.eq_ignore_ascii_case(actual)
    {
        let message =
            format!("{name} does not match its pin\n  expected SHA-256 {expected}\n     found SHA-256 {actual}");
        return Err(Error::input(message).fix("restore the pinned file, or if the change is meant, update the pin"));
    }
    Ok(())
}

/// Returns whether `text` has the form of a SHA-256 digest.
pub(crate) fn is_sha256(text: &str) -> bool {
    is_hex(text, SHA256_HEX_DIGITS)
}

/// Returns whether `text` consists of exactly this many hex digits.
pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A pin as the user writes it. The schema requires 64 hex digits.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[schemars(inline, description = "A SHA-256 digest, as `sha256sum` prints it.")]
pub(crate) struct Pin(
    #[schemars(pattern(r"^[0-9a-fA-F]{64}$"), example = &"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855")]
    pub String,
);
