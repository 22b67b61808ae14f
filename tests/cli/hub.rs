use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use crate::{
    server::{Ending, Response, Server},
    support::{Ran, Sandbox, repository, sha256},
};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const SHARD: &str = "model-00001-of-00002.safetensors";

fn contents(path: &str) -> Option<Vec<u8>> {
    fs::read(repository("tests/fixtures/tiny/llama3").join(path.rsplit('/').next()?)).ok()
}

/// A hub with the tiny Llama, and the other host that it redirects weights to, which cuts its first reply.
fn hub() -> (Sandbox, Server, Server) {
    let cut = AtomicBool::new(true);
    let store = Server::start(move |request| Response {
        ending: if request.method == "GET" && cut.swap(false, SeqCst) { Ending::Cut } else { Ending::KeepAlive },
        ..Response::whole(200, "application/octet-stream", contents(&request.path).unwrap())
    });
    let elsewhere = store.url.clone();
    let hub = Server::start(move |request| {
        let mut response = match contents(&request.path).filter(|_| request.path.starts_with("/org/tiny/")) {
            Some(bytes) if request.path.ends_with(".safetensors") => {
                let headers = vec![
                    ("location", format!("{elsewhere}{}", request.path)),
                    ("x-linked-etag", format!("\"{}\"", sha256(bytes))),
                ];
                Response { status: 302, headers, ..Response::default() }
            }
            Some(bytes) => Response::whole(200, "text/plain", bytes),
            None => return Response::whole(404, "text/plain", "no"),
        };
        response.headers.push(("x-repo-commit", COMMIT.into()));
        response
    });
    let mut sandbox = Sandbox::new();
    sandbox.variables =
        vec![("HF_ENDPOINT", hub.url.clone()), ("HF_TOKEN", "hf_secret".into()), ("HF_HUB_OFFLINE", "0".into())];
    sandbox.write("spec.yaml", "target: {kind: embedded, model_path: org/tiny, tokenizer_path: bytes, adapter: cpu}\nsource: {kind: random, input_tokens: 4, output_tokens: 2}\n");
    (sandbox, hub, store)
}

fn pinned(sandbox: &Sandbox, out: &str, digest: &str) -> Ran {
    sandbox.run_spec(
        out,
        &[&format!("target.model_path=org/tiny@{COMMIT}"), &format!("target.expected_sha256={{{SHARD}: '{digest}'}}")],
    )
}

#[test]
fn a_model_is_downloaded_once_and_the_token_stays_with_the_hub() {
    let (mut sandbox, hub, store) = hub();
    let plan = sandbox.run(&["run", "spec.yaml", "--dry-run"]).exits(0);
    assert!(
        plan.stdout.contains(SHARD) && store.requests().iter().all(|request| request.method == "HEAD"),
        "{}",
        plan.stdout
    );

    assert!(sandbox.run_spec("a", &[]).exits(0).stderr.contains("downloading model-0"));
    assert!(sandbox.read("a/spec.yaml").contains(&format!("org/tiny@{COMMIT}")));
    assert!(hub.requests().iter().all(|request| request.headers["authorization"] == "Bearer hf_secret"));
    assert!(store.requests().iter().all(|request| !request.headers.contains_key("authorization")));

    let asked = hub.requests().len();
    pinned(&sandbox, "b", &sha256(contents(SHARD).unwrap())).exits(0);
    sandbox.variables.push(("HF_HUB_OFFLINE", "1".into()));
    sandbox.run_spec("c", &[]).exits(0);
    sandbox.run_spec("d", &["target.model_path=org/other"]).refuses(3, &["HF_HUB_OFFLINE"]);
    assert_eq!(hub.requests().len(), asked);
}

#[test]
fn a_wrong_pin_names_both_digests_and_a_damaged_copy_is_fetched_again() {
    let (sandbox, _hub, _store) = hub();
    let (right, wrong) = (sha256(contents(SHARD).unwrap()), "a".repeat(64));
    let cached = format!("cache/inferlab/hub/models--org--tiny/snapshots/{COMMIT}/{SHARD}");
    pinned(&sandbox, "out", &wrong).refuses(2, &[SHARD, &right, &wrong]);
    assert!(!sandbox.path(&cached).exists());
    sandbox.write(&cached, "damaged");
    pinned(&sandbox, "out", &right).exits(0);
    sandbox.run_spec("typo", &["target.model_path=org/tinny"]).refuses(2, &["org/tinny", "no local path"]);
}

#[test]
fn files_in_the_hugging_face_cache_are_used() {
    let (sandbox, _hub, store) = hub();
    for shard in [SHARD, "model-00002-of-00002.safetensors"] {
        sandbox.write(&format!("hf/models--org--tiny/snapshots/{COMMIT}/{shard}"), contents(shard).unwrap());
    }
    sandbox.run_spec("out", &[]).exits(0);
    assert!(store.requests().is_empty());
}

