//! Tests how a server is reached over TLS and through a proxy.

use crate::{
    mock_server::{MockServer, completion_response},
    support::{exit_code::SUCCESS, sandbox_targeting},
};

#[test]
#[cfg(target_os = "linux")]
fn tls_is_verified_against_ssl_cert_file_directly_and_through_a_proxy() {
    use crate::{mock_server::TlsFrontend, support::exit_code::CANNOT_RUN};

    let server = MockServer::openai(completion_response);
    let frontend = TlsFrontend::start(&server);
    let mut sandbox = sandbox_targeting(&frontend.url());
    let unrelated_identity = rcgen::generate_simple_self_signed(["other".into()]).unwrap();
    sandbox.write("ours.pem", &frontend.certificate_pem);
    sandbox.write("other.pem", unrelated_identity.cert.pem());

    sandbox.set_env("SSL_CERT_FILE", "other.pem");
    sandbox.run_spec("out", &[]).assert_error(CANNOT_RUN, &["SSL_CERT_FILE"]);
    sandbox.set_env("SSL_CERT_FILE", "ours.pem");
    sandbox.run_spec("out", &["load={concurrency: 2, requests: 6}"]).assert_exit_code(SUCCESS);

    for variable in ["HTTPS_PROXY", "https_proxy"] {
        sandbox.set_env(variable, &frontend.start_proxy());
    }
    sandbox
        .run_spec("tunnelled", &["target.url=https://model.invalid", "source.input_tokens=3000000"])
        .assert_exit_code(SUCCESS);
    assert_eq!(server.posts().len(), 6 + 4);
}

#[test]
fn a_proxy_carries_requests_for_other_hosts_and_never_for_loopback() {
    let proxy = MockServer::openai(completion_response);
    let loopback_server = MockServer::openai(completion_response);
    let mut sandbox = sandbox_targeting(&loopback_server.url);
    sandbox.set_env("HTTP_PROXY", &proxy.url);
    sandbox.set_env("http_proxy", &proxy.url);
    sandbox.set_env("NO_PROXY", "");
    sandbox.set_env("no_proxy", "");

    sandbox.run_spec("direct", &[]).assert_exit_code(SUCCESS);
    assert!(proxy.requests().is_empty());
    sandbox.run_spec("proxied", &["target.url=http://model.invalid/api"]).assert_exit_code(SUCCESS);
    assert_eq!(proxy.posts()[3].path, "http://model.invalid/api/v1/completions");
}
