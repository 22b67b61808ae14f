//! Downloads a file over HTTP, with redirects, rate limits, retries and resumption.
//!
//! A file appears at its final path only once it is complete and verified.

use std::{
    fmt::Display,
    fs,
    io::{self, Read, Seek, Write},
    path::Path,
    thread,
    time::Duration,
};

use reqwest::{
    Method, StatusCode,
    blocking::{Client, ClientBuilder, Response},
    header::{CONTENT_LENGTH, HeaderMap, LOCATION, RANGE},
};
use tempfile::NamedTempFile;
use url::Url;

use super::network::{install_tls, is_loopback};
use crate::{
    digest,
    error::{Error, ErrorKind, Result, root_cause},
    progress::{Progress, Unit},
};

const MAX_ATTEMPTS: u32 = 3;
/// The pause before a retry is this long, multiplied by the number of attempts so far.
const RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// This timeout applies to each read, not to the whole file.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// A server that is only asked whether it is there gets this long to accept the connection, and twice as long in all.
const QUICK_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const READ_BUFFER_BYTES: usize = 64 << 10;
/// The hub counts requests in windows of five minutes, so its rate limit never lasts longer than this.
pub(super) const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_secs(310);

/// A file on a server.
pub(super) struct RemoteFile<'a> {
    pub url: Url,
    /// A bearer token. It is sent only to the origin of `url`, never to another host after a redirect.
    pub token: Option<&'a str>,
    /// The total time that one request may wait for a server that asks it to come back later.
    pub max_wait: Duration,
    pub progress: &'a dyn Progress,
}

/// The response at the end of a chain of redirects.
pub(super) struct FinalResponse {
    response: Response,
    /// The headers of all responses in the chain. The earliest value wins, as the hub describes a file in its redirect.
    merged_headers: HeaderMap,
}

impl FinalResponse {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// Returns a header's value from the earliest response in the chain that has it.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.merged_headers.get(name)?.to_str().ok()
    }

    pub fn content_length(&self) -> Option<u64> {
        self.response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }

    /// Returns the offset in the file at which the body starts, or `None` if the body is not a part of the file.
    fn body_offset(&self) -> Option<u64> {
        match self.status() {
            StatusCode::OK => Some(0),
            StatusCode::PARTIAL_CONTENT => {
                let range = self.header("content-range")?.strip_prefix("bytes ")?;
                let (first_byte, _) = range.split_once('-')?;
                first_byte.parse().ok()
            }
            _ => None,
        }
    }

    /// Returns how long the server asks the client to wait before it tries again.
    fn retry_after(&self) -> Option<Duration> {
        let value = self.rate_limit_reset().or(self.header("retry-after"))?.trim();
        if let Ok(seconds) = value.parse::<u64>() {
            return Some(Duration::from_secs(seconds.max(1)));
        }
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        Duration::try_from(date.duration_since(jiff::Timestamp::now())).ok()
    }

    /// Returns the seconds until the hub's rate limit ends, which its `RateLimit` header gives as the parameter `t`.
    fn rate_limit_reset(&self) -> Option<&str> {
        if self.status() != StatusCode::TOO_MANY_REQUESTS {
            return None;
        }
        self.header("ratelimit")?.split(';').find_map(|parameter| parameter.trim().strip_prefix("t="))
    }
}