#[test]
fn damage_to_a_cached_file_is_noticed_without_a_pin() {
    let (mut sandbox, _hub, _store) = hub();
    let cached = |file: &str| format!("cache/inferlab/hub/models--org--tiny/snapshots/{COMMIT}/{file}");
    sandbox.run_spec("first", &[]).exits(0);
    let mut flipped = contents(SHARD).unwrap();
    flipped[100_000] ^= 1;
    for (out, file, damaged) in [("a", SHARD, flipped), ("b", SHARD, Vec::new()), ("c", "config.json", b"{".to_vec())] {
        sandbox.write(&cached(file), damaged);
        assert!(sandbox.run_spec(out, &[]).exits(0).stderr.contains("fetched again"));
        assert!(fs::read(sandbox.path(&cached(file))).ok() == contents(file));
    }
    sandbox.write(&cached(SHARD), "damaged");
    sandbox.variables.push(("HF_HUB_OFFLINE", "1".into()));
    sandbox.run_spec("offline", &[]).refuses(3, &[SHARD, "is damaged"]);
}

#[test]
#[cfg(unix)]
fn a_damaged_file_in_the_hugging_face_cache_is_passed_over_and_left_alone() {
    let (sandbox, _hub, _store) = hub();
    let blob = format!("hf/models--org--tiny/blobs/{}", sha256(contents(SHARD).unwrap()));
    let snapshot = sandbox.path(&format!("hf/models--org--tiny/snapshots/{COMMIT}"));
    sandbox.write(&blob, "damaged");
    fs::create_dir_all(&snapshot).unwrap();
    std::os::unix::fs::symlink(sandbox.path(&blob), snapshot.join(SHARD)).unwrap();
    assert!(sandbox.run_spec("out", &[]).exits(0).stderr.contains("fetched again"));
    assert_eq!(sandbox.read(&blob), "damaged");
}

/// A sandbox whose spec loads `org/tiny` from `hub`, with no token.
fn sandbox_for(hub: &Server) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.variables = vec![("HF_ENDPOINT", hub.url.clone()), ("HF_HUB_OFFLINE", "0".into())];
    sandbox.write("spec.yaml", "target: {kind: embedded, model_path: org/tiny, tokenizer_path: bytes, adapter: cpu}\nsource: {kind: random, input_tokens: 4, output_tokens: 2}\n");
    sandbox
}

fn file_response(path: &str) -> Response {
    let mut response = match contents(path) {
        Some(bytes) => Response::whole(200, "application/octet-stream", bytes),
        None => Response::whole(404, "text/plain", "no"),
    };
    response.headers.push(("x-repo-commit", COMMIT.into()));
    response
}

#[test]
fn a_saved_login_opens_a_gated_model_whose_cached_files_then_need_no_token() {
    let hub = Server::start(|request| match request.headers.get("authorization") {
        Some(header) if header == "Bearer saved" => file_response(&request.path),
        _ => Response::whole(401, "text/plain", "gated"),
    });
    let sandbox = sandbox_for(&hub);
    sandbox.run_spec("refused", &[]).refuses(2, &["hf auth login"]);
    sandbox.write("hf-home/token", "saved\n");
    sandbox.run_spec("logged-in", &[]).exits(0);

    fs::remove_file(sandbox.path("hf-home/token")).unwrap();
    sandbox.run_spec("cached", &[]).exits(0);
    fs::remove_file(sandbox.path(&format!("cache/inferlab/hub/models--org--tiny/snapshots/{COMMIT}/{SHARD}"))).unwrap();
    sandbox.run_spec("incomplete", &[]).refuses(2, &[SHARD, "refuses access"]);
}

#[test]
fn a_rate_limit_is_waited_out_unless_it_is_too_long() {
    let limited = |seconds: u32| Response {
        headers: vec![("retry-after", seconds.to_string())],
        ..Response::whole(429, "text/plain", "")
    };
    let is_first = AtomicBool::new(true);
    let hub = Server::start(move |request| match is_first.swap(false, SeqCst) {
        true => limited(1),
        false => file_response(&request.path),
    });
    assert!(sandbox_for(&hub).run_spec("out", &[]).exits(0).stderr.contains("wait 1 s; waiting"));
    sandbox_for(&Server::start(move |_| limited(9000))).run_spec("out", &[]).refuses(3, &["429", "9000 s"]);
}

#[test]
fn a_download_that_keeps_breaking_goes_on_from_where_it_stopped() {
    const BYTES_PER_CONNECTION: usize = 20_000;
    let hub = Server::start(|request| {
        let Some(bytes) = contents(&request.path).filter(|_| request.method == "GET") else {
            return file_response(&request.path);
        };
        let range = request.headers.get("range");
        let start = range.map_or(0, |range| range["bytes=".len()..].trim_end_matches('-').parse().unwrap());
        let end = bytes.len().min(start + BYTES_PER_CONNECTION);
        Response {
            headers: vec![("content-range", format!("bytes {start}-{}/{}", bytes.len() - 1, bytes.len()))],
            ending: if end < bytes.len() { Ending::Cut } else { Ending::KeepAlive },
            ..Response::whole(if start == 0 { 200 } else { 206 }, "", &bytes[start..end])
        }
    });
    let sandbox = sandbox_for(&hub);
    pinned(&sandbox, "out", &sha256(contents(SHARD).unwrap())).exits(0);
    assert!(
        hub.requests().iter().any(|request| request.headers.get("range").is_some_and(|range| range == "bytes=80000-"))
    );
}
