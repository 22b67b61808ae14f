//! Fetches the files of one revision of a Hugging Face repository into the cache, each when it is first needed.
//!
//! A repository's folder in the cache has the layout of `huggingface_hub`, with checksums added:
//!
//! - `refs/REVISION` holds the commit that a branch or a tag last named.
//! - `snapshots/COMMIT/FILE` is a downloaded file.
//! - `.no_exist/COMMIT/FILE` marks a file that the commit does not have.
//! - `.sha256/COMMIT/FILE` is the [`ChecksumFile`] of a downloaded file.
//! - `.files/COMMIT` lists the commit's files, if a GGUF file was looked for among them.

use std::{
    fs, iter,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{Method, StatusCode};
use url::Url;

use super::{
    cache,
    checksum_file::ChecksumFile,
    download::{FinalResponse, MAX_RATE_LIMIT_WAIT, RemoteFile, retry},
    hub_env,
};
use crate::{
    digest,
    error::{Error, Result},
    progress::Progress,
};

pub(super) const REFS_FOLDER: &str = "refs";
pub(super) const SNAPSHOTS_FOLDER: &str = "snapshots";
const MISSING_FILES_FOLDER: &str = ".no_exist";
const CHECKSUMS_FOLDER: &str = ".sha256";

/// The file whose headers are requested to resolve a revision or to check access.
const PROBE_FILE: &str = "config.json";
const COMMIT_HEX_DIGITS: usize = 40;
const LOGIN_HINT: &str = "for a private or gated model, set HF_TOKEN or run `hf auth login`";

/// One revision of a model repository on the hub.
pub(crate) struct HubRepo {
    /// The repository's `org/name`.
    pub(super) id: String,
    /// The commit that the revision resolved to, or the revision itself on a mirror that reports no commits.
    pub(super) commit: String,
    endpoint: String,
    token: Option<String>,
    pub(super) is_offline: bool,
    /// Whether the hub denied access when the revision was resolved, so that the cached commit is used instead.
    pub(super) was_access_denied: bool,
    /// The repository's folder in inferlab's cache.
    pub(super) cache_folder: PathBuf,
    /// The repository's folder in Hugging Face's own cache, which is searched second and never written to.
    read_only_cache_folder: Option<PathBuf>,
}

impl HubRepo {
    /// Resolves `revision` to a commit.
    ///
    /// A full commit hash needs no network. A branch is looked up on the hub, or in the cache if the hub is unreachable.
    pub fn open(id: &str, revision: &str, progress: &dyn Progress) -> Result<Self> {
        Self::unresolved(id, revision)?.resolved(progress)
    }

    /// Opens the repository with only the files that are cached, and without any request.
    pub fn open_cached(id: &str, revision: &str) -> Result<Self> {
        Self { is_offline: true, ..Self::unresolved(id, revision)? }.resolved(&())
    }

    /// Checks quickly that the hub answers, unless HF_HUB_OFFLINE forbids asking.
    pub fn check_reachable(id: &str, revision: &str) -> Result<()> {
        let repo = Self::unresolved(id, revision)?;
        if repo.is_offline {
            return Ok(());
        }
        repo.remote_file(PROBE_FILE, &())?.check_reachable()
    }

    fn unresolved(id: &str, revision: &str) -> Result<Self> {
        let folder_name = format!("models--{}", id.replace('/', "--"));
        Ok(Self {
            id: id.into(),
            commit: revision.into(),
            cache_folder: cache::root()?.join("hub").join(&folder_name),
            read_only_cache_folder: hub_env::hugging_face_cache().map(|root| root.join(&folder_name)),
            endpoint: hub_env::endpoint(),
            token: hub_env::token(),
            is_offline: hub_env::is_offline(),
            was_access_denied: false,
        })
    }

    fn resolved(mut self, progress: &dyn Progress) -> Result<Self> {
        if !is_commit_hash(&self.commit) {
            let revision = self.commit.clone();
            self.commit = self.resolve_revision(&revision, progress)?;
        }
        Ok(self)
    }

    /// Returns the commit that a branch or a tag names.
    fn resolve_revision(&mut self, revision: &str, progress: &dyn Progress) -> Result<String> {
        let ref_path = Path::new(REFS_FOLDER).join(revision);
        let ref_text = self.cache_folders().find_map(|folder| fs::read_to_string(folder.join(&ref_path)).ok());
        let cached_commit = ref_text.map(|text| text.trim().to_owned());
        if self.is_offline {
            return cached_commit.ok_or_else(|| self.not_cached_error("any file"));
        }

        let mut probe = self.remote_file(PROBE_FILE, progress)?;
        // A rate limit is not worth waiting for if the cache can answer.
        if cached_commit.is_some() {
            probe.max_wait = Duration::ZERO;
        }
        let response = match retry(|| probe.request(Method::HEAD)) {
            Ok(response) => response,
            Err(error) => {
                let commit = cached_commit.ok_or(error)?;
                progress.warning(&format!("the hub did not answer; using the cached {}@{commit}", self.id));
                return Ok(commit);
            }
        };
        if is_access_denied(response.status()) {
            let commit = cached_commit.ok_or_else(|| self.status_error(response.status()))?;
            progress.notice(&format!("the hub refused access; using the cached {}@{commit}", self.id));
            self.was_access_denied = true;
            return Ok(commit);
        }

        let reported_commit = response.header("x-repo-commit").filter(|commit| is_commit_hash(commit));
        let commit = reported_commit.unwrap_or(revision);
        if reported_commit.is_some() || response.status().is_success() {
            cache::write_metadata(&self.cache_folder.join(ref_path), commit);
        }
        Ok(commit.into())
    }

    /// Returns `org/name@commit`, which always names the same files.
    pub fn pinned_id(&self) -> String {
        format!("{}@{}", self.id, self.commit)
    }

    /// Returns the path of `file` if either cache has it.
    pub fn cached_path(&self, file: &str) -> Option<PathBuf> {
        self.find_in_caches(SNAPSHOTS_FOLDER, file)
    }

    /// Returns the path of `file`, downloading it if necessary, or `None` if the repository has no such file.
    ///
    /// A file that is not cached also gives `None` when offline or without access. [`Self::missing_file_error`] tells
    /// these cases apart.
    pub fn fetch(&self, file: &str, pin: Option<&str>, progress: &dyn Progress) -> Result<Option<PathBuf>> {
        if let Some(path) = self.cached_path(file) {
            if self.is_cached_copy_usable(file, &path, pin, progress)? {
                return Ok(Some(path));
            }
        } else if self.is_offline || self.was_access_denied || self.is_known_to_be_missing(file) {
            return Ok(None);
        }

        let remote = self.remote_file(file, progress)?;
        retry(|| self.download(&remote, file, pin))
    }

    /// Checks the copy of `file` at `path`. A bad copy is an error when offline, as it cannot be downloaded again.
    fn is_cached_copy_usable(
        &self,
        file: &str,
        path: &Path,
        pin: Option<&str>,
        progress: &dyn Progress,
    ) -> Result<bool> {
        if pin.is_some() {
            return match digest::of_file(path).and_then(|actual| digest::verify(path.display(), pin, &actual)) {
                Ok(()) => Ok(true),
                Err(error) if self.is_offline => Err(error),
                // Either the copy is damaged or the pin is wrong. The download will show which.
                Err(_) => Ok(false),
            };
        }
        if self.checksum_file(file).is_intact(path) {
            return Ok(true);
        }

        let damaged = format!("{} is damaged", path.display());
        if self.is_offline {
            return Err(Error::unavailable(format!("{damaged}, and HF_HUB_OFFLINE is set"))
                .fix("unset HF_HUB_OFFLINE for one run, which fetches it again"));
        }
        progress.warning(&format!("{damaged}, so it is fetched again"));
        Ok(false)
    }

    /// Makes one attempt to download `file` into the cache. Returns `None` if the hub does not provide it.
    fn download(&self, remote: &RemoteFile, file: &str, pin: Option<&str>) -> Result<Option<PathBuf>> {
        let response = remote.request(Method::GET)?;
        match response.status() {
            status if status.is_success() => {}
            StatusCode::NOT_FOUND => {
                self.record_as_missing(file);
                return Ok(None);
            }
            // Like `transformers`, this continues with the cached files of a repository that the user may not read.
            status if is_access_denied(status) && self.has_snapshot() => return Ok(None),
            status => return Err(self.status_error(status)),
        }

        // Checking the pin against the headers first means that a wrong pin costs no download.
        let name = format!("{}/{file}", self.pinned_id());
        let listed_sha256 = sha256_from_etag(&response);
        if let Some(listed) = &listed_sha256 {
            digest::verify(&name, pin, listed)?;
        }

        let path = self.commit_folder(SNAPSHOTS_FOLDER).join(file);
        let sha256 = remote.save(response, &path, file, |actual| match &listed_sha256 {
            Some(listed) if !listed.eq_ignore_ascii_case(actual) => {
                Err(remote.download_error(format!("it arrived with SHA-256 {actual}, but the hub lists {listed}")))
            }
            _ => digest::verify(&name, pin, actual),
        })?;
        self.checksum_file(file).write(&path, &sha256);
        Ok(Some(path))
    }

    /// Asks the hub for the size of `file`. Returns `None` when offline, or if the hub does not report it.
    pub fn download_size(&self, file: &str) -> Option<u64> {
        if self.is_offline {
            return None;
        }
        let response = self.remote_file(file, &()).ok()?.request(Method::HEAD).ok()?;
        if response.status().is_success() { response.content_length() } else { None }
    }

    /// Returns the error for a required file for which [`Self::fetch`] returned `None`.
    pub fn missing_file_error(&self, file: &str) -> Error {
        if self.is_offline {
            return self.not_cached_error(file);
        }
        let pinned_id = self.pinned_id();
        if self.was_access_denied || self.is_access_denied_now() {
            return Error::input(format!("the cache does not hold {file} of {pinned_id}, and the hub refuses access"))
                .fix(LOGIN_HINT);
        }
        Error::input(format!("the hub has no {file} in {pinned_id}, and there is no local path of that name")).fix(
            "check the id and the revision; a GGUF model needs its type, as in org/name:Q4_K_M; \
             a local path is relative to the spec's folder",
        )
    }

    /// Asks the hub whether it denies this user access to the repository.
    fn is_access_denied_now(&self) -> bool {
        let response = self.remote_file(PROBE_FILE, &()).and_then(|probe| probe.request(Method::HEAD));
        response.is_ok_and(|response| is_access_denied(response.status()))
    }

    fn record_as_missing(&self, file: &str) {
        // A commit never gains a file. But if none of its files is cached, the whole repository may be missing, and
        // may appear later.
        if is_commit_hash(&self.commit) && self.commit_folder(SNAPSHOTS_FOLDER).exists() {
            cache::write_metadata(&self.commit_folder(MISSING_FILES_FOLDER).join(file), "");
        }
    }

    fn is_known_to_be_missing(&self, file: &str) -> bool {
        self.find_in_caches(MISSING_FILES_FOLDER, file).is_some()
    }

    fn has_snapshot(&self) -> bool {
        self.cache_folders().any(|folder| folder.join(SNAPSHOTS_FOLDER).join(&self.commit).is_dir())
    }

    fn checksum_file(&self, file: &str) -> ChecksumFile {
        ChecksumFile::new(self.commit_folder(CHECKSUMS_FOLDER).join(file))
    }

    /// Returns this commit's folder under `subfolder` in inferlab's cache.
    pub(super) fn commit_folder(&self, subfolder: &str) -> PathBuf {
        self.cache_folder.join(subfolder).join(&self.commit)
    }

    /// Returns the repository's folder in each cache, in the order in which they are searched.
    pub(super) fn cache_folders(&self) -> impl Iterator<Item = &PathBuf> {
        iter::once(&self.cache_folder).chain(&self.read_only_cache_folder)
    }

    fn find_in_caches(&self, subfolder: &str, file: &str) -> Option<PathBuf> {
        let mut candidates = self.cache_folders().map(|folder| folder.join(subfolder).join(&self.commit).join(file));
        candidates.find(|path| path.is_file())
    }

    pub(super) fn remote_file<'a>(&'a self, file: &str, progress: &'a dyn Progress) -> Result<RemoteFile<'a>> {
        let revision = self.commit.replace('/', "%2F");
        self.remote_path(&format!("{}/resolve/{revision}/{file}", self.id), progress)
    }

    /// Returns what the hub has at `path` under its endpoint.
    pub(super) fn remote_path<'a>(&'a self, path: &str, progress: &'a dyn Progress) -> Result<RemoteFile<'a>> {
        let url = Url::parse(&format!("{}/{path}", self.endpoint)).map_err(|error| {
            Error::input(format!("HF_ENDPOINT is not a URL: {error}"))
                .fix("set it to one such as https://huggingface.co")
        })?;
        Ok(RemoteFile { url, token: self.token.as_deref(), max_wait: MAX_RATE_LIMIT_WAIT, progress })
    }

    pub(super) fn status_error(&self, status: StatusCode) -> Error {
        Error::input(format!("the hub refused {} (HTTP {status}), and there is no local path of that name", self.id))
            .fix(format!("check the id or the path; {LOGIN_HINT}"))
    }

    pub(super) fn not_cached_error(&self, file: &str) -> Error {
        Error::unavailable(format!("HF_HUB_OFFLINE is set, and the cache does not hold {file} of {}", self.pinned_id()))
            .fix("unset HF_HUB_OFFLINE for one run, or use a local folder")
    }
}

/// Returns the digest that the hub lists for a large file, whose ETag is its SHA-256.
fn sha256_from_etag(response: &FinalResponse) -> Option<String> {
    let etag = response.header("x-linked-etag").or(response.header("etag"))?.trim_matches('"');
    digest::is_sha256(etag).then(|| etag.to_owned())
}

pub(super) fn is_commit_hash(revision: &str) -> bool {
    digest::is_hex(revision, COMMIT_HEX_DIGITS)
}

fn is_access_denied(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}
