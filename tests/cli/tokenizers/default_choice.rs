//! Tests of the tokenizer that a spec gets if it names none.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use serde_json::{Value, json};

use super::mock::{Route, completions, sandbox_with, tokenize_calls, word_server};
use crate::{
    mock_server::{MockServer, Response},
    support::{
        Sandbox, assert_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN},
    },
};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const HUB_MODEL: &str = "target.model=org/name";
const GATES: &str = "gates=[{metric: error_rate, at_most: 0}]";

/// A hub that has a tokenizer for `org/name`, and that can be made to fail.
struct MockHub {
    server: MockServer,
    is_down: Arc<AtomicBool>,
}

impl MockHub {
    fn start(sandbox: &mut Sandbox) -> Self {
        let characters = ('a'..='z').chain('A'..='Z').chain('0'..='9');
        let vocab: serde_json::Map<_, _> = characters.zip(0..).map(|(token, id)| (token.into(), id.into())).collect();
        let tokenizer = json!({"model": {"type": "BPE", "vocab": vocab, "merges": []}});
        let is_down = Arc::new(AtomicBool::new(false));
        let fails = is_down.clone();
        let server = MockServer::start(move |request| {
            let mut response = match &request.path {
                _ if fails.load(SeqCst) => return Response::text(503, ""),
                path if !path.starts_with("/org/name/") => return Response::text(401, ""),
                path if path.ends_with("/tokenizer.json") => Response::json(200, &tokenizer),
                _ => Response::text(404, ""),
            };
            response.headers.push(("x-repo-commit", COMMIT.into()));
            response
        });
        sandbox.set_env("HF_HUB_OFFLINE", "0");
        sandbox.set_env("HF_ENDPOINT", &server.url);
        Self { server, is_down }
    }
}

fn tokenizer_of(sandbox: &Sandbox, results: &str) -> Value {
    sandbox.summary(results)["population"]["tokenizer"].clone()
}

#[test]
fn a_name_that_is_no_hub_id_goes_to_the_server_without_asking_the_hub() {
    for (route, expected) in [(Some(Route::LlamaCpp), "server"), (None, "approximate")] {
        let mut sandbox = sandbox_with("null", &word_server(route));
        let hub = MockHub::start(&mut sandbox);
        for (index, name) in ["m", "models/x.gguf", "/models/x", "org/name:tag"].iter().enumerate() {
            let out = format!("out{index}");
            let output = sandbox.run_spec(&out, &[&format!("target.model={name}")]).assert_exit_code(0);
            output.assert_stderr_contains("so lengths are");
            assert_contains(&sandbox.read(&format!("{out}/spec.yaml")), &format!("tokenizer: {expected}\n"));
        }
        assert!(hub.server.requests().is_empty());
    }
}

#[test]
fn the_hubs_tokenizer_comes_first_even_from_the_cache() {
    let server = word_server(Some(Route::Vllm));
    let mut sandbox = sandbox_with("null", &server);
    let hub = MockHub::start(&mut sandbox);
    sandbox.run_spec("out", &[HUB_MODEL]).assert_exit_code(0);
    assert_eq!(tokenizer_of(&sandbox, "out"), format!("org/name@{COMMIT}"));

    hub.is_down.store(true, SeqCst);
    sandbox.run_spec("again", &[HUB_MODEL]).assert_stderr_contains("using the cached org/name@");
    assert_eq!(sandbox.summary("again")["population"], sandbox.summary("out")["population"]);
    assert_eq!(tokenize_calls(&server), 0);
}

#[test]
fn a_hub_that_fails_is_asked_once_and_the_other_prompts_are_a_warning() {
    let mut sandbox = sandbox_with("null", &word_server(Some(Route::Vllm)));
    let hub = MockHub::start(&mut sandbox);
    hub.is_down.store(true, SeqCst);
    sandbox.run_spec("out", &[HUB_MODEL, GATES]).assert_exit_code(0).assert_stderr_contains("the prompts differ");
    assert_eq!(tokenizer_of(&sandbox, "out"), "server");
    assert_eq!(hub.server.requests().len(), 1);

    hub.is_down.store(false, SeqCst);
    sandbox.run_spec("unknown", &["target.model=org/other"]).assert_exit_code(0);
    assert_eq!(tokenizer_of(&sandbox, "unknown"), "server");
}

#[test]
fn a_run_with_a_baseline_counts_as_the_baseline_did_or_does_not_start() {
    let mut sandbox = sandbox_with("null", &word_server(Some(Route::Vllm)));
    let hub = MockHub::start(&mut sandbox);
    sandbox.run_spec("by-server", &[HUB_MODEL, "tokenizer=server"]).assert_exit_code(0);
    sandbox.run_spec_with_flags(&["--out", "out", "--baseline", "by-server"], &[HUB_MODEL]).assert_exit_code(0);
    assert_eq!(tokenizer_of(&sandbox, "out"), "server");

    sandbox.run_spec("by-hub", &[HUB_MODEL]).assert_exit_code(0);
    std::fs::remove_dir_all(sandbox.path("cache")).unwrap();
    hub.is_down.store(true, SeqCst);
    let output = sandbox.run_spec_with_flags(&["--baseline", "by-hub"], &[HUB_MODEL]);
    output.assert_error(CANNOT_RUN, &["503", "the baseline's"]);
}

#[test]
fn a_run_with_gates_or_a_baseline_is_approximate_only_if_it_says_so() {
    let server = word_server(None);
    let sandbox = sandbox_with("null", &server);
    sandbox.run_spec("out", &[GATES]).assert_error(BAD_INPUT, &["never falls back", "`tokenizer: approximate`"]);
    assert!(completions(&server).is_empty());

    sandbox.run_spec("base", &[GATES, "tokenizer=approximate"]).assert_exit_code(0);
    sandbox.run_spec_with_flags(&["--baseline", "base"], &[]).assert_error(BAD_INPUT, &["`tokenizer: approximate`"]);
    sandbox.run_spec_with_flags(&["--baseline", "base"], &["tokenizer=approximate"]).assert_exit_code(0);
}

#[test]
fn a_rendered_chat_never_falls_back_to_the_server() {
    let server = word_server(Some(Route::Vllm));
    let output = sandbox_with("null", &server).run_spec("out", &["prompt=rendered_chat"]);
    output.assert_error(BAD_INPUT, &["chat template", "set `tokenizer`"]);
    assert!(server.posts().is_empty());
}
