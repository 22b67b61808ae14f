//! Reads text files as people really save them: with a byte order mark, or as UTF-16.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

use crate::{
    error::{Error, Result},
    progress::bytes,
};

/// The most that a kind of file may have.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub bytes: u64,
    /// The kind, such as "a grammar".
    pub of: &'static str,
    pub fix: &'static str,
}

/// For a model's JSON files, its chat template and a state's text.
const USUAL: Limit = Limit { bytes: 16 << 20, of: "such a file", fix: "check that this is the right file" };

impl Limit {
    pub fn check(self, path: &Path, length: u64) -> Result<()> {
        if length > self.bytes {
            let cause = format!("{} is larger than the {} that {} may be", path.display(), bytes(self.bytes), self.of);
            return Err(Error::input(cause).fix(self.fix));
        }
        Ok(())
    }

    /// Goes by the size that the file states, which for a pipe or a device is none.
    pub fn check_stated(self, path: &Path) -> Result<()> {
        self.check(path, path.metadata().map_or(0, |facts| facts.len()))
    }

    pub fn read_bytes(self, path: &Path) -> Result<Vec<u8>> {
        self.check_stated(path)?;
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(self.bytes + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::reading(path, &error))?;
        self.check(path, bytes.len() as u64).map(|()| bytes)
    }

    pub fn read(self, path: &Path) -> Result<String> {
        decode(&self.read_bytes(path)?, path)
    }
}

pub(crate) fn read(path: &Path) -> Result<String> {
    USUAL.read(path)
}

pub(crate) fn decode(bytes: &[u8], path: &Path) -> Result<String> {
    refuse_lfs_pointer(bytes, path)?;
    let (encoding, mark) = sniff(bytes);
    let body = &bytes[mark..];
    match encoding.decode_without_bom_handling_and_without_replacement(body) {
        Some(text) => Ok(text.into_owned()),
        None => {
            let (lossy, _) = encoding.decode_without_bom_handling(body);
            let line = 1 + lossy.split('\u{fffd}').next().unwrap_or("").matches('\n').count();
            Err(Error::input(format!("{}:{line}: this is not {} text", path.display(), encoding.name()))
                .fix("save the file as UTF-8"))
        }
    }
}

/// `raw` as UTF-8 without a byte order mark, for files too large to hold. Bytes that are not UTF-8 pass through.
pub(crate) fn decoding(mut raw: impl BufRead, path: &Path) -> Result<impl BufRead> {
    let start = raw.fill_buf().map_err(|error| Error::reading(path, &error))?;
    refuse_lfs_pointer(start, path)?;
    let (encoding, mark) = sniff(start);
    raw.consume(mark);
    let wide = Some(encoding).filter(|&encoding| encoding != UTF_8);
    Ok(BufReader::with_capacity(1 << 16, DecodeReaderBytesBuilder::new().encoding(wide).bom_sniffing(false).build(raw)))
}

/// The encoding of a file that starts with `bytes`, and the length of its byte order mark.
fn sniff(bytes: &[u8]) -> (&'static Encoding, usize) {
    Encoding::for_bom(bytes).unwrap_or(match bytes {
        [1..=255, 0, 1..=255, 0, ..] => (UTF_16LE, 0),
        [0, 1..=255, 0, 1..=255, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    })
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read(path)?).map_err(|error| {
        Error::input(format!("{}: {error}", path.display())).fix("correct the file, or download it again")
    })
}

/// A clone made without Git LFS holds short notes in place of its large files.
pub(crate) fn refuse_lfs_pointer(bytes: &[u8], path: &Path) -> Result<()> {
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(Error::input(format!("{} is a Git LFS pointer, not the file itself", path.display()))
            .fix("run `git lfs pull` in that folder, or name the model by its hub id"));
    }
    Ok(())
}
