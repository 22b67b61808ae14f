//! Tests of building populations, and the helpers that they share.

mod agent_traces;
mod classes;
mod dataset_sessions;
mod datasets;
mod generated;
mod groups;
mod logs;
mod planning;
mod replayed_sessions;
mod replays;
mod salting;
mod session_helpers;
mod sharing;
mod temp_files;

use std::sync::LazyLock;

use super::{Entry, Population, build_population};
use crate::{error::Result, request::Prompt, spec::Spec, testing, text::Tokenizer};

/// A small SentencePiece tokenizer with a chat template.
static SENTENCEPIECE: LazyLock<Tokenizer> = LazyLock::new(testing::sentencepiece_tokenizer);
/// A small tokenizer whose tokens merge across words.
static MERGING: LazyLock<Tokenizer> = LazyLock::new(testing::letter_merging_tokenizer);

/// Tests compare an entry with the JSON of its frozen line.
impl serde::Serialize for Entry {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        super::FrozenLine::of_request(self).serialize(serializer)
    }
}

/// Returns a spec with two slices, each of one warm-up and four measured random entries, unless that is overridden.
fn spec(overrides: &[&str]) -> Result<Spec> {
    let base = "target: {kind: openai, url: 'http://localhost'}\nload: {concurrency: [1, 2], requests: 4, warmup: 1}\n\
                source: {kind: random, input_tokens: {min: 40, max: 90}, output_tokens: {mean: 20, stddev: 5}}";
    testing::parse_spec(base, overrides)
}

fn population(tokenizer: &Tokenizer, overrides: &[&str]) -> Result<Population> {
    build_population(spec(overrides)?.settings(), tokenizer, &())
}

fn entries(tokenizer: &Tokenizer, overrides: &[&str]) -> Vec<Entry> {
    population(tokenizer, overrides).unwrap_or_else(|error| panic!("{overrides:?}: {error}")).entries
}

/// Asserts that a population could not be built, and that the error has the `expected` words.
#[track_caller]
fn assert_rejected(result: Result<Population>, expected: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(expected), "{message}");
}

/// Returns an entry's prompt, which must be text.
fn text(entry: &Entry) -> &str {
    let Prompt::Text(text) = &entry.prompt else { panic!("{entry:?} is not text") };
    text
}

fn smollm2_tokenizer() -> Tokenizer {
    Tokenizer::open(testing::SMOLLM2, None, &()).unwrap()
}

fn t5_tokenizer() -> Tokenizer {
    Tokenizer::open("google-t5/t5-small", None, &()).unwrap()
}

fn on_threads<T: Send>(count: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(count).build().unwrap().install(work)
}
