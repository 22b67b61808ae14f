//! A results folder. One that holds results is never written to.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use crate::error::{Error, Result};

pub(super) const RECORDS: &str = "records.jsonl";
pub(super) const SUMMARY: &str = "summary.json";
pub(super) const POPULATION: &str = "population.jsonl";
pub(super) const SPEC: &str = "spec.yaml";
pub(super) const HISTOGRAMS: &str = "histograms.hlog";

pub(super) struct Folder(pub PathBuf);

impl Folder {
    /// Refuses early, before any slow work, a folder that `create` would refuse.
    pub fn check(path: &Path) -> Result<()> {
        if path.exists() && !path.is_dir() {
            return Err(Error::input(format!("{} is a file", path.display())).fix("name a folder with `--out`"));
        }
        match [SUMMARY, RECORDS, POPULATION, SPEC, HISTOGRAMS]
            .into_iter()
            .find(|file| path.join(file).symlink_metadata().is_ok())
        {
            Some(file) => Err(taken(&path.join(file))),
            None => Ok(()),
        }
    }

    /// `out`, or a new `results/<name>-<time>`.
    pub fn create(out: Option<&Path>, name: &str) -> Result<Self> {
        let parent = out.unwrap_or(Path::new("results"));
        fs::create_dir_all(parent).map_err(|error| Error::writing(parent, &error))?;
        if out.is_some() {
            return Self::check(parent).map(|()| Self(parent.into()));
        }
        let safe: String =
            name.chars().take(48).map(|c| if c.is_alphanumeric() || "-_".contains(c) { c } else { '-' }).collect();
        let stem = format!("{safe}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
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
        let mut file = self.open(name)?;
        contents(&mut file).and_then(|()| file.flush()).map_err(|error| Error::writing(&self.0.join(name), &error))
    }
}

fn taken(file: &Path) -> Error {
    Error::input(format!("{} exists, and a run never overwrites results", file.display()))
        .fix("name another folder with `--out`, or leave it out")
}
