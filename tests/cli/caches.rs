//! Tests that a server's warm prefix cache never makes a run look faster than it is.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::json;

use crate::{
    mock_server::{MockServer, Request, Response, completion_response},
    support::{
        Sandbox, assert_contains,
        exit_code::{CANNOT_RUN, FAILED, INCONCLUSIVE, SUCCESS},
        pluck, sandbox_targeting,
    },
};

const REPLAY_ROWS: &str = r#"{"prompt": "The first question, which is long.", "max_tokens": 2}
{"prompt": "And a second one, of some length.", "max_tokens": 2}
"#;
/// Spec keys for generated prompts, which can be salted.
const RANDOM_WORKLOAD: &str = "source: {kind: random, input_tokens: 32, output_tokens: 2}\n\
                               load: {concurrency: 2, requests: 2}\n";
/// Spec keys for replayed prompts, which cannot be salted.
const REPLAY_WORKLOAD: &str = "source: {kind: replay, path: rows.jsonl}\n\
                               load: {concurrency: 2}\n";

const COLD_TTFT: Duration = Duration::from_millis(300);
const WARM_TTFT: Duration = Duration::from_millis(1);

/// Whether a server's `usage` has a count of cached tokens.
#[derive(Clone, Copy, PartialEq)]
enum CachedTokens {
    Reported,
    Omitted,
}

/// Starts a server that answers a repeated prompt much sooner than a new one, and whose cache cannot be reset.
fn caching_server(cached_tokens: CachedTokens) -> MockServer {
    let seen_prompts = Mutex::new(HashSet::new());
    MockServer::openai(move |request| {
        let prompt = request.prompt();
        let is_warm = !seen_prompts.lock().unwrap().insert(prompt.clone());
        let mut usage = json!({"prompt_tokens": prompt.len(), "completion_tokens": 2});
        if cached_tokens == CachedTokens::Reported {
            usage["prompt_tokens_details"] = json!({"cached_tokens": if is_warm { prompt.len() } else { 0 }});
        }
        let token = json!({"choices": [{"text": "x"}]});
        let finish = json!({"choices": [{"finish_reason": "length"}], "usage": usage});
        let mut response = Response::events([token.clone(), token, finish]);
        response.chunks[0].delay = if is_warm { WARM_TTFT } else { COLD_TTFT };
        response
    })
}

/// Starts a server of `owner`'s dialect. Routes other than the model list and completions go to `respond_to_control`.
fn dialect_server(
    owner: &'static str,
    respond_to_control: impl Fn(&Request) -> Response + Send + Sync + 'static,
) -> MockServer {
    MockServer::start(move |request| match &*request.path {
        "/v1/models" => Response::model_list(owner),
        "/v1/completions" | "/v1/chat/completions" => completion_response(request),
        _ => respond_to_control(request),
    })
}

/// Creates a sandbox whose spec targets `server` and ends with `spec_keys`.
fn sandbox_with_spec(server: &MockServer, spec_keys: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("rows.jsonl", REPLAY_ROWS);
    let spec = format!("tokenizer: bytes\ntarget: {{kind: openai, url: '{}'}}\n{spec_keys}", server.url);
    sandbox.write("spec.yaml", spec);
    sandbox
}

fn distinct_prompts(server: &MockServer) -> HashSet<String> {
    server.posts().iter().map(Request::prompt).collect()
}

#[test]
fn a_failing_run_still_fails_when_repeated_and_keeps_its_population() {
    let server = caching_server(CachedTokens::Omitted);
    let sandbox =
        sandbox_with_spec(&server, &format!("{RANDOM_WORKLOAD}gates: [{{metric: ttft_ms.p50, at_most: 50}}]"));
    sandbox.run_spec("one", &[]).assert_exit_code(FAILED);
    sandbox.run(&["run", "one/spec.yaml", "--out", "two"]).assert_exit_code(FAILED);

    let prompts = distinct_prompts(&server);
    assert_eq!(prompts.len(), 4);
    assert!(prompts.iter().all(|prompt| prompt.len() == 32));
    assert_eq!(sandbox.read("one/population.jsonl"), sandbox.read("two/population.jsonl"));
    let salt = |results| sandbox.read_json(&format!("{results}/run.json"))["variants"][0]["cache"]["salt"].clone();
    assert!(salt("one").is_string());
    assert_ne!(salt("one"), salt("two"));
}

#[test]
fn variants_get_different_salts_only_if_they_share_a_server() {
    let shared_server = MockServer::openai(completion_response);
    let other_server = MockServer::openai(completion_response);
    let variants = format!("variants: {{a: {{}}, same: {{}}, other: {{target.url: '{}'}}}}", other_server.url);
    let sandbox = sandbox_with_spec(&shared_server, &format!("{RANDOM_WORKLOAD}{variants}"));
    let summary = sandbox.run(&["run", "spec.yaml", "--json"]).assert_exit_code(SUCCESS).json();

    assert_eq!(distinct_prompts(&shared_server).len(), 4);
    assert!(distinct_prompts(&other_server).is_subset(&distinct_prompts(&shared_server)));
    assert_eq!(pluck(&summary["cases"], "/metrics/output_match"), json!([null, null, 1.0]));
}

