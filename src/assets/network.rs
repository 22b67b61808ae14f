//! The TLS and proxy set-up that all of the crate's HTTP clients share.

use url::{Host, Url};

/// Installs ring as the TLS provider. This must be called before the first HTTP client is built.
///
/// reqwest is compiled without its default provider, which is a large C build.
#[allow(deprecated, reason = "ring lacks only post-quantum key exchange, which no server requires")]
pub(crate) fn install_tls() {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Returns whether a URL names this machine, in which case requests to it must bypass any proxy.
pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
