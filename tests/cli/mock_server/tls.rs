//! Puts TLS, and an HTTPS proxy, in front of a mock server.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::mock::MockServer;

/// An `https` address that forwards every connection to a mock server.
pub struct TlsFrontend {
    address: SocketAddr,
    /// A self-signed certificate for `127.0.0.1` and `model.invalid`.
    pub certificate_pem: String,
}

impl TlsFrontend {
    pub fn start(backend: &MockServer) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "model.invalid".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let acceptor = tls_acceptor(identity.cert.der().clone(), key);
        let backend_address = backend.url.trim_start_matches("http://").parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            runtime.block_on(forward_connections(listener, acceptor, backend_address));
        });
        Self { address, certificate_pem: identity.cert.pem() }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Starts a proxy that tunnels every CONNECT to this frontend, whichever host it names. Returns the proxy's URL.
    pub fn start_proxy(&self) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy_url = format!("http://{}", listener.local_addr().unwrap());
        let frontend_address = self.address;
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                skip_request_head(&client);
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                let frontend = TcpStream::connect(frontend_address).unwrap();
                copy_in_background(&client, &frontend);
                copy_in_background(&frontend, &client);
            }
        });
        proxy_url
    }
}

fn tls_acceptor(certificate: CertificateDer<'static>, key: PrivateKeyDer<'static>) -> TlsAcceptor {
    #[allow(deprecated, reason = "it is the provider that inferlab is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
    TlsAcceptor::from(Arc::new(config))
}

async fn forward_connections(listener: TcpListener, acceptor: TlsAcceptor, backend_address: SocketAddr) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        let handshake = acceptor.accept(stream);
        tokio::spawn(async move {
            let mut client = handshake.await?;
            let mut backend = tokio::net::TcpStream::connect(backend_address).await?;
            tokio::io::copy_bidirectional(&mut client, &mut backend).await
        });
    }
}

fn skip_request_head(client: &TcpStream) {
    for line in BufReader::new(client).lines().map_while(Result::ok) {
        if line.is_empty() {
            break;
        }
    }
}

fn copy_in_background(from: &TcpStream, to: &TcpStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    thread::spawn(move || io::copy(&mut from, &mut to));
}
