//! Reads whole text and JSON files, up to a size limit for each kind of file.

use std::{fs::File, io::Read, path::Path};

use serde::de::DeserializeOwned;

use super::encoding::decode;
use crate::{
    error::{Error, Result},
    progress,
};

/// The maximum size of a kind of file, with the wording of the error for a larger one.
#[derive(Clone, Copy)]
pub(crate) struct FileSizeLimit {
    pub bytes: u64,
    /// The kind of file as the error names it, such as "a grammar".
    pub file_kind: &'static str,
    /// The fix that the error suggests.
    pub fix: &'static str,
}

/// The limit for a model's JSON files, its chat template and the text of an initial state.
const DEFAULT_LIMIT: FileSizeLimit =
    FileSizeLimit { bytes: 16 << 20, file_kind: "such a file", fix: "check that this is the right file" };

impl FileSizeLimit {
    /// Fails if the file's metadata shows it to be too large. A pipe or a device reports no size, and so passes.
    pub fn check_metadata_size(self, path: &Path) -> Result<()> {
        let length = path.metadata().map_or(0, |metadata| metadata.len());
        self.check_length(path, length)
    }

    /// Reads a file's bytes. Reading stops at the limit, even for a pipe or a device that never ends.
    pub fn read_bytes(self, path: &Path) -> Result<Vec<u8>> {
        self.check_metadata_size(path)?;

        let read_error = |error| Error::reading(path, &error);
        let file = File::open(path).map_err(read_error)?;
        let mut contents = Vec::new();
        file.take(self.bytes + 1).read_to_end(&mut contents).map_err(read_error)?;

        self.check_length(path, contents.len() as u64)?;
        Ok(contents)
    }

    /// Reads a text file, which is in UTF-8 or has a byte order mark.
    pub fn read_text(self, path: &Path) -> Result<String> {
        decode(&self.read_bytes(path)?, path)
    }

    fn check_length(self, path: &Path, length: u64) -> Result<()> {
        if length > self.bytes {
            let max_size = progress::format_bytes(self.bytes);
            let message = format!("{} is larger than the {max_size} that {} may be", path.display(), self.file_kind);
            return Err(Error::input(message).fix(self.fix));
        }
        Ok(())
    }
}

/// Reads a text file of up to the default size limit.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    DEFAULT_LIMIT.read_text(path)
}

/// Reads a JSON file of up to the default size limit.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|error| {
        Error::input(format!("{}: {error}", path.display())).fix("correct the file, or download it again")
    })
}
