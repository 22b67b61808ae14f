//! Locates the download cache, and writes the small metadata files that it keeps beside the downloads.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::env::non_empty_var;
use crate::error::{Error, Result};

/// Returns `$XDG_CACHE_HOME/inferlab`, or the platform's equivalent.
pub(crate) fn root() -> Result<PathBuf> {
    match non_empty_var("XDG_CACHE_HOME").map(PathBuf::from).or_else(dirs::cache_dir) {
        Some(user_cache) => Ok(user_cache.join("inferlab")),
        None => Err(Error::unavailable("there is no folder to cache downloads in").fix("set XDG_CACHE_HOME")),
    }
}

/// Writes a small file that saves a request or a hash on the next run.
///
/// A failure is ignored, because a read-only cache only means that the work is done again.
pub(crate) fn write_metadata(path: &Path, text: &str) {
    let _ = write_atomically(path, text);
}

/// Writes a file whole or not at all, and makes its folder.
pub(crate) fn write_atomically(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let file = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&file, text)?;
    file.persist(path)?;
    Ok(())
}
