//! One revision of a Hugging Face repository, fetched file by file into the cache.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{Method, StatusCode};
use url::Url;

use super::{
    checksum_file::ChecksumFile,
    download::{FinalResponse, MAX_RATE_LIMIT_WAIT, RemoteFile, remember, retry},
    variable,
};
use crate::{
    digest,
    error::{Error, Result},
    progress::Progress,
};

pub(super) const HUB: &str = "https://huggingface.co";
const LOG_IN: &str = "for a private or gated model, set HF_TOKEN or run `hf auth login`";

pub(super) fn endpoint() -> String {
    variable("HF_ENDPOINT").map_or(HUB.into(), |mirror| mirror.trim_end_matches('/').into())
}

pub(super) fn is_offline() -> bool {
    is_on("HF_HUB_OFFLINE")
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|on| matches!(&*on.to_lowercase(), "1" | "true" | "yes" | "on"))
}

/// The user's token, from the places that `huggingface_hub` looks in, in its order.
pub(super) fn token() -> Option<String> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let saved_login = || {
        let path = variable("HF_TOKEN_PATH").map(PathBuf::from).or_else(|| Some(hugging_face_home()?.join("token")))?;
        fs::read_to_string(path).ok()
    };
    let token = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(saved_login)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

pub(crate) struct Repo {
    id: String,
    /// The commit that the revision named, or the revision itself on a mirror that names none.
    commit: String,
    endpoint: String,
    token: Option<String>,
    offline: bool,
    /// The status with which the hub refused access, when the cache stands in for it.
    refusal: Option<StatusCode>,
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
            token: token(),
            offline: is_offline(),
            refusal: None,
            caches: roots.into_iter().flatten().map(|root| root.join(&name)).collect(),
        };
        if !digest::is_hex(revision, 40) {
            repo.commit = repo.resolve(revision, progress)?;
        }
        Ok(repo)
    }

    fn resolve(&mut self, revision: &str, progress: &dyn Progress) -> Result<String> {
        let reference = Path::new("refs").join(revision);
        let known = self.caches.iter().find_map(|cache| fs::read_to_string(cache.join(&reference)).ok());
        let known = known.map(|commit| commit.trim().to_owned());
        if self.offline {
            return known.ok_or_else(|| self.not_cached("any file"));
        }
        let mut remote = self.remote("config.json", progress)?;
        if known.is_some() {
            remote.max_wait = Duration::ZERO;
        }
        let answer = match (retry(|| remote.ask(Method::HEAD)), &known) {
            (Ok(answer), _) => answer,
            (Err(_), Some(commit)) => {
                progress.warning(&format!("the hub did not answer; using the cached {}@{commit}", self.id));
                return Ok(commit.clone());
            }
            (Err(error), None) => return Err(error),
        };
        if is_refusal(answer.status()) {
            let commit = known.ok_or_else(|| self.refused(answer.status()))?;
            progress.notice(&format!("the hub refused access; using the cached {}@{commit}", self.id));
            self.refusal = Some(answer.status());
            return Ok(commit);
        }
        let named = answer.header("x-repo-commit").filter(|commit| digest::is_hex(commit, 40));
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
        let seal = ChecksumFile(self.caches[0].join(".sha256").join(&self.commit).join(file));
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
        } else if self.offline || self.refusal.is_some() || self.find(".no_exist", file).is_some() {
            return Ok(None);
        }
        let path = self.caches[0].join("snapshots").join(&self.commit).join(file);
        let remote = self.remote(file, progress)?;
        let name = format!("{}/{file}", self.pinned());
        retry(|| {
            let Some(answer) = self.existing(file, remote.ask(Method::GET)?)? else { return Ok(None) };
            // The tag of a large file is its SHA-256, so a wrong pin costs no download.
            let tag =
                answer.header("x-linked-etag").or(answer.header("etag")).map(|tag| tag.trim_matches('"').to_owned());
            let announced = tag.filter(|tag| digest::is_hex(tag, 64));
            if let Some(announced) = &announced {
                digest::verify(&name, pin, announced)?;
            }
            let sha256 = remote.save(answer, &path, file, |actual| match &announced {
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
        let remote = self.remote(file, &()).ok().filter(|_| !self.offline)?;
        remote.ask(Method::HEAD).ok().filter(|answer| answer.status().is_success())?.size()
    }

    /// The error for a file that is needed, and for which `get` gave `None`.
    pub fn lacks(&self, file: &str) -> Error {
        if self.offline {
            return self.not_cached(file);
        }
        if self.refusal.is_some() || !self.is_open() {
            let cause = format!("the cache does not hold {file} of {}, and the hub refuses access", self.pinned());
            return Error::input(cause).fix(LOG_IN);
        }
        Error::input(format!("the hub has no {file} in {}, and there is no local path of that name", self.pinned()))
            .fix("check the id and the revision; a local path is relative to the spec's folder")
    }

    fn existing(&self, file: &str, answer: FinalResponse) -> Result<Option<FinalResponse>> {
        match answer.status() {
            status if status.is_success() => Ok(Some(answer)),
            StatusCode::NOT_FOUND => {
                // A commit never gains a file. A repository that is not there at all may yet appear.
                if digest::is_hex(&self.commit, 40) && self.caches[0].join("snapshots").join(&self.commit).exists() {
                    remember(&self.caches[0].join(".no_exist").join(&self.commit).join(file), "");
                }
                Ok(None)
            }
            // Like `transformers`, this goes on with the cached files of a repository that it may not read.
            status if is_refusal(status) && self.has_snapshot() => Ok(None),
            status => Err(self.refused(status)),
        }
    }

    fn has_snapshot(&self) -> bool {
        self.caches.iter().any(|cache| cache.join("snapshots").join(&self.commit).is_dir())
    }

    /// Whether the hub lets this user read the repository.
    fn is_open(&self) -> bool {
        let answer = self.remote("config.json", &()).and_then(|remote| remote.ask(Method::HEAD));
        !answer.is_ok_and(|answer| is_refusal(answer.status()))
    }

    fn find(&self, kind: &str, file: &str) -> Option<PathBuf> {
        self.caches.iter().map(|cache| cache.join(kind).join(&self.commit).join(file)).find(|path| path.is_file())
    }

    fn remote<'a>(&'a self, file: &str, progress: &'a dyn Progress) -> Result<RemoteFile<'a>> {
        let (endpoint, commit) = (&self.endpoint, self.commit.replace('/', "%2F"));
        let url = Url::parse(&format!("{endpoint}/{}/resolve/{commit}/{file}", self.id)).map_err(|error| {
            Error::input(format!("HF_ENDPOINT is not a URL: {error}"))
                .fix("set it to one such as https://huggingface.co")
        })?;
        Ok(RemoteFile { url, token: self.token.as_deref(), max_wait: MAX_RATE_LIMIT_WAIT, progress })
    }

    fn refused(&self, status: StatusCode) -> Error {
        Error::input(format!("the hub refused {} (HTTP {status}), and there is no local path of that name", self.id))
            .fix(format!("check the id or the path; {LOG_IN}"))
    }

    fn not_cached(&self, file: &str) -> Error {
        Error::unavailable(format!("HF_HUB_OFFLINE is set, and the cache does not hold {file} of {}", self.pinned()))
            .fix("unset HF_HUB_OFFLINE for one run, or use a local folder")
    }
}

fn is_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn hugging_face_home() -> Option<PathBuf> {
    variable("HF_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(&variable("XDG_CACHE_HOME")?).join("huggingface")))
        .or_else(|| Some(dirs::home_dir()?.join(".cache/huggingface")))
}

fn their_cache() -> Option<PathBuf> {
    variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(hugging_face_home()?.join("hub")))
}
