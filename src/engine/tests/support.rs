//! Loads test models, runs requests on them, and compares their outputs.

use crate::{
    engine::{
        Engine, EngineConfig, Request, Token,
        gpu::{GpuAdapter, GpuContext, MatrixUnits},
    },
    testing,
};

/// Returns the fastest wgpu adapter. A missing adapter must fail in CI, so this never skips a test.
pub(super) fn adapter() -> GpuAdapter {
    GpuAdapter::all()
        .into_iter()
        .min_by_key(|adapter| adapter.info().kind)
        .expect("no wgpu adapter: install a Vulkan driver")
}

pub(super) fn gpu_context() -> GpuContext {
    GpuContext::new(&adapter(), MatrixUnits::Enabled).unwrap()
}

/// Returns the configuration for a model, with `KEY=VALUE` settings.
pub(super) fn config(model: &str, settings: &[&str]) -> EngineConfig {
    let mut overrides = vec![format!("model_path='{model}'")];
    overrides.extend(settings.iter().map(|setting| setting.to_string()));
    EngineConfig::load(None, &overrides).unwrap_or_else(|error| panic!("{error}"))
}

pub(super) fn load(model: &str, settings: &[&str]) -> Engine {
    Engine::load(&config(model, settings), &()).unwrap_or_else(|error| panic!("{error}"))
}

/// Loads one of the tiny transformer fixtures, with the byte tokenizer.
pub(super) fn load_tiny(name: &str, settings: &[&str]) -> Engine {
    let model = testing::fixture(&format!("tiny/{name}"));
    load(&model, &[&["tokenizer_path=bytes"], settings].concat())
}

pub(super) fn load_qwen3_5(settings: &[&str]) -> Engine {
    load(&testing::fixture("modern/qwen3_5"), &[&["tokenizer_path=bytes"], settings].concat())
}

pub(super) fn rwkv_fixture(extension: &str) -> String {
    testing::fixture(&format!("rwkv/v7-random.{extension}"))
}

/// Returns the path of a third-party RWKV file, which the repository does not hold.
pub(super) fn third_party_rwkv_file(name: &str) -> String {
    let folder =
        std::env::var("INFERLAB_TEST_RWKV").expect("set INFERLAB_TEST_RWKV to the folder of the RWKV test models");
    format!("{folder}/{name}")
}

/// Returns a greedy request that runs to its full length and reports the five likeliest tokens.
pub(super) fn logprobs_request(prompt: Vec<u32>, max_tokens: usize) -> Request {
    Request { ignore_eos: true, logprobs: Some(5), ..Request::new(prompt, max_tokens) }
}

/// Returns the output of each request. All are submitted before any is read, so that they are batched.
pub(super) fn generate(engine: &Engine, requests: impl IntoIterator<Item = Request>) -> Vec<Vec<Token>> {
    let generations: Vec<_> = requests.into_iter().map(|request| engine.submit(request).unwrap()).collect();
    generations.into_iter().map(|generation| generation.map(Result::unwrap).collect()).collect()
}

pub(super) fn generate_one(engine: &Engine, request: Request) -> Vec<Token> {
    generate(engine, [request]).remove(0)
}

pub(super) fn output_text(tokens: &[Token]) -> String {
    tokens.iter().map(|token| token.text.as_str()).collect()
}

/// Asserts that two outputs have the same length, and the same top log-probabilities for as long as their tokens agree.
#[track_caller]
pub(super) fn assert_agree(left: &[Token], right: &[Token], tolerance: f32) {
    assert_eq!(left.len(), right.len(), "the outputs differ in length");
    for (left, right) in left.iter().zip(right) {
        assert!(!left.top.is_empty());
        assert_eq!(left.top.len(), right.top.len());
        for (left, right) in left.top.iter().zip(&right.top) {
            assert!((left.logprob - right.logprob).abs() <= tolerance, "{left:?} is not {right:?}");
        }
        // A near tie may go either way, and the outputs diverge after it.
        if left.id != right.id {
            assert!(left.top[0].logprob - left.top[1].logprob <= 2.0 * tolerance);
            return;
        }
    }
}
