//! Tests model downloads against a mock of the Hugging Face hub.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use crate::{
    mock_server::{Ending, MockServer, Response},
    support::{
        CommandOutput, Sandbox, assert_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN, SUCCESS},
        repository_path, sha256,
    },
};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// The first of the tiny Llama's two weights files.
const WEIGHTS_FILE: &str = "model-00001-of-00002.safetensors";

/// Reads the file of the tiny Llama that the last segment of `path` names, if it has one.
fn model_file(path: &str) -> Option<Vec<u8>> {
    let file_name = path.rsplit('/').next()?;
    fs::read(repository_path("tests/fixtures/tiny/llama3").join(file_name)).ok()
}

fn weights_digest() -> String {
    sha256(model_file(WEIGHTS_FILE).unwrap())
}

/// Returns where inferlab's own cache keeps a file of the model, relative to the sandbox.
fn cached_path(file_name: &str) -> String {
    format!("cache/inferlab/hub/models--org--tiny/snapshots/{COMMIT}/{file_name}")
}

/// Answers as a hub that serves every file itself.
fn file_response(path: &str) -> Response {
    let mut response = match model_file(path) {
        Some(bytes) => Response::with_body(200, "application/octet-stream", bytes),
        None => Response::text(404, "no"),
    };
    response.headers.push(("x-repo-commit", COMMIT.into()));
    response
}

/// Creates a sandbox whose spec loads `org/tiny` from `hub`, with no token.
fn sandbox_for(hub: &MockServer) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("HF_ENDPOINT", &hub.url);
    sandbox.set_env("HF_HUB_OFFLINE", "0");
    let spec = "target: {kind: embedded, model_path: org/tiny, tokenizer_path: bytes, adapter: cpu}\n\
                source: {kind: random, input_tokens: 4, output_tokens: 2}\n";
    sandbox.write("spec.yaml", spec);
    sandbox
}

/// A hub that serves the tiny Llama as `org/tiny`, and a sandbox that has a token for it.
struct HubWithCdn {
    sandbox: Sandbox,
    hub: MockServer,
    /// The host that the hub redirects weights to. It cuts off its first download.
    cdn: MockServer,
}

impl HubWithCdn {
    fn start() -> Self {
        let is_first_download = AtomicBool::new(true);
        let cdn = MockServer::start(move |request| {
            let mut response = Response::with_body(200, "application/octet-stream", model_file(&request.path).unwrap());
            if request.method == "GET" && is_first_download.swap(false, SeqCst) {
                response.ending = Ending::CutOff;
            }
            response
        });
        let cdn_url = cdn.url.clone();
        let hub = MockServer::start(move |request| {
            let path = &request.path;
            let Some(bytes) = model_file(path).filter(|_| path.starts_with("/org/tiny/")) else {
                return Response::text(404, "no");
            };
            let mut response = if path.ends_with(".safetensors") {
                let location = format!("{cdn_url}{path}");
                let etag = format!("\"{}\"", sha256(bytes));
                Response {
                    status: 302,
                    headers: vec![("location", location), ("x-linked-etag", etag)],
                    ..Response::default()
                }
            } else {
                Response::text(200, bytes)
            };
            response.headers.push(("x-repo-commit", COMMIT.into()));
            response
        });
        let mut sandbox = sandbox_for(&hub);
        sandbox.set_env("HF_TOKEN", "hf_secret");
        Self { sandbox, hub, cdn }
    }
}

/// Runs the spec with the model pinned to `COMMIT`, and `WEIGHTS_FILE` pinned to `digest`.
fn run_pinned(sandbox: &Sandbox, out: &str, digest: &str) -> CommandOutput {
    let model_path = format!("target.model_path=org/tiny@{COMMIT}");
    let expected_sha256 = format!("target.expected_sha256={{{WEIGHTS_FILE}: '{digest}'}}");
    sandbox.run_spec(out, &[&model_path, &expected_sha256])
}

