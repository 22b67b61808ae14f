//! Tests of whole executors, and of the engine above them.

mod caching;
mod device;
mod files;
mod grammars;
mod kernels;
mod plain;
mod programs;
mod reference;
mod requests;

use super::{Engine, EngineConfig, Request, Token, gpu::GpuAdapter};
use crate::testing;

/// In CI a missing adapter is a failure, so this never skips.
fn adapter() -> GpuAdapter {
    GpuAdapter::all()
        .into_iter()
        .min_by_key(|adapter| adapter.info().kind)
        .expect("no wgpu adapter: install a Vulkan driver")
}

fn config(model: &str, settings: &[&str]) -> EngineConfig {
    let settings: Vec<String> =
        [format!("model_path='{model}'")].into_iter().chain(settings.iter().map(|&one| one.into())).collect();
    EngineConfig::load(None, &settings).unwrap_or_else(|error| panic!("{error}"))
}

fn load(model: &str, settings: &[&str]) -> Engine {
    Engine::load(&config(model, settings), &()).unwrap_or_else(|error| panic!("{error}"))
}

fn rwkv_fixture(ending: &str) -> String {
    testing::fixture(&format!("rwkv/v7-random.{ending}"))
}

/// A file of other people's, which the repository does not hold.
fn outside(name: &str) -> String {
    format!(
        "{}/{name}",
        std::env::var("INFERLAB_TEST_RWKV").expect("set INFERLAB_TEST_RWKV to the folder of the RWKV test models")
    )
}

fn text(tokens: &[Token]) -> String {
    tokens.iter().map(|token| &*token.text).collect()
}

/// Asserts that two requests for log-probabilities got the same first ones.
#[track_caller]
fn assert_agree(one: &[Token], other: &[Token], tolerance: f32) {
    for (one, other) in one.iter().zip(other) {
        assert!(!one.top.is_empty() && one.top.len() == other.top.len());
        for (one, other) in one.top.iter().zip(&other.top) {
            assert!((one.logprob - other.logprob).abs() <= tolerance, "{one:?} is not {other:?}");
        }
        // A near tie may go either way, and then they part.
        if one.id != other.id {
            return assert!(one.top[0].logprob - one.top[1].logprob <= 2.0 * tolerance);
        }
    }
}

/// Greedy, to its full length, with the five likeliest tokens.
fn probe(prompt: Vec<u32>, max_tokens: usize) -> Request {
    Request { ignore_eos: true, logprobs: Some(5), ..Request::new(prompt, max_tokens) }
}

fn load_tiny(name: &str, settings: &[&str]) -> Engine {
    load(&testing::fixture(&format!("tiny/{name}")), &[&["tokenizer_path=bytes"], settings].concat())
}

/// Submits all the requests before it reads any, so that they are batched.
fn generate(engine: &Engine, requests: impl IntoIterator<Item = Request>) -> Vec<Vec<Token>> {
    let generations: Vec<_> = requests.into_iter().map(|request| engine.submit(request).unwrap()).collect();
    generations.into_iter().map(|generation| generation.map(Result::unwrap).collect()).collect()
}
