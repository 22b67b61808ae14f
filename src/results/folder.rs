//! The files of a results folder. A run never writes into one that holds results.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    analysis::FORMAT,
    error::{Error, Result},
    report::Format,
    text::file,
};

pub(crate) const MANIFEST: &str = "run.json";
pub(crate) const BASELINE: &str = "baseline.json";
pub(crate) const RECORDS: &str = "records.jsonl";
pub(crate) const POPULATION: &str = "population.jsonl";
pub(crate) const SPEC: &str = "spec.yaml";
pub(crate) const HISTOGRAMS: &str = "histograms.hlog";

#[derive(Clone)]
pub(crate) struct ResultsFolder(pub PathBuf);

impl ResultsFolder {
    /// Refuses early, before any slow work, a folder that `create` would refuse.
    pub fn check(path: &Path) -> Result<()> {
        if path.exists() && !path.is_dir() {
            return Err(Error::input(format!("{} is a file", path.display())).fix("name a folder with `--out`"));
        }
        let reports = Format::ALL.iter().filter_map(|format| format.file());
        let mut files = reports.chain([RECORDS, MANIFEST, BASELINE, POPULATION, SPEC, HISTOGRAMS]);
        match files.find(|file| path.join(file).symlink_metadata().is_ok()) {
            Some(file) => Err(taken(&path.join(file))),
            None => Ok(()),
        }
    }

    /// A folder without results, which is made if need be.
    pub fn create(path: &Path) -> Result<Self> {
        Self::check(path)?;
        fs::create_dir_all(path).map_err(|error| Error::writing(path, &error))?;
        Ok(Self(path.into()))
    }

    /// A new `results/<name>-<time><suffix>`.
    pub fn create_named(name: &str, suffix: &str) -> Result<Self> {
        let parent = Path::new("results");
        fs::create_dir_all(parent).map_err(|error| Error::writing(parent, &error))?;
        let safe: String =
            name.chars().take(48).map(|c| if c.is_alphanumeric() || "-_".contains(c) { c } else { '-' }).collect();
        let stem = format!("{safe}-{}{suffix}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let mut path = parent.join(&stem);
        for attempt in 2.. {
            match fs::create_dir(&path) {
                Ok(()) => break,
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    path = parent.join(format!("{stem}-{attempt}"))
                }
                Err(error) => return Err(Error::writing(&path, &error)),
            }
        }
        Ok(Self(path))
    }

    /// A new file. Of two runs that race for one folder, the second fails here.
    pub fn open(&self, name: &str) -> Result<BufWriter<File>> {
        let path = self.0.join(name);
        File::create_new(&path).map(BufWriter::new).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => taken(&path),
            _ => Error::writing(&path, &error),
        })
    }

    pub fn write(&self, name: &str, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        replace(&self.0.join(name), contents)
    }

    pub fn is_writable(&self) -> bool {
        let is_denied = |error: io::Error| {
            matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
        };
        !tempfile::tempfile_in(&self.0).is_err_and(is_denied)
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, |out| {
            // A baseline has a line of numbers for each request.
            if name == BASELINE {
                serde_json::to_writer(&mut *out, value)
            } else {
                serde_json::to_writer_pretty(&mut *out, value)
            }?;
            writeln!(out)
        })
    }

    /// Refuses a file of a newer format as such, before its contents can confuse. Any other file passes.
    pub fn check_format(&self, name: &str) -> Result<()> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        let path = self.0.join(name);
        match file::read_json(&path) {
            Ok(Versioned { format }) if format > FORMAT.into() => Err(Error::input(format!(
                "{} is in format {format}, and this inferlab reads up to format {FORMAT}",
                path.display()
            ))
            .fix("upgrade inferlab")),
            _ => Ok(()),
        }
    }

    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.check_format(name)?;
        file::read_json(&self.0.join(name)).map_err(|error| error.fix("restore the file as inferlab wrote it"))
    }
}

/// Writes a file whole or not at all, so that neither a crash nor a full disk leaves half of one.
/// A file that is replaced keeps its mode.
pub(crate) fn replace(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        // The builder's own files are private to their owner, and these are for sharing.
        let temporary = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
        if let Ok(replaced) = path.metadata() {
            temporary.as_file().set_permissions(replaced.permissions())?;
        }
        let mut file = BufWriter::new(temporary);
        contents(&mut file)?;
        file.into_inner().map_err(|error| error.into_error())?.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error: io::Error| Error::writing(path, &error))
}

fn taken(file: &Path) -> Error {
    Error::input(format!("{} exists, and results are never overwritten", file.display()))
        .fix("name another folder with `--out`")
}
