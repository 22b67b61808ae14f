//! Downloads that enter the cache only whole and verified.

use std::{
    fs,
    io::{Read, Write},
    path::Path,
    thread,
    time::Duration,
};

use reqwest::{
    Method, StatusCode,
    blocking::{Client, Response},
    header::{CONTENT_LENGTH, HeaderMap, LOCATION},
};
use url::Url;

use crate::{
    digest,
    error::{Error, ErrorKind, Result, root_cause},
    progress::{Progress, Unit},
};

const ATTEMPTS: u32 = 3;
const MAX_REDIRECTS: usize = 10;

/// A file on a server.
pub(super) struct Remote<'a> {
    pub url: Url,
    /// Sent to `url`'s origin only, never to a host that it redirects to.
    pub token: Option<&'a str>,
}

/// The end of a chain of redirects.
pub(super) struct Answer {
    response: Response,
    /// The headers of every hop, the earliest winning: a hub describes a file when it redirects.
    headers: HeaderMap,
}

impl Answer {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn size(&self) -> Option<u64> {
        self.response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }
}

impl Remote<'_> {
    pub fn ask(&self, method: Method) -> Result<Answer> {
        let mut url = self.url.clone();
        let mut headers = HeaderMap::new();
        for _ in 0..MAX_REDIRECTS {
            let mut request =
                client(&url).map_err(|error| self.failed(root_cause(&error)))?.request(method.clone(), url.clone());
            if let Some(token) = self.token.filter(|_| url.origin() == self.url.origin()) {
                request = request.bearer_auth(token);
            }
            let response = request.send().map_err(|error| self.failed(root_cause(&error)))?;
            for (name, value) in response.headers() {
                headers.entry(name).or_insert_with(|| value.clone());
            }
            let next = response.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            match next {
                Some(next) if response.status().is_redirection() => url = next,
                _ if response.status().is_server_error() || response.status() == StatusCode::TOO_MANY_REQUESTS => {
                    return Err(self.failed(format!("HTTP {}", response.status())));
                }
                _ => return Ok(Answer { response, headers }),
            }
        }
        Err(self.failed("too many redirects"))
    }

    /// Writes the body to `path` if `accept` takes its digest, and gives that digest.
    ///
    /// The bytes go to a temporary file that is then renamed, so two runs that race both succeed.
    pub fn save(
        &self,
        mut answer: Answer,
        path: &Path,
        label: &str,
        progress: &dyn Progress,
        accept: impl FnOnce(&str) -> Result<()>,
    ) -> Result<String> {
        let unwritable = |error| Error::writing(path, &error);
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder).map_err(unwritable)?;
        let mut file = tempfile::Builder::new().prefix(".partial-").tempfile_in(folder).map_err(unwritable)?;
        let task = progress.start(&format!("downloading {label}"), answer.size(), Unit::Bytes);
        let (mut hasher, mut buffer) = (digest::Hasher::default(), vec![0; 1 << 16]);
        loop {
            let read = answer.response.read(&mut buffer).map_err(|error| self.failed(root_cause(&error)))?;
            if read == 0 {
                break;
            }
            hasher.update(&buffer[..read]);
            file.write_all(&buffer[..read]).map_err(unwritable)?;
            task.advance(read as u64);
        }
        let sha256 = hasher.finish();
        accept(&sha256)?;
        file.as_file().sync_all().map_err(unwritable)?;
        file.persist(path).map_err(|error| unwritable(error.error))?;
        Ok(sha256)
    }

    pub fn failed(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("cannot download {}: {cause}", self.url))
            .fix("check the network and run again, or use a local copy")
    }
}

/// Tries again after a failure that was not the input's fault.
pub(super) fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for tried in 1..ATTEMPTS {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Unavailable => thread::sleep(Duration::from_millis(250) * tried),
            settled => return settled,
        }
    }
    attempt()
}

/// Leaves a note that saves a request next time. A read-only cache only costs that request.
pub(super) fn remember(path: &Path, text: &str) {
    let _ = (|| {
        let folder = path.parent()?;
        fs::create_dir_all(folder).ok()?;
        let file = tempfile::NamedTempFile::new_in(folder).ok()?;
        fs::write(&file, text).ok()?;
        file.persist(path).ok()
    })();
}

fn client(url: &Url) -> reqwest::Result<Client> {
    super::install_tls();
    let builder = Client::builder()
        .user_agent(concat!("inferlab/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        // For each read, not for the whole file.
        .timeout(Duration::from_secs(120));
    if super::is_loopback(url) { builder.no_proxy().build() } else { builder.build() }
}
