//! Gives a local folder and a hub repository the same interface: a set of files that are looked up by name.

use std::{
    fs::File,
    io::{BufReader, Read},
    path::PathBuf,
};

use serde::Serialize;

use super::hub::HubRepo;
use crate::{
    digest,
    error::{Error, Result},
    progress::Progress,
};

/// The files of a model, a tokenizer or an adapter. Files on the hub are downloaded when they are asked for.
pub(crate) enum ModelFolder {
    Local(PathBuf),
    Hub(HubRepo),
}

/// A file that has yet to be downloaded. A plan lists these.
#[derive(PartialEq, Serialize)]
pub(crate) struct PendingDownload {
    /// The file, as `org/name@commit/file`.
    pub file: String,
    /// The file's size, if the hub reports one.
    pub bytes: Option<u64>,
}

/// A file that is being read from its start.
pub(super) struct FileStart<'a> {
    pub reader: &'a mut dyn Read,
    /// The file's path, or `org/name@commit/file`.
    pub name: String,
    /// A file that has not been downloaded has no path.
    pub path: Option<PathBuf>,
    /// The length of the whole file, if that is known.
    pub length: Option<u64>,
}

impl ModelFolder {
    /// Returns a location that opens the same files later: the folder's path, or `org/name@commit`.
    pub fn pinned_location(&self) -> String {
        match self {
            Self::Local(path) => path.display().to_string(),
            Self::Hub(repo) => repo.pinned_id(),
        }
    }

    /// Returns the local path of `file`, or `None` if there is no such file.
    pub fn find_file(&self, file: &str, progress: &dyn Progress) -> Result<Option<PathBuf>> {
        match self {
            Self::Local(folder) => {
                let path = folder.join(file);
                Ok(path.exists().then_some(path))
            }
            Self::Hub(repo) => repo.fetch(file, None, progress),
        }
    }

    /// Returns the local path of `file`, which must exist and must have the digest `pin` if that is given.
    pub fn require_file(&self, file: &str, pin: Option<&str>, progress: &dyn Progress) -> Result<PathBuf> {
        match self {
            Self::Local(folder) => {
                let path = self.find_file(file, progress)?.ok_or_else(|| {
                    Error::input(format!("{} has no {file}", folder.display()))
                        .fix("download the whole model again, or name the folder that holds it")
                })?;
                if pin.is_some() {
                    digest::verify(path.display(), pin, &digest::of_file(&path)?)?;
                }
                Ok(path)
            }
            Self::Hub(repo) => repo.fetch(file, pin, progress)?.ok_or_else(|| repo.missing_file_error(file)),
        }
    }

    /// Lets `parse` read the start of `file`, without downloading the rest. The file is named in any error.
    pub(super) fn read_start<T>(
        &self,
        file: &str,
        progress: &dyn Progress,
        parse: impl Fn(FileStart) -> Result<T>,
    ) -> Result<T> {
        if let Self::Hub(repo) = self
            && !self.is_available_locally(file)
        {
            return repo.read_start(file, progress, parse);
        }
        let path = self.require_file(file, None, progress)?;
        let handle = File::open(&path).map_err(|error| Error::reading(&path, &error))?;
        let length = handle.metadata().map_err(|error| Error::reading(&path, &error))?.len();
        let name = path.display().to_string();
        let reader = &mut BufReader::new(handle);
        let start = FileStart { reader, name: name.clone(), path: Some(path), length: Some(length) };
        parse(start).map_err(|error| error.at(name))
    }

    /// Returns whether `file` is already on this machine.
    pub fn is_available_locally(&self, file: &str) -> bool {
        match self {
            Self::Local(folder) => folder.join(file).exists(),
            Self::Hub(repo) => repo.cached_path(file).is_some(),
        }
    }

    /// Returns the download that `file` needs, or `None` if it needs none.
    pub fn pending_download(&self, file: &str) -> Option<PendingDownload> {
        match self {
            Self::Hub(repo) if repo.cached_path(file).is_none() => {
                Some(PendingDownload { file: format!("{}/{file}", repo.pinned_id()), bytes: repo.download_size(file) })
            }
            _ => None,
        }
    }
}
