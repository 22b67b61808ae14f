//! Records the digest of a downloaded file, so that later damage to it is noticed without the network.

use std::{
    fs,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use super::cache;
use crate::digest;

/// A file up to this size is hashed on every use. A larger one is hashed only if its size or modification time has
/// changed, because hashing a model's weights takes many seconds.
const MAX_ALWAYS_HASHED_BYTES: u64 = 64 << 20;

/// A small file with the digest of a cached file, and with that file's size and modification time when it last matched.
pub(super) struct ChecksumFile {
    path: PathBuf,
}

/// The contents of a [`ChecksumFile`].
struct RecordedChecksum {
    sha256: String,
    size_and_mtime: String,
}

impl ChecksumFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }

    /// Records that `file`, as it is now, has the digest `sha256`.
    pub fn write(&self, file: &Path, sha256: &str) {
        cache::write_metadata(&self.path, &format!("{sha256} {}", size_and_mtime(file).unwrap_or_default()));
    }

    /// Returns whether `file` still has the digest with which it was downloaded, or true if that was never known.
    pub fn is_intact(&self, file: &Path) -> bool {
        let recorded = self.read();
        let recorded_sha256 = recorded.as_ref().map(|recorded| recorded.sha256.clone());
        let Some(expected) = recorded_sha256.or_else(|| sha256_from_blob_name(file)) else {
            return true;
        };

        let is_unmodified = recorded.is_some_and(|recorded| size_and_mtime(file) == Some(recorded.size_and_mtime));
        if is_unmodified && file.metadata().is_ok_and(|metadata| metadata.len() > MAX_ALWAYS_HASHED_BYTES) {
            return true;
        }

        let has_expected_digest = digest::of_file(file).is_ok_and(|actual| actual.eq_ignore_ascii_case(&expected));
        if has_expected_digest && !is_unmodified {
            self.write(file, &expected);
        }
        has_expected_digest
    }

    fn read(&self) -> Option<RecordedChecksum> {
        let text = fs::read_to_string(&self.path).ok()?;
        let (sha256, size_and_mtime) = text.split_once(' ')?;
        digest::is_sha256(sha256)
            .then(|| RecordedChecksum { sha256: sha256.into(), size_and_mtime: size_and_mtime.into() })
    }
}

/// Returns a file's size and modification time, in the form in which a [`ChecksumFile`] stores them.
fn size_and_mtime(file: &Path) -> Option<String> {
    let metadata = file.metadata().ok()?;
    let mtime = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(format!("{} {}", metadata.len(), mtime.as_nanos()))
}

/// Returns the digest of a large file in Hugging Face's own cache, where it is a link to a blob named by its digest.
fn sha256_from_blob_name(file: &Path) -> Option<String> {
    let blob = file.read_link().ok()?;
    let name = blob.file_name()?.to_str()?;
    digest::is_sha256(name).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_file_is_hashed_only_once_it_has_changed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights");
        let file = fs::File::create(&path).unwrap();
        file.set_len(MAX_ALWAYS_HASHED_BYTES + 1).unwrap();

        // The recorded digest is wrong, so the file passes only as long as it is not hashed.
        let checksum = ChecksumFile::new(folder.path().join("checksum"));
        checksum.write(&path, &"a".repeat(64));
        assert!(checksum.is_intact(&path));

        file.set_modified(UNIX_EPOCH).unwrap();
        assert!(!checksum.is_intact(&path));
    }
}
