//! Tests of whole executors, and of the engine above them.

mod kernels;
mod plain;
mod reference;
mod requests;

use super::{Engine, EngineConfig, Request, Token, gpu::Adapter};
use crate::testing;

/// In CI a missing adapter is a failure, so this never skips.
fn adapter() -> Adapter {
    Adapter::all()
        .into_iter()
        .min_by_key(|adapter| adapter.info().kind)
        .expect("no wgpu adapter: install a Vulkan driver")
}

fn load(model: &str, settings: &[&str]) -> Engine {
    let settings: Vec<String> =
        [format!("model_path={model}")].into_iter().chain(settings.iter().map(|&one| one.into())).collect();
    Engine::load(&EngineConfig::load(None, &settings).unwrap(), &()).unwrap_or_else(|error| panic!("{error}"))
}

fn load_tiny(name: &str, settings: &[&str]) -> Engine {
    load(&testing::fixture(&format!("tiny/{name}")), &[&["tokenizer_path=bytes"], settings].concat())
}

/// Submits all the requests before it reads any, so that they are batched.
fn generate(engine: &Engine, requests: impl IntoIterator<Item = Request>) -> Vec<Vec<Token>> {
    let generations: Vec<_> = requests.into_iter().map(|request| engine.submit(request).unwrap()).collect();
    generations.into_iter().map(|generation| generation.map(Result::unwrap).collect()).collect()
}
