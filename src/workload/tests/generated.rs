//! Exact lengths, and what an entry depends on.

use proptest::prelude::*;

use super::*;

const KINDS: [&str; 3] = ["flat", "rendered_chat", "server_chat"];

fn assert_exact(tokenizer: &Tokenizer, kind: &str, tokens: usize, seed: u64) {
    let settings = [format!("prompt={kind}"), format!("source.input_tokens={tokens}"), format!("seed={seed}")];
    for entry in population(tokenizer, &settings.each_ref().map(String::as_str)).unwrap().entries {
        assert_eq!(tokenizer.measure(&entry.prompt).unwrap(), tokens, "{entry:?}");
        assert_eq!(matches!(entry.prompt, Prompt::Chat(_)), kind == "server_chat");
    }
}

proptest! {
    #![proptest_config(testing::seeded(24))]

    #[test]
    fn lengths_are_exact_after_re_encoding(which in 0..2usize, kind in 0..3usize, tokens in 30..400usize, seed: u64) {
        assert_exact(&SMALL[which], KINDS[kind], tokens, seed);
        assert_exact(&Tokenizer::bytes(), "flat", tokens - 29, seed);
    }
}

#[test]
#[ignore = "downloads the SmolLM2 and T5 tokenizers"]
fn lengths_are_exact_with_real_tokenizers() {
    let [smollm2, t5] = real_tokenizers();
    for (seed, tokens) in [(0, 1), (1, 2), (2, 700)] {
        assert_exact(&t5, "flat", tokens, seed);
        assert_exact(&smollm2, "flat", tokens, seed);
        assert_exact(&smollm2, "server_chat", tokens, seed);
        assert_exact(&smollm2, "rendered_chat", tokens + 30, seed);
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
        let digests = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let cases = [(&Tokenizer::bytes(), "flat"), (&SMALL[0], "rendered_chat"), (&SMALL[1], "server_chat")];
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
fn an_entry_depends_on_its_place_and_on_no_count() {
    let short = population(&SMALL[0], &[]).unwrap();
    let long = population(&SMALL[0], &["load.requests=9", "load.warmup=3", "load.repeats=2"]).unwrap();
    assert_eq!((short.slices.len(), long.slices.len()), (2, 4));
    for (few, many) in short.rounds.iter().zip(&long.rounds) {
        assert!(long.entries[many.warmup.clone()].starts_with(&short.entries[few.warmup.clone()]));
        assert!(long.entries[many.measured.clone()].starts_with(&short.entries[few.measured.clone()]));
    }
}

#[test]
fn slices_share_their_lengths_but_no_text() {
    let population = population(&SMALL[0], &[]).unwrap();
    let (first, second) = population.entries.split_at(5);
    for (a, b) in first.iter().zip(second) {
        assert_eq!((a.facts.input_length, a.output_length), (b.facts.input_length, b.output_length));
    }
    let prompts: std::collections::HashSet<_> =
        population.entries.iter().map(|entry| format!("{:?}", entry.prompt)).collect();
    assert_eq!(prompts.len(), 10);
}

#[test]
fn what_cannot_be_made_is_refused_with_its_fix() {
    assert!(refusal(&SMALL[0], &["prompt=rendered_chat", "source.input_tokens=3"]).contains("ask for at least"));
    assert!(refusal(&SMALL[0], &["load.requests=100000000"]).contains("lower `load.requests`"));
    assert!(refusal(&Tokenizer::bytes(), &["prompt=rendered_chat"]).contains("no chat template"));
}