#[test]
fn prompts_are_not_salted_if_the_spec_or_the_source_needs_them_unchanged() {
    let with_match_gate = format!("{RANDOM_WORKLOAD}gates: [{{metric: output_match, at_least: 1}}]");
    for (spec_keys, assignment) in
        [(RANDOM_WORKLOAD, "cache=uncontrolled"), (&with_match_gate, "gates=null"), (REPLAY_WORKLOAD, "seed=0")]
    {
        let server = MockServer::openai(completion_response);
        let sandbox = sandbox_with_spec(&server, spec_keys);
        sandbox.run_spec("out", &[assignment]).assert_exit_code(SUCCESS);
        let population = sandbox.read("out/population.jsonl");
        for prompt in distinct_prompts(&server) {
            assert_contains(&population, &prompt);
        }
        assert!(sandbox.summary("out")["cache"]["salt"].is_null(), "{assignment}");
    }
}

#[test]
fn prompts_that_cannot_be_salted_pass_no_gate_on_a_warm_server() {
    for (cached_tokens, warning) in [
        (CachedTokens::Reported, "cached tokens exceed"),
        (CachedTokens::Omitted, "the gain in TTFT may be the cache's"),
    ] {
        let server = caching_server(cached_tokens);
        let spec_keys = format!("{REPLAY_WORKLOAD}gates: [{{metric: ttft_ms.p50, max_regression: 10%}}]");
        let sandbox = sandbox_with_spec(&server, &spec_keys);
        sandbox.run_spec("base", &["gates=null"]).assert_exit_code(SUCCESS);

        let warm =
            sandbox.run(&["run", "spec.yaml", "--baseline", "base", "--out", "warm"]).assert_exit_code(INCONCLUSIVE);
        assert_contains(&warm.stderr, warning);
        assert_eq!(sandbox.summary("warm")["fit_for_baseline"], false);
        sandbox.run(&["compare", "warm", "base", "--max-regression", "10%"]).assert_exit_code(INCONCLUSIVE);
        sandbox.run(&["run", "spec.yaml", "--baseline", "warm", "--out", "again"]).assert_exit_code(INCONCLUSIVE);
    }
}

#[test]
fn an_sglang_cache_counts_as_reset_only_if_every_tier_and_worker_confirms_it() {
    let flush_reply = Arc::new(Mutex::new(json!({"workers_flushed": 1, "total_workers": 2})));
    let servers_flush_reply = flush_reply.clone();
    let server = dialect_server("sglang", move |request| match &*request.path {
        "/flush_cache" => Response::json(200, &servers_flush_reply.lock().unwrap()),
        _ => Response::json(200, &json!({"hicache_storage_backend": "file"})),
    });
    sandbox_targeting(&server.url)
        .run_spec("out", &["cache=cold"])
        .assert_error(CANNOT_RUN, &["reached 1 of 2 workers"]);

    *flush_reply.lock().unwrap() = json!({});
    sandbox_targeting(&server.url).run_spec("out", &["cache=cold"]).assert_exit_code(SUCCESS);
    assert!(server.posts().iter().any(|post| post.path == "/hicache/storage-backend/clear"));
}

#[test]
fn every_vllm_cache_is_reset_and_an_unconfirmed_reset_is_backed_by_a_salt() {
    let server = dialect_server("vllm", |_| Response::text(200, ""));
    sandbox_targeting(&server.url)
        .run_spec("out", &["cache=cold", "source.images={width: 4, height: 4}"])
        .assert_exit_code(SUCCESS);

    let posts = server.posts();
    let paths: Vec<&str> = posts.iter().take(3).map(|post| &*post.path).collect();
    assert_eq!(paths, ["/reset_prefix_cache?reset_external=true", "/reset_mm_cache", "/reset_encoder_cache"]);
    assert!(posts[3].json()["cache_salt"].is_string(), "an empty answer confirms nothing");
}

#[test]
fn a_case_that_an_earlier_case_warmed_passes_no_gate() {
    let server = caching_server(CachedTokens::Omitted);
    let spec_keys = format!("{REPLAY_WORKLOAD}gates: [{{metric: ttft_ms.p50, at_most: 200, case: c2}}]");
    sandbox_with_spec(&server, &spec_keys)
        .run_spec("out", &["load.concurrency=[1, 2]"])
        .assert_exit_code(INCONCLUSIVE)
        .assert_stderr_contains("c2: c1 sent the same prompts");
}
