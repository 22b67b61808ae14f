//! One revision of a Hugging Face repository, fetched file by file into the cache.

use std::{
    fs,
    path::{Path, PathBuf},
};

use reqwest::{Method, StatusCode};
use url::Url;

use super::{
    download::{Answer, Remote, remember, retry},
    seal::Seal,
    variable,
};
use crate::{
    digest,
    error::{Error, Result},
    progress::Progress,
};

pub(super) const HUB: &str = "https://huggingface.co";

pub(super) fn endpoint() -> String {
    variable("HF_ENDPOINT").map_or(HUB.into(), |mirror| mirror.trim_end_matches('/').into())
}

pub(super) fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE").is_some_and(|on| matches!(&*on.to_lowercase(), "1" | "true" | "yes" | "on"))
}

pub(crate) struct Repo {
    id: String,
    /// The commit that the revision named, or the revision itself on a mirror that names none.
    commit: String,
    endpoint: String,
    token: Option<String>,
    offline: bool,
    /// Our cache, then Hugging Face's own, which we only read. Both have its layout.
    caches: Vec<PathBuf>,
}

impl Repo {
    /// A full commit hash needs no network. A branch is looked up, or taken from the cache when the hub is away.
    pub fn open(id: &str, revision: &str, progress: &dyn Progress) -> Result<Self> {
        let name = format!("models--{}", id.replace('/', "--"));
        let roots = [Some(super::cache_root()?.join("hub")), their_cache()];
        let mut repo = Self {
            id: id.into(),
            commit: revision.into(),
            endpoint: endpoint(),
            token: variable("HF_TOKEN"),
            offline: is_offline(),
            caches: roots.into_iter().flatten().map(|root| root.join(&name)).collect(),
        };
        if !digest::is_hex(revision, 40) {
            repo.commit = repo.resolve(revision, progress)?;
        }
        Ok(repo)
    }

    fn resolve(&self, revision: &str, progress: &dyn Progress) -> Result<String> {
        let reference = Path::new("refs").join(revision);
        let known = self.caches.iter().find_map(|cache| fs::read_to_string(cache.join(&reference)).ok());
        let known = known.map(|commit| commit.trim().to_owned());
        if self.offline {
            return known.ok_or_else(|| self.not_cached("any file"));
        }
        let remote = self.remote("config.json")?;
        let answer = match (retry(|| remote.ask(Method::HEAD)), known) {
            (Ok(answer), _) => answer,
            (Err(_), Some(commit)) => {
                progress.warning(&format!("the hub did not answer; using the cached {}@{commit}", self.id));
                return Ok(commit);
            }
            (Err(error), None) => return Err(error),
        };
        let named = answer.header("x-repo-commit").filter(|commit| digest::is_hex(commit, 40));
        if named.is_none() && matches!(answer.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Err(self.refused(answer.status()));
        }
        if named.is_some() || answer.status().is_success() {
            remember(&self.caches[0].join(reference), named.unwrap_or(revision));
        }
        Ok(named.unwrap_or(revision).into())
    }

    /// `org/name@commit`, which names the same files for ever.
    pub fn pinned(&self) -> String {
        format!("{}@{}", self.id, self.commit)
    }

    pub fn cached(&self, file: &str) -> Option<PathBuf> {
        self.find("snapshots", file)
    }

