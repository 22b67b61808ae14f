//! Downloads that enter the cache only whole and verified.

use std::{
    fs,
    io::{Read, Seek, Write},
    path::Path,
    thread,
    time::Duration,
};

use reqwest::{
    Method, StatusCode,
    blocking::{Client, Response},
    header::{CONTENT_LENGTH, HeaderMap, LOCATION, RANGE},
};
use url::Url;

use crate::{
    digest,
    error::{Error, ErrorKind, Result, root_cause},
    progress::{Progress, Unit},
};

const ATTEMPTS: u32 = 3;
const MAX_REDIRECTS: usize = 10;
/// The hub counts requests in windows of five minutes, so its limit never lasts longer than this.
pub(super) const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_secs(310);

/// A file on a server.
pub(super) struct RemoteFile<'a> {
    pub url: Url,
    /// Sent to `url`'s origin only, never to a host that it redirects to.
    pub token: Option<&'a str>,
    /// The longest that one request waits, in all, for a server that asks it to come back later.
    pub max_wait: Duration,
    pub progress: &'a dyn Progress,
}

/// The end of a chain of redirects.
pub(super) struct FinalResponse {
    response: Response,
    /// The headers of every hop, the earliest winning: a hub describes a file when it redirects.
    headers: HeaderMap,
}

impl FinalResponse {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn size(&self) -> Option<u64> {
        self.response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }

    /// The offset in the file at which the body starts, or `None` if the body is no part of the file.
    fn first_byte(&self) -> Option<u64> {
        match self.status() {
            StatusCode::OK => Some(0),
            StatusCode::PARTIAL_CONTENT => {
                let range = self.header("content-range")?.strip_prefix("bytes ")?;
                range.split_once('-')?.0.parse().ok()
            }
            _ => None,
        }
    }

    /// How long the server asks a client to wait before it tries again.
    fn requested_wait(&self) -> Option<Duration> {
        // The hub's `RateLimit` header gives the seconds left in its window as the parameter `t`.
        let window_left = self
            .header("ratelimit")
            .filter(|_| self.status() == StatusCode::TOO_MANY_REQUESTS)
            .and_then(|limit| limit.split(';').find_map(|parameter| parameter.trim().strip_prefix("t=")));
        let seconds = window_left.or(self.header("retry-after"))?.trim();
        if let Ok(seconds) = seconds.parse::<u64>() {
            return Some(Duration::from_secs(seconds.max(1)));
        }
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(seconds).ok()?;
        Duration::try_from(date.duration_since(jiff::Timestamp::now())).ok()
    }
}

impl RemoteFile<'_> {
    pub fn ask(&self, method: Method) -> Result<FinalResponse> {
        self.ask_from(method, 0)
    }

    /// Asks for the file from `offset` on, and waits as long as a busy server says.
    fn ask_from(&self, method: Method, offset: u64) -> Result<FinalResponse> {
        let mut wait_left = self.max_wait;
        loop {
            let answer = self.follow_redirects(&method, offset)?;
            let status = answer.status();
            if !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS {
                return Ok(answer);
            }
            let Some(wait) = answer.requested_wait() else { return Err(self.failed(format!("HTTP {status}"))) };
            let cause = format!("HTTP {status}, with a request to wait {} s", wait.as_secs());
            if wait > wait_left {
                return Err(self.failed(cause));
            }
            self.progress.notice(&format!("a download got {cause}; waiting"));
            thread::sleep(wait);
            wait_left -= wait;
        }
    }

    fn follow_redirects(&self, method: &Method, offset: u64) -> Result<FinalResponse> {
        let mut url = self.url.clone();
        let mut headers = HeaderMap::new();
        for _ in 0..MAX_REDIRECTS {
            let client = client(&url).map_err(|error| self.failed(root_cause(&error)))?;
            let mut request = client.request(method.clone(), url.clone());
            if let Some(token) = self.token.filter(|_| url.origin() == self.url.origin()) {
                request = request.bearer_auth(token);
            }
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
            }
            let response = request.send().map_err(|error| self.failed(root_cause(&error)))?;
            for (name, value) in response.headers() {
                headers.entry(name).or_insert_with(|| value.clone());
            }
            let next = response.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            match next {
                Some(next) if response.status().is_redirection() => url = next,
                _ => return Ok(FinalResponse { response, headers }),
            }
        }
        Err(self.failed("too many redirects"))
    }

    /// Writes the body to `path` if `accept` takes its digest, and gives that digest.
    ///
    /// The bytes go to a temporary file that is then renamed, so two runs that race both succeed. A transfer that
    /// breaks goes on from where it stopped, for as long as each connection brings something new.
    pub fn save(
        &self,
        mut answer: FinalResponse,
        path: &Path,
        label: &str,
        accept: impl FnOnce(&str) -> Result<()>,
    ) -> Result<String> {
        let unwritable = |error| Error::writing(path, &error);
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder).map_err(unwritable)?;
        let mut file = tempfile::Builder::new().prefix(".partial-").tempfile_in(folder).map_err(unwritable)?;
        let task = self.progress.start(&format!("downloading {label}"), answer.size(), Unit::Bytes);
        let mut hasher = digest::Hasher::default();
        let mut buffer = vec![0; 1 << 16];
        let mut written = 0;
        let mut furthest = 0;
        let mut breaks_without_progress = 0;
        loop {
            match answer.response.read(&mut buffer) {
                Ok(0) => break,
                Ok(read) => {
                    hasher.update(&buffer[..read]);
                    file.write_all(&buffer[..read]).map_err(unwritable)?;
                    written += read as u64;
                    if written > furthest {
                        task.advance(written - furthest);
                        furthest = written;
                        breaks_without_progress = 0;
                    }
                }
                Err(error) => {
                    breaks_without_progress += 1;
                    if breaks_without_progress > ATTEMPTS {
                        return Err(self.failed(root_cause(&error)));
                    }
                    answer = retry(|| self.ask_from(Method::GET, written))?;
                    match answer.first_byte() {
                        Some(offset) if offset == written => {}
                        // A server without ranges sends the whole file again.
                        Some(0) => {
                            file.as_file().set_len(0).and_then(|()| file.rewind()).map_err(unwritable)?;
                            hasher = digest::Hasher::default();
                            written = 0;
                        }
                        _ => return Err(self.failed(root_cause(&error))),
                    }
                }
            }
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
