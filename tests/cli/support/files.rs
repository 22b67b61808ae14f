//! Finds, lists, hashes and builds the files that tests read.

use std::{
    fs,
    path::{Path, PathBuf},
};

use sha2::Digest;

/// Returns the absolute form of a path that is relative to the repository's root.
pub fn repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Lists the entries of a folder, sorted by name.
pub fn sorted_paths(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Returns the SHA-256 digest in lowercase hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    sha2::Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Encodes the start of a safetensors file: the length of the JSON header, and then the header.
#[cfg(unix)]
pub fn safetensors_header(header: &serde_json::Value) -> Vec<u8> {
    let text = header.to_string();
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}