    /// The file, downloaded if need be, or `None` if the repository has no such file.
    pub fn get(&self, file: &str, pin: Option<&str>, progress: &dyn Progress) -> Result<Option<PathBuf>> {
        let seal = Seal(self.caches[0].join(".sha256").join(&self.commit).join(file));
        if let Some(path) = self.cached(file) {
            let damaged = format!("{} is damaged", path.display());
            match pin.map(|pin| digest::verify(path.display(), Some(pin), &digest::of_file(&path)?)) {
                Some(Ok(())) => return Ok(Some(path)),
                Some(Err(error)) if self.offline => return Err(error),
                // Either the copy is damaged or the pin is wrong. The hub will say which.
                Some(Err(_)) => {}
                None if seal.holds(&path) => return Ok(Some(path)),
                None if self.offline => {
                    return Err(Error::unavailable(format!("{damaged}, and HF_HUB_OFFLINE is set"))
                        .fix("unset HF_HUB_OFFLINE for one run, which fetches it again"));
                }
                None => progress.warning(&format!("{damaged}, so it is fetched again")),
            }
        } else if self.offline || self.find(".no_exist", file).is_some() {
            return Ok(None);
        }
        let path = self.caches[0].join("snapshots").join(&self.commit).join(file);
        let (remote, name) = (self.remote(file)?, format!("{}/{file}", self.pinned()));
        retry(|| {
            let Some(answer) = self.existing(file, remote.ask(Method::GET)?)? else { return Ok(None) };
            // The tag of a large file is its SHA-256, so a wrong pin costs no download.
            let tag =
                answer.header("x-linked-etag").or(answer.header("etag")).map(|tag| tag.trim_matches('"').to_owned());
            let announced = tag.filter(|tag| digest::is_hex(tag, 64));
            if let Some(announced) = &announced {
                digest::verify(&name, pin, announced)?;
            }
            let sha256 = remote.save(answer, &path, file, progress, |actual| match &announced {
                Some(announced) if !announced.eq_ignore_ascii_case(actual) => {
                    Err(remote.failed(format!("it arrived with SHA-256 {actual}, but the hub lists {announced}")))
                }
                _ => digest::verify(&name, pin, actual),
            })?;
            seal.set(&path, &sha256);
            Ok(Some(path.clone()))
        })
    }

    /// The size of a download, where the hub says.
    pub fn size(&self, file: &str) -> Option<u64> {
        let remote = self.remote(file).ok().filter(|_| !self.offline)?;
        remote.ask(Method::HEAD).ok().filter(|answer| answer.status().is_success())?.size()
    }

    /// The error for a file that is needed, and for which `get` gave `None`.
    pub fn lacks(&self, file: &str) -> Error {
        if self.offline {
            return self.not_cached(file);
        }
        Error::input(format!("the hub has no {file} in {}, and there is no local path of that name", self.pinned()))
            .fix("check the id and the revision; a local path is relative to the spec's folder")
    }

    fn existing(&self, file: &str, answer: Answer) -> Result<Option<Answer>> {
        match answer.status() {
            status if status.is_success() => Ok(Some(answer)),
            StatusCode::NOT_FOUND => {
                // A commit never gains a file. A repository that is not there at all may yet appear.
                if digest::is_hex(&self.commit, 40) && self.caches[0].join("snapshots").join(&self.commit).exists() {
                    remember(&self.caches[0].join(".no_exist").join(&self.commit).join(file), "");
                }
                Ok(None)
            }
            status => Err(self.refused(status)),
        }
    }

    fn find(&self, kind: &str, file: &str) -> Option<PathBuf> {
        self.caches.iter().map(|cache| cache.join(kind).join(&self.commit).join(file)).find(|path| path.is_file())
    }

    fn remote(&self, file: &str) -> Result<Remote<'_>> {
        let (endpoint, commit) = (&self.endpoint, self.commit.replace('/', "%2F"));
        let url = Url::parse(&format!("{endpoint}/{}/resolve/{commit}/{file}", self.id)).map_err(|error| {
            Error::input(format!("HF_ENDPOINT is not a URL: {error}"))
                .fix("set it to one such as https://huggingface.co")
        })?;
        Ok(Remote { url, token: self.token.as_deref() })
    }

    fn refused(&self, status: StatusCode) -> Error {
        Error::input(format!("the hub refused {} (HTTP {status}), and there is no local path of that name", self.id))
            .fix("check the id or the path; for a private or gated model, set HF_TOKEN")
    }

    fn not_cached(&self, file: &str) -> Error {
        Error::unavailable(format!("HF_HUB_OFFLINE is set, and the cache does not hold {file} of {}", self.pinned()))
            .fix("unset HF_HUB_OFFLINE for one run, or use a local folder")
    }
}

fn their_cache() -> Option<PathBuf> {
    variable("HF_HUB_CACHE")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(&variable("HF_HOME")?).join("hub")))
        .or_else(|| Some(Path::new(&variable("XDG_CACHE_HOME")?).join("huggingface/hub")))
        .or_else(|| Some(dirs::home_dir()?.join(".cache/huggingface/hub")))
}
