//! A dataset's file: local, built in, or downloaded into a cache that is addressed by digest.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use reqwest::Method;
use url::Url;

use super::{
    download::{MAX_RATE_LIMIT_WAIT, RemoteFile, retry},
    hub,
};
use crate::{
    digest,
    error::{Error, Result},
    progress::Progress,
    secrets,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum DataOrigin {
    Url(String),
    Path(PathBuf),
    Bundled(String),
}

pub(crate) fn bundled(name: &str) -> Option<&'static [u8]> {
    (name == "conversations.jsonl").then_some(include_bytes!("../../datasets/conversations.jsonl"))
}

/// A file that is here, and has been held to its pin.
pub(crate) struct DataFile {
    /// Where it is, or for a built-in file, its name.
    pub path: PathBuf,
    /// Known if it is pinned or built in.
    sha256: Option<String>,
    built_in: Option<&'static [u8]>,
}

impl DataFile {
    pub fn local(path: &Path, pin: Option<&str>) -> Result<Self> {
        if path.metadata().is_ok_and(|facts| !facts.is_file() && !facts.is_dir()) {
            return Err(Error::input(format!("{} is not a plain file, and it must be read twice", path.display()))
                .fix("save its contents to a file"));
        }
        let sha256 = pin.map(|_| digest::of_file(path)).transpose()?;
        sha256.iter().try_for_each(|actual| digest::verify(path.display(), pin, actual))?;
        Ok(Self { path: path.into(), sha256, built_in: None })
    }

    /// Without a pin, this reads the whole file. Ask once its rows are accepted, so that a refusal does not wait.
    pub fn sha256(&self) -> Result<String> {
        self.sha256.clone().map_or_else(|| digest::of_file(&self.path), Ok)
    }

    pub fn open(&self) -> Result<Box<dyn BufRead>> {
        Ok(match self.built_in {
            Some(bytes) => Box::new(bytes),
            None => Box::new(BufReader::with_capacity(
                1 << 16,
                File::open(&self.path).map_err(|error| Error::reading(&self.path, &error))?,
            )),
        })
    }
}

fn cache_path(sha256: &str) -> Result<PathBuf> {
    Ok(super::cache_root()?.join("datasets/sha256").join(sha256))
}

impl DataOrigin {
    /// Whether `fetch` can do without the network.
    pub fn is_here(&self, pin: Option<&str>) -> bool {
        match self {
            Self::Url(_) => pin.is_some_and(|pin| cache_path(pin).is_ok_and(|path| path.is_file())),
            Self::Path(path) => path.is_file(),
            Self::Bundled(_) => true,
        }
    }

    pub fn fetch(&self, pin: Option<&str>, progress: &dyn Progress) -> Result<DataFile> {
        match (self, pin) {
            (Self::Path(path), _) => DataFile::local(path, pin),
            (Self::Bundled(name), _) => {
                let built_in = bundled(name);
                let sha256 = digest::of_bytes(built_in.unwrap_or_default());
                digest::verify(name, pin, &sha256)?;
                Ok(DataFile { path: name.into(), sha256: Some(sha256), built_in })
            }
            (Self::Url(url), None) => Err(Error::input(format!("{url} has no pin")).fix("add its `sha256`")),
            (Self::Url(url), Some(pin)) => {
                let path = cache_path(pin)?;
                match DataFile::local(&path, Some(pin)) {
                    Ok(hit) => return Ok(hit),
                    Err(_) if path.exists() => {
                        progress.warning(&format!("{} is damaged, so it is fetched again", path.display()))
                    }
                    Err(_) => {}
                }
                let by_hand =
                    format!("check the network and run again, or put a copy of the file at {}", path.display());
                download(url, pin, &path, progress).map_err(|error| {
                    if error.kind() == crate::ErrorKind::Input { error } else { error.fix(by_hand) }
                })?;
                Ok(DataFile { path, sha256: Some(pin.into()), built_in: None })
            }
        }
    }
}

fn download(url: &str, pin: &str, path: &Path, progress: &dyn Progress) -> Result<()> {
    let on_hub = url.strip_prefix(hub::HUB).filter(|rest| rest.starts_with('/'));
    let address = on_hub.map_or(url.into(), |rest| hub::endpoint() + rest);
    let token = on_hub.and_then(|_| hub::token());
    let remote = RemoteFile {
        url: Url::parse(&address).map_err(|error| Error::input(format!("{address}: {error}")))?,
        token: token.as_deref(),
        max_wait: MAX_RATE_LIMIT_WAIT,
        progress,
    };
    if on_hub.is_some() && hub::is_offline() {
        return Err(remote.failed("HF_HUB_OFFLINE is set"));
    }
    let shown = secrets::hide(url);
    let label = shown.rsplit('/').next().unwrap_or(&shown);
    // The inner error is a refusal, which is not tried again.
    retry(|| {
        let answer = remote.ask(Method::GET)?;
        if !answer.status().is_success() {
            return Ok(Err(remote.failed(format!("HTTP {}", answer.status()))));
        }
        remote.save(answer, path, label, |actual| digest::verify(url, Some(pin), actual)).map(|_| Ok(()))
    })?
}
