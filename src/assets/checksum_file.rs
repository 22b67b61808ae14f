//! What a cached file was when it arrived, so that damage is noticed without the network.

use std::{
    fs,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use super::download::remember;
use crate::digest;

/// A larger file is hashed only if its size or its time has changed, as a model's weights take many seconds.
const ALWAYS_HASHED: u64 = 64 << 20;

/// A note of a file's digest, and of its size and time when it last had that digest.
pub(super) struct ChecksumFile(pub PathBuf);

impl ChecksumFile {
    pub fn set(&self, file: &Path, sha256: &str) {
        remember(&self.0, &format!("{sha256} {}", stamp(file).unwrap_or_default()));
    }

    /// Whether `file` is as it arrived. One whose digest was never known passes.
    pub fn holds(&self, file: &Path) -> bool {
        let note = fs::read_to_string(&self.0).unwrap_or_default();
        let noted = note.split_once(' ').filter(|(sha256, _)| digest::is_hex(sha256, 64));
        let Some(expected) = noted.map(|(sha256, _)| sha256.to_owned()).or_else(|| blob_name(file)) else {
            return true;
        };
        let is_untouched = noted.is_some_and(|(_, then)| stamp(file).is_some_and(|now| now == then));
        if is_untouched && file.metadata().is_ok_and(|facts| facts.len() > ALWAYS_HASHED) {
            return true;
        }
        let is_intact = digest::of_file(file).is_ok_and(|actual| actual.eq_ignore_ascii_case(&expected));
        if is_intact && !is_untouched {
            self.set(file, &expected);
        }
        is_intact
    }
}

fn stamp(file: &Path) -> Option<String> {
    let facts = file.metadata().ok()?;
    Some(format!("{} {}", facts.len(), facts.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos()))
}

/// In Hugging Face's own cache, a large file is a link to one that is named by its digest.
fn blob_name(file: &Path) -> Option<String> {
    Some(file.read_link().ok()?.file_name()?.to_str()?.to_owned()).filter(|name| digest::is_hex(name, 64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_file_is_hashed_only_once_it_has_changed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, seal) = (folder.path().join("weights"), ChecksumFile(folder.path().join("seal")));
        let file = fs::File::create(&path).unwrap();
        file.set_len(ALWAYS_HASHED + 1).unwrap();
        seal.set(&path, &"a".repeat(64));
        assert!(seal.holds(&path));
        file.set_modified(UNIX_EPOCH).unwrap();
        assert!(!seal.holds(&path));
    }
}