#[test]
fn a_model_is_downloaded_once_and_the_token_is_sent_only_to_the_hub() {
    let HubWithCdn { mut sandbox, hub, cdn } = HubWithCdn::start();
    sandbox.run(&["run", "spec.yaml", "--dry-run"]).assert_exit_code(SUCCESS).assert_stdout_contains(WEIGHTS_FILE);
    assert!(cdn.requests().iter().all(|request| request.method == "HEAD"));

    sandbox.run_spec("a", &[]).assert_exit_code(SUCCESS).assert_stderr_contains("downloading model-0");
    assert_contains(&sandbox.read("a/spec.yaml"), &format!("org/tiny@{COMMIT}"));
    assert!(hub.requests().iter().all(|request| request.headers["authorization"] == "Bearer hf_secret"));
    assert!(cdn.requests().iter().all(|request| !request.headers.contains_key("authorization")));

    let request_count = hub.requests().len();
    run_pinned(&sandbox, "b", &weights_digest()).assert_exit_code(SUCCESS);
    sandbox.set_env("HF_HUB_OFFLINE", "1");
    sandbox.run_spec("c", &[]).assert_exit_code(SUCCESS);
    sandbox.run_spec("d", &["target.model_path=org/other"]).assert_error(CANNOT_RUN, &["HF_HUB_OFFLINE"]);
    assert_eq!(hub.requests().len(), request_count);
}

#[test]
fn a_wrong_pin_names_both_digests_and_a_damaged_copy_is_downloaded_again() {
    let sandbox = HubWithCdn::start().sandbox;
    let right_digest = weights_digest();
    let wrong_digest = "a".repeat(64);
    run_pinned(&sandbox, "out", &wrong_digest).assert_error(BAD_INPUT, &[WEIGHTS_FILE, &right_digest, &wrong_digest]);
    assert!(!sandbox.path(&cached_path(WEIGHTS_FILE)).exists());

    sandbox.write(&cached_path(WEIGHTS_FILE), "damaged");
    run_pinned(&sandbox, "out", &right_digest).assert_exit_code(SUCCESS);
    sandbox.run_spec("typo", &["target.model_path=org/tinny"]).assert_error(BAD_INPUT, &["org/tinny", "no local path"]);
}

#[test]
fn files_in_the_hugging_face_cache_are_used() {
    let HubWithCdn { sandbox, cdn, .. } = HubWithCdn::start();
    for file_name in [WEIGHTS_FILE, "model-00002-of-00002.safetensors"] {
        sandbox.write(&format!("hf/models--org--tiny/snapshots/{COMMIT}/{file_name}"), model_file(file_name).unwrap());
    }
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    assert!(cdn.requests().is_empty());
}

#[test]
fn damage_to_a_cached_file_is_noticed_without_a_pin() {
    let mut sandbox = HubWithCdn::start().sandbox;
    sandbox.run_spec("first", &[]).assert_exit_code(SUCCESS);

    let mut one_bit_flipped = model_file(WEIGHTS_FILE).unwrap();
    one_bit_flipped[100_000] ^= 1;
    for (out, file_name, damaged_bytes) in
        [("a", WEIGHTS_FILE, one_bit_flipped), ("b", WEIGHTS_FILE, Vec::new()), ("c", "config.json", b"{".to_vec())]
    {
        sandbox.write(&cached_path(file_name), damaged_bytes);
        sandbox.run_spec(out, &[]).assert_exit_code(SUCCESS).assert_stderr_contains("fetched again");
        let repaired_bytes = fs::read(sandbox.path(&cached_path(file_name))).unwrap();
        assert!(repaired_bytes == model_file(file_name).unwrap(), "{file_name} is still damaged");
    }

    sandbox.write(&cached_path(WEIGHTS_FILE), "damaged");
    sandbox.set_env("HF_HUB_OFFLINE", "1");
    sandbox.run_spec("offline", &[]).assert_error(CANNOT_RUN, &[WEIGHTS_FILE, "is damaged"]);
}

