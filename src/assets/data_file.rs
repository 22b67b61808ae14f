//! Opens a dataset's file, which is local, built into the binary, or downloaded into a cache that is keyed by digest.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use reqwest::Method;
use url::Url;

use super::{
    cache,
    download::{MAX_RATE_LIMIT_WAIT, RemoteFile, retry},
    hub_env,
};
use crate::{
    digest,
    error::{Error, ErrorKind, Result},
    progress::Progress,
    secrets,
};

const READ_BUFFER_BYTES: usize = 64 << 10;

/// Where a dataset's file comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum DataOrigin {
    Url(String),
    Path(PathBuf),
    /// The name of a file that is built into the binary.
    Bundled(String),
}

/// Returns the contents of the built-in file called `name`, if there is one.
pub(crate) fn bundled_file(name: &str) -> Option<&'static [u8]> {
    (name == "conversations.jsonl").then_some(include_bytes!("../../datasets/conversations.jsonl"))
}

/// A data file that is on this machine, and that matches its pinned digest if it has one.
pub(crate) struct DataFile {
    /// The file's path, or the name of a built-in file.
    pub path: PathBuf,
    /// The digest, which is known in advance for a pinned or built-in file.
    known_sha256: Option<String>,
    bundled_contents: Option<&'static [u8]>,
}

impl DataFile {
    /// Checks that a local file can be read more than once, and that it matches `pin`.
    pub fn local(path: &Path, pin: Option<&str>) -> Result<Self> {
        let is_pipe_or_device = path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir());
        if is_pipe_or_device {
            return Err(Error::input(format!("{} is not a plain file, and it must be read twice", path.display()))
                .fix("save its contents to a file"));
        }

        let mut file = Self { path: path.into(), known_sha256: None, bundled_contents: None };
        if pin.is_some() {
            let sha256 = file.sha256()?;
            digest::verify(path.display(), pin, &sha256)?;
            file.known_sha256 = Some(sha256);
        }
        Ok(file)
    }

    fn from_bundle(name: &str, pin: Option<&str>) -> Result<Self> {
        let bundled_contents = bundled_file(name);
        let sha256 = digest::of_bytes(bundled_contents.unwrap_or_default());
        digest::verify(name, pin, &sha256)?;
        Ok(Self { path: name.into(), known_sha256: Some(sha256), bundled_contents })
    }

    /// Returns the cached copy of `url`, and downloads it first if it is missing or damaged.
    fn from_url(url: &str, pin: &str, progress: &dyn Progress) -> Result<Self> {
        let path = cache_path(pin)?;
        if let Ok(cached) = Self::local(&path, Some(pin)) {
            return Ok(cached);
        }
        if path.exists() {
            progress.warning(&format!("{} is damaged, so it is fetched again", path.display()));
        }

        match download(url, pin, &path, progress) {
            Ok(()) => Ok(Self { path, known_sha256: Some(pin.into()), bundled_contents: None }),
            Err(error) if error.kind() == ErrorKind::Input => Err(error),
            Err(error) => {
                let fix = format!("check the network and run again, or put a copy of the file at {}", path.display());
                Err(error.fix(fix))
            }
        }
    }

    /// Returns the file's digest.
    ///
    /// Without a pin this reads the whole file. Call it after the rows are validated, so that an error in them is
    /// reported without that wait.
    pub fn sha256(&self) -> Result<String> {
        match &self.known_sha256 {
            Some(sha256) => Ok(sha256.clone()),
            None if self.path.is_dir() => self.folder_sha256(),
            None => digest::of_file(&self.path),
        }
    }

    /// Returns the digest of what `sha256sum` prints for the folder's files.
    fn folder_sha256(&self) -> Result<String> {
        let mut listing = String::new();
        for path in self.files_in_folder()? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            listing += &format!("{}  {name}\n", digest::of_file(&path)?);
        }
        Ok(digest::of_bytes(listing.as_bytes()))
    }

    /// Returns the JSON files of a folder, sorted by name. Hidden files and subfolders are left out.
    pub fn files_in_folder(&self) -> Result<Vec<PathBuf>> {
        let read_error = |error| Error::reading(&self.path, &error);
        let mut paths = Vec::new();
        for entry in self.path.read_dir().map_err(read_error)? {
            let entry = entry.map_err(read_error)?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let is_json = name.ends_with(".json") || name.ends_with(".jsonl");
            if is_json && !name.starts_with('.') && !entry.path().is_dir() {
                paths.push(entry.path());
            }
        }
        if paths.is_empty() {
            return Err(Error::input(format!("{} is a folder without .json files", self.path.display()))
                .fix("name a file, or a folder of agent traces"));
        }
        paths.sort();
        Ok(paths)
    }

    /// Returns a reader of the file's bytes, from the start.
    pub fn open(&self) -> Result<Box<dyn BufRead>> {
        if let Some(contents) = self.bundled_contents {
            return Ok(Box::new(contents));
        }
        let file = File::open(&self.path).map_err(|error| Error::reading(&self.path, &error))?;
        Ok(Box::new(BufReader::with_capacity(READ_BUFFER_BYTES, file)))
    }
}

