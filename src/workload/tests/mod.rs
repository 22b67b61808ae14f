mod files;
mod generated;
mod salting;
mod sharing;

use std::sync::LazyLock;

use super::{Entry, Population, compose::common_prefix, materialize};
use crate::{error::Result, request::Prompt, spec::Spec, testing, text::Tokenizer};

static SMALL: LazyLock<[Tokenizer; 2]> = LazyLock::new(|| [testing::sentencepiece(), testing::merging_letters()]);

/// Two slices of one warm-up and four measured random entries, unless overridden.
fn spec(overrides: &[&str]) -> Result<Spec> {
    let base = "target: {kind: openai, url: 'http://localhost'}\nload: {concurrency: [1, 2], requests: 4, warmup: 1}\n\
                source: {kind: random, input_tokens: {min: 40, max: 90}, output_tokens: {mean: 20, stddev: 5}}";
    testing::spec(base, overrides)
}

fn population(tokenizer: &Tokenizer, overrides: &[&str]) -> Result<Population> {
    materialize(spec(overrides)?.settings(), tokenizer, &())
}

fn refusal(tokenizer: &Tokenizer, overrides: &[&str]) -> String {
    population(tokenizer, overrides).err().expect("a refusal").to_string()
}

fn text(entry: &Entry) -> &str {
    let Prompt::Text(text) = &entry.prompt else { panic!("{entry:?} is not text") };
    text
}

fn shared_tokens(tokenizer: &Tokenizer, a: &Entry, b: &Entry) -> usize {
    common_prefix(&tokenizer.encode(text(a), false).unwrap(), &tokenizer.encode(text(b), false).unwrap())
}

fn real_tokenizers() -> [Tokenizer; 2] {
    [testing::SMOLLM2, "google-t5/t5-small"].map(|id| Tokenizer::open(id, None, &()).unwrap())
}
