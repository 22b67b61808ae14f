//! Tests GGUF models that are named as `org/name:TYPE`, against a mock of the Hugging Face hub.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use serde_json::json;

use super::fixtures::{LLAMA, QWEN2_PARTS, gguf_fixture};
use crate::{
    mock_server::{Ending, MockServer, Response},
    support::{
        Sandbox, assert_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN, SUCCESS},
        sha256,
    },
};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const LLAMA_OVERRIDES: [&str; 2] = ["target.model_path=org/tiny:q4_k_m@v1", "target.tokenizer_path=bytes"];

/// Returns the repository's files that can be downloaded. The split model is in a folder, as large ones are.
fn repository_files() -> Vec<String> {
    vec![format!("BF16/{}", QWEN2_PARTS[0]), format!("BF16/{}", QWEN2_PARTS[1]), LLAMA.into()]
}

fn hub_response(path: &str) -> Response {
    if path == format!("/api/models/org/tiny/revision/{COMMIT}") {
        let others = ["README.md", "mmproj-BF16.gguf", "a-Q8_0.gguf", "b-Q8_0.gguf", "../outside-Q6_K.gguf"];
        let names = repository_files().into_iter().chain(others.map(String::from));
        let siblings: Vec<_> = names.map(|name| json!({"rfilename": name})).collect();
        return Response::json(200, &json!({"sha": COMMIT, "siblings": siblings}));
    }
    let file = path.strip_prefix(&format!("/org/tiny/resolve/{COMMIT}/"));
    let mut response = match file.filter(|file| repository_files().contains(&file.to_string())) {
        Some(file) => {
            let bytes = gguf_fixture(file.rsplit('/').next().unwrap());
            let etag = format!("\"{}\"", sha256(&bytes));
            let mut response = Response::with_body(200, "application/octet-stream", bytes);
            response.headers.push(("x-linked-etag", etag));
            response
        }
        None => Response::text(404, "no"),
    };
    response.headers.push(("x-repo-commit", COMMIT.into()));
    response
}

fn start_hub() -> MockServer {
    MockServer::start(|request| hub_response(&request.path))
}

fn sandbox_for(hub: &MockServer) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set_env("HF_ENDPOINT", &hub.url);
    sandbox.set_env("HF_HUB_OFFLINE", "0");
    let spec = "target: {kind: embedded, model_path: 'org/tiny:BF16', adapter: cpu}\n\
                source: {kind: random, input_tokens: 4, output_tokens: 2}\n";
    sandbox.write("spec.yaml", spec);
    sandbox
}

fn cached_path(file: &str) -> String {
    format!("cache/inferlab/hub/models--org--tiny/snapshots/{COMMIT}/{file}")
}

#[test]
fn a_split_model_is_downloaded_once_and_its_run_repeats_without_the_hub() {
    let hub = start_hub();
    let mut sandbox = sandbox_for(&hub);
    sandbox.run_spec("first", &[]).assert_exit_code(SUCCESS).assert_stderr_contains(QWEN2_PARTS[1]);
    assert_contains(&sandbox.read("first/spec.yaml"), &format!("org/tiny:BF16@{COMMIT}"));

    let request_count = hub.requests().len();
    sandbox.run(&["run", "first/spec.yaml", "--out=second"]).assert_exit_code(SUCCESS);
    sandbox.set_env("HF_HUB_OFFLINE", "1");
    sandbox.run_spec("offline", &[]).assert_exit_code(SUCCESS);
    sandbox.run_spec("other", &["target.model_path=org/tiny:Q4_K_M"]).assert_error(CANNOT_RUN, &["HF_HUB_OFFLINE"]);
    assert_eq!(hub.requests().len(), request_count);
}

#[test]
fn a_dry_run_estimates_the_quantized_size_from_the_header_and_downloads_nothing() {
    let hub = start_hub();
    let sandbox = sandbox_for(&hub);
    let dry_run = || sandbox.run_spec_with_flags(&["--dry-run", "--json"], &LLAMA_OVERRIDES).assert_exit_code(SUCCESS);
    let before = dry_run().assert_stdout_contains(LLAMA).json();
    assert!(!sandbox.path(&cached_path(LLAMA)).exists());
    assert!(hub.requests().iter().any(|request| request.path.starts_with("/org/tiny/resolve/v1/")));

    sandbox.run_spec("out", &LLAMA_OVERRIDES).assert_exit_code(SUCCESS);
    let memory = &before["memory"];
    assert!(memory["weight_bytes"].as_u64().unwrap() < gguf_fixture(LLAMA).len() as u64);
    assert_eq!(&dry_run().json()["memory"], memory);
}

#[test]
fn a_wrong_pin_is_refused_and_a_damaged_copy_is_downloaded_again() {
    let hub = start_hub();
    let sandbox = sandbox_for(&hub);
    let run_pinned = |out: &str, digest: &str| {
        sandbox.run_spec(out, &[LLAMA_OVERRIDES[0], LLAMA_OVERRIDES[1], &format!("target.expected_sha256='{digest}'")])
    };
    let digest = sha256(gguf_fixture(LLAMA));
    run_pinned("wrong", &"a".repeat(64)).assert_error(BAD_INPUT, &[LLAMA, &digest]);
    run_pinned("right", &digest).assert_exit_code(SUCCESS);

    sandbox.write(&cached_path(LLAMA), "damaged");
    sandbox.run_spec("again", &LLAMA_OVERRIDES).assert_exit_code(SUCCESS).assert_stderr_contains("fetched again");
    assert_eq!(sha256(fs::read(sandbox.path(&cached_path(LLAMA))).unwrap()), digest);
}

#[test]
fn a_type_that_names_no_model_or_several_lists_the_choices() {
    let hub = start_hub();
    let sandbox = sandbox_for(&hub);
    let run = |model: &str| sandbox.run_spec("out", &[&format!("target.model_path={model}")]);
    run("org/tiny:Q6_K").assert_error(BAD_INPUT, &["no GGUF file of the type Q6_K", LLAMA]);
    run("org/tiny:Q8_0").assert_error(BAD_INPUT, &["2 GGUF models", "a-Q8_0.gguf, b-Q8_0.gguf"]);
    run("org/tiny").assert_error(BAD_INPUT, &["org/name:Q4_K_M"]);
    run("org/typo:Q8_0").assert_error(BAD_INPUT, &["org/typo", "404"]);
}

#[test]
fn a_file_in_the_hugging_face_cache_is_found_offline() {
    let sandbox = Sandbox::new();
    sandbox.write("hf/models--org--tiny/refs/main", COMMIT);
    sandbox.write(&format!("hf/models--org--tiny/snapshots/{COMMIT}/{LLAMA}"), gguf_fixture(LLAMA));
    let flags = ["--model=org/tiny:Q4_K_M", "--tokenizer-path=bytes", "--adapter=cpu", "--prompt=a", "--max-tokens=1"];
    sandbox.run(&[&["generate"], &flags[..]].concat()).assert_exit_code(SUCCESS);
}

#[test]
fn a_connection_that_breaks_within_the_header_is_tried_again() {
    let is_first_download = AtomicBool::new(true);
    let hub = MockServer::start(move |request| {
        if request.path.ends_with(LLAMA) && is_first_download.swap(false, SeqCst) {
            let start = &gguf_fixture(LLAMA)[..100];
            return Response { ending: Ending::CutOff, ..Response::with_body(200, "application/octet-stream", start) };
        }
        hub_response(&request.path)
    });
    sandbox_for(&hub).run_spec("out", &LLAMA_OVERRIDES).assert_exit_code(SUCCESS);
}
