//! Tests of shared prefixes, shared system messages, corpora and mixtures.

use std::collections::HashSet;

use proptest::prelude::*;

use super::*;
use crate::{request::Message, text::SpecialTokens, workload::common_prefix::common_prefix_length};

const CORPUS: &str = concat!("source.corpus.path=", env!("CARGO_MANIFEST_DIR"), "/datasets/corpus.txt");
const MIXTURE: &str = "source={kind: random_mixture, total_weight: 10, shapes: [{input_tokens: 8, output_tokens: 1, weight: 7}, \
                       {input_tokens: 16, output_tokens: 2, weight: 2.5}, {input_tokens: 24, output_tokens: 3, weight: 0.5}]}";

/// Asserts that every length is exact, and that every two entries share exactly the shorter of their two prefixes.
///
/// `prefix_length` gives the expected prefix of a prompt from its length.
fn assert_prefixes(tokenizer: &Tokenizer, overrides: &[&str], prefix_length: impl Fn(usize) -> usize) {
    let entries = entries(tokenizer, overrides);
    let length = |entry: &Entry| tokenizer.count_prompt_tokens(&entry.prompt).unwrap();
    let encode = |entry: &Entry| tokenizer.encode(text(entry), SpecialTokens::Omit).unwrap();
    for (index, a) in entries.iter().enumerate() {
        assert_eq!(length(a), a.metadata.input_length as usize, "{overrides:?} {a:?}");
        for b in &entries[..index] {
            let expected = prefix_length(length(a)).min(prefix_length(length(b)));
            assert_eq!(common_prefix_length(&encode(a), &encode(b)), expected, "{overrides:?}\n{a:?}\n{b:?}");
        }
    }
}

/// Asserts that a prefix of a fixed number of `tokens` is exact, and so is one of `percent` of each prompt.
fn assert_sharing_is_exact(tokenizer: &Tokenizer, seed: u64, tokens: usize, percent: usize, overrides: &[&str]) {
    let seed = format!("seed={seed}");
    let fixed = format!("source.prefix_sharing.shared_prefix_tokens={tokens}");
    let ratio = format!("source.prefix_sharing.shared_prefix_ratio=0.{percent:02}");
    assert_prefixes(tokenizer, &[&[&*seed, &fixed], overrides].concat(), |_| tokens);
    assert_prefixes(tokenizer, &[&[&*seed, &ratio], overrides].concat(), |length| length * percent / 100);
}

fn first_message(entry: &Entry) -> &Message {
    let Prompt::Chat(messages) = &entry.prompt else { panic!("{entry:?} is not messages") };
    &messages[0]
}

fn assert_system_message_is_exact(tokenizer: &Tokenizer, overrides: &[&str]) {
    let entries = entries(tokenizer, &[&["source.shared_system_content.tokens=17"], overrides].concat());
    let system = first_message(&entries[0]);
    assert_eq!(system.role, "system");
    assert_eq!(tokenizer.count_tokens(&system.text()).unwrap(), 17);
    for entry in &entries {
        assert_eq!(first_message(entry), system);
        assert_eq!(tokenizer.count_prompt_tokens(&entry.prompt).unwrap(), entry.metadata.input_length as usize);
    }
}

proptest! {
    #![proptest_config(testing::proptest_config(12))]

    #[test]
    fn prefixes_are_shared_to_the_token(seed: u64, tokens in 0..39usize, percent in 0..96usize) {
        assert_sharing_is_exact(&Tokenizer::bytes(), seed, tokens, percent, &[]);
        assert_sharing_is_exact(&SENTENCEPIECE, seed, tokens, percent, &[]);
        assert_sharing_is_exact(&Tokenizer::bytes(), seed, tokens, percent.min(80), &[CORPUS]);
    }
}

#[test]
#[ignore = "downloads the SmolLM2 and T5 tokenizers"]
fn prefixes_and_corpus_cuts_are_exact_with_real_tokenizers() {
    let smollm2 = smollm2_tokenizer();
    for tokenizer in [&smollm2, &t5_tokenizer()] {
        for (seed, tokens, percent) in [(0, 1, 29), (1, 20, 50), (2, 33, 90)] {
            assert_sharing_is_exact(tokenizer, seed, tokens, percent, &[]);
            assert_sharing_is_exact(tokenizer, seed, tokens, percent, &[CORPUS]);
        }
        assert_system_message_is_exact(tokenizer, &[]);
        assert_system_message_is_exact(tokenizer, &[CORPUS]);
        for entry in entries(tokenizer, &[CORPUS, "load.requests=200", "source.input_tokens={min: 1, max: 600}"]) {
            assert_eq!(tokenizer.count_tokens(text(&entry)).unwrap(), entry.metadata.input_length as usize);
        }
    }
    for text_source in [&[][..], &[CORPUS]] {
        let overrides = [&["prompt=rendered_chat", "source.input_tokens={min: 80, max: 120}"], text_source].concat();
        assert_sharing_is_exact(&smollm2, 0, 50, 50, &overrides);
    }
}

