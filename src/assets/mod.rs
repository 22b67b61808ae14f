//! Where files come from: local folders, the model hub, and the cache between them.

mod checksum_file;
mod data;
mod download;
mod hub;
mod location;

use std::{env, path::PathBuf};

pub(crate) use data::{DataFile, DataOrigin, bundled};
pub(crate) use location::{Location, ModelFolder, local_path};

use crate::error::{Error, Result};

/// A set, non-empty environment variable.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The key in the environment variable that `setting` names.
pub(crate) fn api_key(setting: &str, name: &str) -> Result<String> {
    variable(name).map(|key| key.trim().to_owned()).filter(|key| !key.is_empty()).ok_or_else(|| {
        // A key that was pasted here by mistake must not be echoed.
        let shown = if name.contains(char::is_lowercase) { "that it names" } else { name };
        Error::input(format!("{setting}: the environment variable {shown} is not set"))
            .fix(format!("set it to the key, or remove {setting}"))
    })
}

/// `$XDG_CACHE_HOME/inferlab`, or the platform's equivalent.
fn cache_root() -> Result<PathBuf> {
    variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(dirs::cache_dir)
        .map(|root| root.join("inferlab"))
        .ok_or_else(|| Error::unavailable("there is no folder to cache downloads in").fix("set XDG_CACHE_HOME"))
}

/// Must precede the first HTTP client: reqwest is built without its default TLS provider, a large C build.
#[allow(deprecated, reason = "ring lacks only post-quantum key exchange, which no server requires")]
pub(crate) fn install_tls() {
    // The only failure is that one is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Whether a URL names this machine, and so must bypass any proxy.
pub(crate) fn is_loopback(url: &url::Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
