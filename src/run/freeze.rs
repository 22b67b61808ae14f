//! Writes a population to a file of its own.

use std::{fmt, fs, path::Path};

use serde_json::{Value, json};

use super::prepare::Workload;
use crate::{
    assets::local_path,
    digest::{self, Pin},
    error::{Error, Result},
    progress::Progress,
    results::folder::{MANIFEST, replace},
    spec::{self, Replay, Source, Spec},
    text::printable,
};

/// A frozen population. `Display` gives its digest, and the YAML that replays it.
pub struct Frozen {
    sha256: String,
    heading: String,
    /// The `load` and `cache` that cut the file into the same slices.
    pacing: Value,
    block: Value,
}

/// Makes a spec's population and writes it to `path`, whole or not at all. It contacts no target.
pub fn freeze(spec: &Spec, path: &Path, progress: &dyn Progress) -> Result<Frozen> {
    let spec = spec.settings();
    let population = Workload::offline(spec, progress)?.0.population;
    let path = local_path(path, Path::new("."));
    let is_source =
        |source: &String| *source != population.sha256 && digest::of_file(&path).is_ok_and(|there| there == *source);
    if population.provenance.sha256.as_ref().is_some_and(is_source) {
        return Err(Error::input(format!("{} holds the source's own data, which would be lost", path.display()))
            .fix("name another file with `-o`"));
    }
    if path.exists() && path.with_file_name(MANIFEST).exists() {
        return Err(Error::input(format!(
            "{} is part of a results folder, which is never overwritten",
            path.display()
        ))
        .fix("name another file with `-o`"));
    }
    fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).map_err(|error| Error::writing(&path, &error))?;
    replace(&path, |out| population.write(out))?;

    let heading = format!("{} entries in {}", population.entries.len(), path.display());
    let replay = Replay {
        path,
        expected_sha256: Some(Pin(population.sha256.clone())),
        prefix_sharing: spec.source.prefix_sharing(),
        images: spec.source.images().cloned(),
    };
    Ok(Frozen {
        sha256: population.sha256,
        heading,
        pacing: json!({"load": spec.load, "cache": spec.cache}),
        block: json!({"source": Source::Replay(replay)}),
    })
}

impl Frozen {
    /// The file's SHA-256.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }
}

impl fmt::Display for Frozen {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "# {}\n# sha256 {}", printable(&self.heading), self.sha256)?;
        out.write_str(&spec::to_yaml(self.block.clone()))?;
        writeln!(out, "# For each case to send the entries that it has now, keep these too:")?;
        ["load", "cache"]
            .iter()
            .filter(|key| !self.pacing[key].is_null())
            .try_for_each(|key| writeln!(out, "# {key}: {}", self.pacing[key]))
    }
}