#[test]
fn a_rendered_prefix_counts_the_template_and_a_system_message_counts_its_own_tokens() {
    let long_prefix = "source.prefix_sharing.shared_prefix_tokens=20";
    let short_prefix = "source.prefix_sharing.shared_prefix_tokens=2";
    assert_prefixes(&SENTENCEPIECE, &["prompt=rendered_chat", long_prefix], |_| 20);
    assert_rejected(population(&SENTENCEPIECE, &["prompt=rendered_chat", short_prefix]), "can share");
    assert_rejected(population(&MERGING, &[short_prefix]), "merges across words");
    assert_system_message_is_exact(&SENTENCEPIECE, &[]);
}

#[test]
fn suffixes_diverge_as_early_as_the_vocabulary_allows() {
    let overrides = ["source.prefix_sharing.shared_prefix_tokens=9", "load={requests: 3000}"];
    let entries = entries(&Tokenizer::bytes(), &overrides);
    let distinct_prefixes = |entry_count: usize, tokens: usize| {
        let prefixes: HashSet<&str> = entries[..entry_count].iter().map(|entry| &text(entry)[..tokens]).collect();
        prefixes.len()
    };
    assert_eq!(distinct_prefixes(3000, 9), 1);
    assert_eq!(distinct_prefixes(61, 10), 61);
    assert_eq!(distinct_prefixes(3000, 11), 3000);
}

#[test]
fn a_corpus_gives_passages_of_its_own_text_and_must_be_long_enough() {
    let corpus = include_str!("../../../datasets/corpus.txt");
    for entry in entries(&SENTENCEPIECE, &[CORPUS]) {
        assert!(corpus.contains(text(&entry)));
        assert_eq!(SENTENCEPIECE.count_tokens(text(&entry)).unwrap(), entry.metadata.input_length as usize);
    }
    let too_long = population(&Tokenizer::bytes(), &[CORPUS, "source.input_tokens=50000"]);
    assert_rejected(too_long, "the longest prompt needs 50000");
}

#[test]
fn a_mixture_follows_its_weights_and_keeps_each_input_length_with_its_output_length() {
    let entries = entries(&Tokenizer::bytes(), &[MIXTURE, "load={requests: 10000}"]);
    assert!(entries.iter().all(|entry| text(entry).len() == 8 * entry.output_length as usize));
    for (output_length, probability) in [(1, 0.7), (2, 0.25), (3, 0.05)] {
        let count = entries.iter().filter(|entry| entry.output_length == output_length).count();
        let expected = 1e4 * probability;
        let standard_deviation = f64::sqrt(expected * (1.0 - probability));
        assert!((count as f64 - expected).abs() < 3.0 * standard_deviation, "{count} of shape {output_length}");
    }
}

/// These digests are a promise to users. If this test fails, the code is wrong, not the digests.
#[test]
fn every_way_of_making_prompts_keeps_its_bytes() {
    let trace = concat!("source={kind: replay, path: ", env!("CARGO_MANIFEST_DIR"), "/examples/trace.jsonl}");
    let cases: [(&[&str], &str); 7] = [
        (&[MIXTURE, "source.prefix_sharing.shared_prefix_ratio=0.5"], "972864c5e194c69ff9bd6c9a"),
        (&["source.shared_system_content.ratio=0.25"], "e902b83b131903204cec194f"),
        (&[CORPUS], "52cf2f6db2fef33f5a6540f4"),
        (&[CORPUS, "source.prefix_sharing.shared_prefix_tokens=12"], "3579bf2282347d6e329b9773"),
        (&["source={kind: dataset, dataset: conversations, max_input_tokens: 400}"], "e54cf19ac5fc6d660beb4924"),
        (&["source={kind: dataset, dataset: conversations}", "prompt=rendered_chat"], "f5690d01bfb3fe9c6c6c1e30"),
        (&[trace, "load=null"], "a155b42bf2d08f128211a296"),
    ];
    for threads in [1, 3] {
        for (overrides, digest_start) in cases {
            let sha256 = on_threads(threads, || population(&SENTENCEPIECE, overrides).unwrap().sha256);
            assert_eq!(&sha256[..24], digest_start, "{overrides:?}");
        }
    }
}
