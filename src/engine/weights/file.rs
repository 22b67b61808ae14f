//! Reads byte ranges of a weights file. Files are never memory-mapped, so a model is never in memory twice.

use std::{
    fmt::Display,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    error::{Error, Result},
    text::encoding::reject_lfs_pointer,
};

/// This many bytes at the start of a file are enough to tell its format.
const SIGNATURE_BYTES: u64 = 64;

/// An open weights file, which its tensors share.
pub(super) struct WeightsFile {
    pub handle: File,
    pub path: PathBuf,
    pub length: u64,
}

impl WeightsFile {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let handle = File::open(path).map_err(|error| Error::reading(path, &error))?;
        let length = handle.metadata().map_err(|error| Error::reading(path, &error))?.len();
        Ok(Arc::new(Self { handle, path: path.into(), length }))
    }

    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        read_exact_at(&self.handle, offset, out).map_err(|error| Error::reading(&self.path, &error))
    }

    /// Returns the first bytes, which identify the format. A Git LFS pointer is an error.
    pub fn read_signature(&self) -> Result<Vec<u8>> {
        let mut signature = vec![0; self.length.min(SIGNATURE_BYTES) as usize];
        self.read_at(0, &mut signature)?;
        reject_lfs_pointer(&signature, &self.path)?;
        Ok(signature)
    }

    /// Returns an error about the file's content. `cause` completes a sentence that starts with the path.
    pub fn error(&self, cause: impl Display) -> Error {
        Error::input(format!("{} {cause}", self.path.display())).fix("delete it and download it again")
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset)
}

#[cfg(not(unix))]
fn read_exact_at(mut file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    use std::io::{Read, Seek};

    // Threads share the file's position, so nothing may come between a seek and its read.
    static SEEK_LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _guard = SEEK_LOCK.lock();
    file.seek(io::SeekFrom::Start(offset))?;
    file.read_exact(out)
}