impl RemoteFile<'_> {
    /// Requests the whole file. A status of 429 or 5xx is an error, and any other status is left to the caller.
    pub fn request(&self, method: Method) -> Result<FinalResponse> {
        self.request_from(method, 0)
    }

    /// Checks that the file's server answers, with one short attempt. A status of 429 or 5xx is an error.
    pub fn check_reachable(&self) -> Result<()> {
        let builder =
            client_builder(&self.url).connect_timeout(QUICK_CONNECT_TIMEOUT).timeout(2 * QUICK_CONNECT_TIMEOUT);
        let response = builder.build().and_then(|client| {
            let request = client.head(self.url.clone());
            self.token.into_iter().fold(request, |request, token| request.bearer_auth(token)).send()
        });
        let status = response.map_err(|error| self.download_error(root_cause(&error)))?.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(self.download_error(format!("HTTP {status}")));
        }
        Ok(())
    }

    /// Requests the file from `offset` on, and waits for as long as a busy server asks, up to `max_wait`.
    fn request_from(&self, method: Method, offset: u64) -> Result<FinalResponse> {
        let mut remaining_wait = self.max_wait;
        loop {
            let response = self.follow_redirects(&method, offset)?;
            let status = response.status();
            if !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS {
                return Ok(response);
            }

            let Some(wait) = response.retry_after() else {
                return Err(self.download_error(format!("HTTP {status}")));
            };
            let cause = format!("HTTP {status}, with a request to wait {} s", wait.as_secs());
            if wait > remaining_wait {
                return Err(self.download_error(cause));
            }
            self.progress.notice(&format!("a download got {cause}; waiting"));
            thread::sleep(wait);
            remaining_wait -= wait;
        }
    }

    fn follow_redirects(&self, method: &Method, offset: u64) -> Result<FinalResponse> {
        let mut url = self.url.clone();
        let mut merged_headers = HeaderMap::new();
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(method, &url, offset).map_err(|error| self.download_error(root_cause(&error)))?;
            for (name, value) in response.headers() {
                merged_headers.entry(name).or_insert_with(|| value.clone());
            }

            let location = response.headers().get(LOCATION).and_then(|value| url.join(value.to_str().ok()?).ok());
            match location {
                Some(location) if response.status().is_redirection() => url = location,
                _ => return Ok(FinalResponse { response, merged_headers }),
            }
        }
        Err(self.download_error("too many redirects"))
    }

    /// Sends one request to `url`, which is the file's URL or the target of a redirect.
    fn send(&self, method: &Method, url: &Url, offset: u64) -> reqwest::Result<Response> {
        let mut request = client_builder(url).build()?.request(method.clone(), url.clone());
        if let Some(token) = self.token
            && url.origin() == self.url.origin()
        {
            request = request.bearer_auth(token);
        }
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        request.send()
    }

    /// Saves the body of `response` at `path` if `verify` accepts its digest, and returns that digest.
    ///
    /// A broken transfer resumes where it stopped, for as long as the connections bring new bytes. `label` names the
    /// file in the progress display.
    pub fn save(
        &self,
        mut response: FinalResponse,
        path: &Path,
        label: &str,
        verify: impl FnOnce(&str) -> Result<()>,
    ) -> Result<String> {
        let write_error = |error| Error::writing(path, &error);
        let mut partial = PartialFile::create_beside(path).map_err(write_error)?;
        let task = self.progress.start(&format!("downloading {label}"), response.content_length(), Unit::Bytes);

        let mut buffer = vec![0; READ_BUFFER_BYTES];
        let mut max_length_reached = 0;
        let mut failures_without_progress = 0;
        loop {
            match response.response.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => {
                    partial.append(&buffer[..length]).map_err(write_error)?;
                    if partial.length > max_length_reached {
                        task.advance(partial.length - max_length_reached);
                        max_length_reached = partial.length;
                        failures_without_progress = 0;
                    }
                }
                Err(error) => {
                    failures_without_progress += 1;
                    if failures_without_progress > MAX_ATTEMPTS {
                        return Err(self.download_error(root_cause(&error)));
                    }
                    response = retry(|| self.request_from(Method::GET, partial.length))?;
                    match response.body_offset() {
                        Some(offset) if offset == partial.length => {}
                        // A server that does not support ranges sends the whole file again.
                        Some(0) => partial.clear().map_err(write_error)?,
                        _ => return Err(self.download_error(root_cause(&error))),
                    }
                }
            }
        }

        let sha256 = partial.hasher.finish();
        verify(&sha256)?;
        partial.file.as_file().sync_all().map_err(write_error)?;
        partial.file.persist(path).map_err(|failure| write_error(failure.error))?;
        Ok(sha256)
    }

    /// Lets `parse` read the body of `response`, or only its start. If the connection breaks, that is the error.
    pub fn parse_body<T>(&self, response: FinalResponse, parse: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let mut body = WatchedBody { response: response.response, failure: None };
        parse(&mut body).map_err(|error| body.failure.map_or(error, |cause| self.download_error(cause)))
    }

    pub fn download_error(&self, cause: impl Display) -> Error {
        Error::unavailable(format!("cannot download {}: {cause}", self.url))
            .fix("check the network and run again, or use a local copy")
    }
}

/// A body that remembers why a read of it failed.
struct WatchedBody {
    response: Response,
    failure: Option<String>,
}

impl Read for WatchedBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.response.read(buffer).inspect_err(|error| self.failure = Some(root_cause(error)))
    }
}

/// The bytes downloaded so far.
///
/// They go to a temporary file that is renamed at the end, so two runs that download the same file both succeed.
struct PartialFile {
    file: NamedTempFile,
    hasher: digest::Hasher,
    length: u64,
}

impl PartialFile {
    fn create_beside(final_path: &Path) -> io::Result<Self> {
        let folder = final_path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let file = tempfile::Builder::new().prefix(".partial-").tempfile_in(folder)?;
        Ok(Self { file, hasher: digest::Hasher::default(), length: 0 })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.file.write_all(bytes)?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn clear(&mut self) -> io::Result<()> {
        self.file.as_file().set_len(0)?;
        self.file.rewind()?;
        self.hasher = digest::Hasher::default();
        self.length = 0;
        Ok(())
    }
}

/// Calls `attempt` up to [`MAX_ATTEMPTS`] times, until it succeeds or fails because of the input.
pub(super) fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for attempts_made in 1..MAX_ATTEMPTS {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Unavailable => thread::sleep(RETRY_DELAY * attempts_made),
            result => return result,
        }
    }
    attempt()
}

fn client_builder(url: &Url) -> ClientBuilder {
    install_tls();
    let mut builder = Client::builder()
        .user_agent(concat!("inferlab/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(READ_TIMEOUT);
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    builder
}
