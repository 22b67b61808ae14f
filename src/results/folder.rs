//! Creates, writes and reads the files of a results folder. A run never writes into a folder that holds results.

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
pub(crate) const OUTPUTS: &str = "outputs.jsonl";
pub(crate) const SERVER_METRICS: &str = "server_metrics.jsonl";
pub(crate) const POPULATION: &str = "population.jsonl";
pub(crate) const SPEC: &str = "spec.yaml";
pub(crate) const BREAKDOWNS: &str = "breakdowns.csv";
pub(crate) const HISTOGRAMS: &str = "histograms.hlog";

/// The fix for a stored file that is damaged.
pub(super) const RESTORE_FIX: &str = "restore the file as inferlab wrote it";
/// A folder's default name has at most this many characters of the run's name.
const MAX_NAME_CHARACTERS: usize = 48;

/// Returns the name of the file that holds the summary.
pub(super) fn summary_file() -> &'static str {
    Format::Json.file_name().expect("the JSON report is saved in a file")
}

/// A folder that holds the results of one run, or is about to.
#[derive(Clone)]
pub(crate) struct ResultsFolder {
    pub path: PathBuf,
}

impl ResultsFolder {
    /// Refuses a path that is a file or that already holds results. Commands call this before any slow work.
    pub fn check_available(path: &Path) -> Result<()> {
        if path.exists() && !path.is_dir() {
            return Err(Error::input(format!("{} is a file", path.display())).fix("name a folder with `--out`"));
        }
        let reports = Format::ALL.iter().filter_map(|format| format.file_name());
        for name in reports.chain([RECORDS, MANIFEST, BASELINE, POPULATION, SPEC, HISTOGRAMS, SERVER_METRICS, OUTPUTS])
        {
            let file = path.join(name);
            if file.symlink_metadata().is_ok() {
                return Err(already_exists(&file));
            }
        }
        Ok(())
    }

    /// Creates the folder if it does not exist. It must not hold results.
    pub fn create(path: &Path) -> Result<Self> {
        Self::check_available(path)?;
        fs::create_dir_all(path).map_err(|error| Error::writing(path, &error))?;
        Ok(Self { path: path.into() })
    }

    /// Creates a new folder `results/<name>-<time><suffix>`. If that exists, a number is added.
    pub fn create_named(name: &str, suffix: &str) -> Result<Self> {
        let parent = Path::new("results");
        fs::create_dir_all(parent).map_err(|error| Error::writing(parent, &error))?;

        let make_safe = |character: char| if character.is_alphanumeric() || character == '_' { character } else { '-' };
        let safe_name: String = name.chars().take(MAX_NAME_CHARACTERS).map(make_safe).collect();
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        let stem = format!("{safe_name}-{time}{suffix}");

        let mut path = parent.join(&stem);
        for attempt in 2.. {
            match fs::create_dir(&path) {
                Ok(()) => break,
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    path = parent.join(format!("{stem}-{attempt}"));
                }
                Err(error) => return Err(Error::writing(&path, &error)),
            }
        }
        Ok(Self { path })
    }

    /// Creates a file that must not exist yet. Of two runs that race for one folder, the second fails here.
    pub fn create_file(&self, name: &str) -> Result<BufWriter<File>> {
        let path = self.path.join(name);
        match File::create_new(&path) {
            Ok(file) => Ok(BufWriter::new(file)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(already_exists(&path)),
            Err(error) => Err(Error::writing(&path, &error)),
        }
    }

    /// Writes a file atomically, and replaces it if it exists.
    pub fn write(&self, name: &str, write_contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        write_atomically(&self.path.join(name), write_contents)
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, |out| {
            // A baseline has numbers for every request, which indentation would make many times as large.
            if name == BASELINE {
                serde_json::to_writer(&mut *out, value)?;
            } else {
                serde_json::to_writer_pretty(&mut *out, value)?;
            }
            writeln!(out)
        })
    }

    pub fn is_writable(&self) -> bool {
        let is_denied = |error: io::Error| {
            matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
        };
        !tempfile::tempfile_in(&self.path).is_err_and(is_denied)
    }

    /// Refuses a file of a newer format, before its contents cause a confusing error. A missing or damaged file passes.
    pub fn check_format(&self, name: &str) -> Result<()> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }

        let path = self.path.join(name);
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
        file::read_json(&self.path.join(name)).map_err(|error| error.fix(RESTORE_FIX))
    }
}

/// Writes a file whole or not at all, so that neither a crash nor a full disk leaves half of one.
///
/// A file that is replaced keeps its permissions.
pub(crate) fn write_atomically(
    path: &Path,
    write_contents: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        // A temporary file is normally private to its owner, but results are meant to be shared.
        let temporary = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
        if let Ok(replaced) = path.metadata() {
            temporary.as_file().set_permissions(replaced.permissions())?;
        }
        let mut writer = BufWriter::new(temporary);
        write_contents(&mut writer)?;
        writer.into_inner()?.persist(path)?;
        Ok(())
    };
    write().map_err(|error| Error::writing(path, &error))
}

fn already_exists(file: &Path) -> Error {
    Error::input(format!("{} exists, and results are never overwritten", file.display()))
        .fix("name another folder with `--out`")
}
