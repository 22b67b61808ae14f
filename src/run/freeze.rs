//! Writes a population to a file of its own.

use std::{
    fmt, fs,
    io::{BufWriter, Write},
    path::Path,
};

use serde_json::{Value, json};

use super::prepare::Workload;
use crate::{
    assets::local_path,
    digest::{self, Pin},
    error::{Error, Result},
    progress::Progress,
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
    let spec = &spec.0;
    let population = Workload::offline(spec, progress)?.0.population;
    let path = local_path(path, Path::new("."));
    let is_source =
        |source: &String| *source != population.sha256 && digest::of_file(&path).is_ok_and(|there| there == *source);
    if population.provenance.sha256.as_ref().is_some_and(is_source) {
        return Err(Error::input(format!("{} holds the source's own data, which would be lost", path.display()))
            .fix("name another file with `-o`"));
    }
    let write = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        // The builder's own files are private to their owner, and this one is for sharing.
        let mut file = BufWriter::new(tempfile::Builder::new().make_in(folder, |name| fs::File::create_new(name))?);
        population.write(&mut file)?;
        file.flush()?;
        file.into_inner()?.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error: std::io::Error| Error::writing(&path, &error))?;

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
