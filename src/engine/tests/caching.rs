//! Tests that the prefix cache and initial states change what is computed, but never the result.

use super::support::{
    assert_agree, generate, generate_one, load, load_qwen3_5, load_tiny, logprobs_request, rwkv_fixture,
};
use crate::engine::{Engine, Request};

const TOLERANCE: f32 = 0.005;

/// Loads a transformer with a sliding window, an RWKV model, and Qwen3.5, which has both pages and slots.
fn load_each_kind(settings: &[&str]) -> [Engine; 3] {
    let settings = [&["precision=fp32", "token_chunk_size=48"], settings].concat();
    [load_tiny("mistral", &settings), load(&rwkv_fixture("st"), &settings), load_qwen3_5(&settings)]
}

/// Returns a request whose prompt is 100 fixed tokens and 9 copies of `suffix_token`.
fn shared_prefix_request(suffix_token: u32) -> Request {
    let prefix = (0..100).map(|position| position * 7 % 256);
    logprobs_request(prefix.chain([suffix_token; 9]).collect(), 4)
}

fn assert_cached_prefix_changes_no_result(adapter: &str) {
    let [transformer, rwkv, hybrid] = load_each_kind(&[adapter]);
    let [uncached_transformer, uncached_rwkv, uncached_hybrid] = load_each_kind(&[adapter, "prefix_cache=false"]);
    assert_cache_hits(&transformer, &uncached_transformer, 100);
    // A snapshot cannot be cut back, so these find the point of divergence only with the second request.
    assert_cache_hits(&rwkv, &uncached_rwkv, 95);
    assert_cache_hits(&hybrid, &uncached_hybrid, 95);
}

/// Compares an engine with one that has no prefix cache. The second request is to reuse `first_hit` tokens.
pub(super) fn assert_cache_hits(cached: &Engine, uncached: &Engine, first_hit: usize) {
    let assert_hit = |suffix_token: u32, cached_tokens: usize| {
        let actual = generate_one(cached, shared_prefix_request(suffix_token));
        let expected = generate_one(uncached, shared_prefix_request(suffix_token));
        assert_eq!(actual[0].cached_tokens, cached_tokens);
        assert_eq!(expected[0].cached_tokens, 0);
        assert_agree(&actual, &expected, TOLERANCE);
    };
    assert_hit(1, 0);
    assert_hit(2, first_hit);
    assert_hit(3, 100);
    assert_hit(2, 108);
    cached.clear_cache().unwrap();
    assert_hit(2, 0);

    let actual_batch = generate(cached, (4..14).map(shared_prefix_request));
    let expected_batch = generate(uncached, (4..14).map(shared_prefix_request));
    for (actual, expected) in actual_batch.iter().zip(&expected_batch) {
        assert_agree(actual, expected, TOLERANCE);
        assert!(actual[0].cached_tokens >= 95);
    }
}

fn assert_text_state_is_the_start_of_each_prompt(adapter: &str) {
    const LONG_TEXT: &str = "A text of more than one page, and less than two. ";
    const SHORT_TEXT: &str = "Short. ";
    let folder = tempfile::tempdir().unwrap();
    let long_path = folder.path().join("long.txt");
    let short_path = folder.path().join("short.txt");
    std::fs::write(&long_path, LONG_TEXT).unwrap();
    std::fs::write(&short_path, SHORT_TEXT).unwrap();
    let states = format!(
        "state=[{{path: {}, default: true}}, {{path: {}, name: b, id: '7'}}]",
        long_path.display(),
        short_path.display()
    );

    for engine in load_each_kind(&[adapter, &states]) {
        let request = |state: Option<&str>, prefix: &str| Request {
            state: state.map(String::from),
            ..logprobs_request(engine.encode(&format!("{prefix}Go")).unwrap(), 3)
        };
        for (state, text) in
            [(None, LONG_TEXT), (Some("long"), LONG_TEXT), (Some("b"), SHORT_TEXT), (Some("7"), SHORT_TEXT)]
        {
            engine.clear_cache().unwrap();
            let outputs = generate(&engine, [request(state, ""), request(Some("none"), text)]);
            let from_state = &outputs[0];
            assert_agree(from_state, &outputs[1], TOLERANCE);
            assert_eq!(from_state[0].cached_tokens, 0);
            assert_eq!(from_state[2].stats.unwrap().steps, 3);
        }
        let error = engine.submit(request(Some("c"), "")).err().unwrap();
        assert!(error.to_string().contains("long.txt, long, b, 7, none"));
    }
}

#[test]
fn on_the_cpu_a_cached_prefix_changes_no_result() {
    assert_cached_prefix_changes_no_result("adapter=cpu");
}

#[test]
fn on_the_cpu_a_text_state_is_the_start_of_each_prompt() {
    assert_text_state_is_the_start_of_each_prompt("adapter=cpu");
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn on_wgpu_neither_a_cached_prefix_nor_a_text_state_changes_a_result() {
    assert_cached_prefix_changes_no_result("adapter=wgpu");
    assert_text_state_is_the_start_of_each_prompt("adapter=wgpu");
}

#[test]
fn a_prefix_is_never_taken_from_a_request_of_another_state() {
    let states = format!("state=[{{path: {}, name: tuned}}]", rwkv_fixture("state"));
    let engine = load(&rwkv_fixture("st"), &["adapter=cpu", &states]);
    let cached_tokens = |state: &str| {
        let request = Request { state: Some(state.into()), ..shared_prefix_request(1) };
        generate_one(&engine, request)[0].cached_tokens
    };
    assert_eq!(["none", "tuned", "none", "tuned"].map(cached_tokens), [0, 0, 108, 108]);
}