impl DataOrigin {
    /// Returns whether the file is on this machine, so that [`Self::fetch`] needs no network.
    pub fn is_available_locally(&self, pin: Option<&str>) -> bool {
        match self {
            Self::Url(_) => pin.is_some_and(|pin| cache_path(pin).is_ok_and(|path| path.is_file())),
            Self::Path(path) => path.is_file(),
            Self::Bundled(_) => true,
        }
    }

    /// Downloads the file if necessary, and checks it against `pin`. A URL must have a pin.
    pub fn fetch(&self, pin: Option<&str>, progress: &dyn Progress) -> Result<DataFile> {
        match self {
            Self::Path(path) => DataFile::local(path, pin),
            Self::Bundled(name) => DataFile::from_bundle(name, pin),
            Self::Url(url) => {
                let pin = pin.ok_or_else(|| Error::input(format!("{url} has no pin")).fix("add its `sha256`"))?;
                DataFile::from_url(url, pin, progress)
            }
        }
    }
}

fn cache_path(sha256: &str) -> Result<PathBuf> {
    Ok(cache::root()?.join("datasets/sha256").join(sha256))
}

/// Downloads `url` to `path`. For a URL on the hub, the user's mirror, token and offline setting apply.
fn download(url: &str, pin: &str, path: &Path, progress: &dyn Progress) -> Result<()> {
    let hub_path = url.strip_prefix(hub_env::DEFAULT_ENDPOINT).filter(|rest| rest.starts_with('/'));
    let is_on_hub = hub_path.is_some();
    let address = match hub_path {
        Some(hub_path) => hub_env::endpoint() + hub_path,
        None => url.into(),
    };
    let token = if is_on_hub { hub_env::token() } else { None };
    let remote = RemoteFile {
        url: Url::parse(&address).map_err(|error| Error::input(format!("{address}: {error}")))?,
        token: token.as_deref(),
        max_wait: MAX_RATE_LIMIT_WAIT,
        progress,
    };
    if is_on_hub && hub_env::is_offline() {
        return Err(remote.download_error("HF_HUB_OFFLINE is set"));
    }

    let redacted_url = secrets::redact(url);
    let label = redacted_url.rsplit('/').next().unwrap_or(&redacted_url);
    // An attempt returns a status such as 404 as its value instead of as an error, so that it is not retried.
    let status = retry(|| {
        let response = remote.request(Method::GET)?;
        let status = response.status();
        if status.is_success() {
            remote.save(response, path, label, |actual| digest::verify(url, Some(pin), actual))?;
        }
        Ok(status)
    })?;
    if !status.is_success() {
        return Err(remote.download_error(format!("HTTP {status}")));
    }
    Ok(())
}
