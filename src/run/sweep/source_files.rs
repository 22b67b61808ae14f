//! Notices when a file that a sweep's requests are made from changes between two of its points.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::{Value, json};

use crate::{
    analysis::SweepManifest,
    digest,
    error::{Error, Result},
    spec::Spec,
};

/// In a source or a grammar, these keys name a local file or folder.
const PATH_KEYS: [&str; 2] = ["path", "catalog"];

/// From the path of each file or folder to its digest.
type Digests = BTreeMap<String, String>;

/// Returns the digests of the local files that a point's source and grammars name.
pub(super) fn digests(spec: &Spec) -> Result<Digests> {
    let mut paths = Vec::new();
    collect_paths(&json!(spec.settings().source), &mut paths);
    for variant in &spec.variants {
        collect_paths(&json!(variant.settings.request.grammar), &mut paths);
    }
    let mut digests = Digests::new();
    for path in paths {
        if let Some(digest) = digest_of(Path::new(&path))? {
            digests.insert(path, digest);
        }
    }
    Ok(digests)
}

fn collect_paths(value: &Value, paths: &mut Vec<String>) {
    for (key, child) in value.as_object().into_iter().flatten() {
        match child.as_str() {
            Some(path) if PATH_KEYS.contains(&key.as_str()) => paths.push(path.into()),
            _ => collect_paths(child, paths),
        }
    }
}

/// Returns the digest of a file, or of the files in a folder. Anything else has none, and is left for the source to read.
fn digest_of(path: &Path) -> Result<Option<String>> {
    if path.is_file() {
        return digest::of_file(path).map(Some);
    }
    let Ok(entries) = fs::read_dir(path) else { return Ok(None) };
    let mut by_name = Digests::new();
    for entry in entries.flatten().filter(|entry| entry.path().is_file()) {
        by_name.insert(entry.file_name().to_string_lossy().into(), digest::of_file(&entry.path())?);
    }
    Ok(Some(digest::of_bytes(json!(by_name).to_string().as_bytes())))
}

/// Refuses `current` digests if a finished point read one of the same files with another.
pub(super) fn check_unchanged(sweep: &SweepManifest, current: &Digests) -> Result<()> {
    for entry in sweep.points.iter().filter(|entry| entry.is_finished()) {
        let has_changed =
            |path: &&String| current.get(*path).is_some_and(|digest| *digest != entry.source_files[*path]);
        if let Some(path) = entry.source_files.keys().find(has_changed) {
            return Err(Error::input(format!("{path} has changed since the point {} was measured", entry.point))
                .fix("restore it, or run a new sweep, so that all points send the same data"));
        }
    }
    Ok(())
}

/// Refuses to continue a sweep if a file that a finished point read has changed.
pub(super) fn check_all_unchanged(sweep: &SweepManifest) -> Result<()> {
    let mut current = Digests::new();
    for path in sweep.points.iter().filter(|entry| entry.is_finished()).flat_map(|entry| entry.source_files.keys()) {
        if !current.contains_key(path) {
            current.insert(path.clone(), digest_of(Path::new(path))?.unwrap_or_default());
        }
    }
    check_unchanged(sweep, &current)
}
