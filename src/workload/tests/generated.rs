//! Tests that generated prompts have exact lengths, and depend only on the spec, the seed and their position.

use std::collections::HashSet;

use proptest::prelude::*;

use super::*;

const PROMPT_KINDS: [&str; 3] = ["flat", "rendered_chat", "server_chat"];

fn assert_lengths_are_exact(tokenizer: &Tokenizer, kind: &str, tokens: usize, seed: u64) {
    let overrides = [&*format!("prompt={kind}"), &format!("source.input_tokens={tokens}"), &format!("seed={seed}")];
    for entry in entries(tokenizer, &overrides) {
        assert_eq!(tokenizer.count_prompt_tokens(&entry.prompt).unwrap(), tokens, "{entry:?}");
        assert_eq!(matches!(entry.prompt, Prompt::Chat(_)), kind == "server_chat");
    }
}

proptest! {
    #![proptest_config(testing::proptest_config(24))]

    #[test]
    fn lengths_are_exact_after_re_encoding(tokenizer in 0..2usize, kind in 0..3usize, tokens in 30..400usize, seed: u64) {
        let tokenizers = [&*SENTENCEPIECE, &*MERGING];
        assert_lengths_are_exact(tokenizers[tokenizer], PROMPT_KINDS[kind], tokens, seed);
        assert_lengths_are_exact(&Tokenizer::bytes(), "flat", tokens - 29, seed);
    }
}

#[test]
#[ignore = "downloads the SmolLM2 and T5 tokenizers"]
fn lengths_are_exact_with_real_tokenizers() {
    let smollm2 = smollm2_tokenizer();
    let t5 = t5_tokenizer();
    for (seed, tokens) in [(0, 1), (1, 2), (2, 700)] {
        assert_lengths_are_exact(&t5, "flat", tokens, seed);
        assert_lengths_are_exact(&smollm2, "flat", tokens, seed);
        assert_lengths_are_exact(&smollm2, "server_chat", tokens, seed);
        assert_lengths_are_exact(&smollm2, "rendered_chat", tokens + 30, seed);
    }
    assert_eq!(
        population(&smollm2, &[]).unwrap().sha256,
        "965de6122e9e579c8c7fb49480847e9c9730047b3c5965fcb09665f173bc96f0"
    );
}

/// These digests are a promise to users. If this test fails, the code is wrong, not the digests.
#[test]
fn the_same_spec_gives_the_same_bytes_on_any_number_of_threads() {
    for threads in [1, 5] {
        let digests = on_threads(threads, || {
            let cases = [(&Tokenizer::bytes(), "flat"), (&SENTENCEPIECE, "rendered_chat"), (&MERGING, "server_chat")];
            cases.map(|(tokenizer, kind)| population(tokenizer, &[&format!("prompt={kind}")]).unwrap().sha256)
        });
        assert_eq!(
            digests,
            [
                "0cdf84d116832c2a2ec7974bae7c8ea0c379f2c8ccbe593bf1fc9e1542595014",
                "6dca3d09c67ddae63b16500447614c81ba87a9df4ae6c9eedcefd30ac2e75bf3",
                "d6cd5c66436608f92b738b0c0ade93a36ad7bb057ddaacb4c0340101ac89f46e"
            ]
        );
    }
}

#[test]
fn an_entry_depends_on_its_position_and_not_on_the_number_of_entries() {
    let small = population(&SENTENCEPIECE, &[]).unwrap();
    let large = population(&SENTENCEPIECE, &["load.requests=9", "load.warmup=3", "load.repeats=2"]).unwrap();
    assert_eq!(small.slices.len(), 2);
    assert_eq!(large.slices.len(), 4);
    for (small_round, large_round) in small.rounds.iter().zip(&large.rounds) {
        assert!(large.entries[large_round.warmup.clone()].starts_with(&small.entries[small_round.warmup.clone()]));
        assert!(large.entries[large_round.measured.clone()].starts_with(&small.entries[small_round.measured.clone()]));
    }
}

#[test]
fn slices_share_their_lengths_but_no_text() {
    let entries = entries(&SENTENCEPIECE, &[]);
    let (first_slice, second_slice) = entries.split_at(5);
    for (a, b) in first_slice.iter().zip(second_slice) {
        assert_eq!(a.metadata.input_length, b.metadata.input_length);
        assert_eq!(a.output_length, b.output_length);
    }
    let distinct_prompts: HashSet<_> = entries.iter().map(|entry| &entry.prompt).collect();
    assert_eq!(distinct_prompts.len(), 10);
}

#[test]
fn a_population_that_cannot_be_built_is_rejected_with_a_fix() {
    assert_rejected(population(&SENTENCEPIECE, &["prompt=rendered_chat", "source.input_tokens=3"]), "ask for at least");
    assert_rejected(population(&SENTENCEPIECE, &["load.requests=100000000"]), "lower `load.requests`");
    assert_rejected(population(&Tokenizer::bytes(), &["prompt=rendered_chat"]), "no chat template");
}