#[test]
#[cfg(unix)]
fn a_damaged_file_in_the_hugging_face_cache_is_skipped_and_left_unchanged() {
    let sandbox = HubWithCdn::start().sandbox;
    let blob = format!("hf/models--org--tiny/blobs/{}", weights_digest());
    let snapshot = sandbox.path(&format!("hf/models--org--tiny/snapshots/{COMMIT}"));
    sandbox.write(&blob, "damaged");
    fs::create_dir_all(&snapshot).unwrap();
    std::os::unix::fs::symlink(sandbox.path(&blob), snapshot.join(WEIGHTS_FILE)).unwrap();

    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS).assert_stderr_contains("fetched again");
    assert_eq!(sandbox.read(&blob), "damaged");
}

#[test]
fn a_saved_login_opens_a_gated_model_whose_cached_files_then_need_no_token() {
    let hub = MockServer::start(|request| match request.headers.get("authorization") {
        Some(header) if header == "Bearer saved" => file_response(&request.path),
        _ => Response::text(401, "gated"),
    });
    let sandbox = sandbox_for(&hub);
    sandbox.run_spec("refused", &[]).assert_error(BAD_INPUT, &["hf auth login"]);
    sandbox.write("hf-home/token", "saved\n");
    sandbox.run_spec("logged-in", &[]).assert_exit_code(SUCCESS);

    fs::remove_file(sandbox.path("hf-home/token")).unwrap();
    sandbox.run_spec("cached", &[]).assert_exit_code(SUCCESS);
    fs::remove_file(sandbox.path(&cached_path(WEIGHTS_FILE))).unwrap();
    sandbox.run_spec("incomplete", &[]).assert_error(BAD_INPUT, &[WEIGHTS_FILE, "refuses access"]);
}

#[test]
fn a_rate_limit_is_waited_out_unless_it_is_too_long() {
    fn rate_limited(seconds: u32) -> Response {
        Response { headers: vec![("retry-after", seconds.to_string())], ..Response::text(429, "") }
    }

    let is_first_request = AtomicBool::new(true);
    let briefly_limited_hub = MockServer::start(move |request| {
        if is_first_request.swap(false, SeqCst) { rate_limited(1) } else { file_response(&request.path) }
    });
    sandbox_for(&briefly_limited_hub)
        .run_spec("out", &[])
        .assert_exit_code(SUCCESS)
        .assert_stderr_contains("wait 1 s; waiting");

    let long_limited_hub = MockServer::start(|_| rate_limited(9000));
    sandbox_for(&long_limited_hub).run_spec("out", &[]).assert_error(CANNOT_RUN, &["429", "9000 s"]);
}

#[test]
fn a_download_that_keeps_breaking_resumes_where_it_stopped() {
    const BYTES_PER_CONNECTION: usize = 20_000;
    let hub = MockServer::start(|request| {
        let Some(bytes) = model_file(&request.path).filter(|_| request.method == "GET") else {
            return file_response(&request.path);
        };
        let start = match request.headers.get("range") {
            Some(range) => range["bytes=".len()..].trim_end_matches('-').parse().unwrap(),
            None => 0,
        };
        let end = bytes.len().min(start + BYTES_PER_CONNECTION);
        let status = if start == 0 { 200 } else { 206 };
        Response {
            headers: vec![("content-range", format!("bytes {start}-{}/{}", bytes.len() - 1, bytes.len()))],
            ending: if end < bytes.len() { Ending::CutOff } else { Ending::KeepAlive },
            ..Response::with_body(status, "", &bytes[start..end])
        }
    });
    run_pinned(&sandbox_for(&hub), "out", &weights_digest()).assert_exit_code(SUCCESS);

    let requests = hub.requests();
    let mut ranges = requests.iter().filter_map(|request| request.headers.get("range"));
    assert!(ranges.any(|range| range == "bytes=80000-"));
}
