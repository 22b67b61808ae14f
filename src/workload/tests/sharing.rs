//! Shared prefixes, system messages, corpora and mixtures.

use proptest::prelude::*;

use super::*;

const CORPUS: &str = concat!("source.corpus.path=", env!("CARGO_MANIFEST_DIR"), "/datasets/corpus.txt");

/// Every length is exact, and every two entries share exactly the shorter of their two prefixes.
fn assert_shares(tokenizer: &Tokenizer, settings: &[&str], share: impl Fn(usize) -> usize) {
    let entries = population(tokenizer, settings).unwrap_or_else(|error| panic!("{settings:?}: {error}")).entries;
    let length = |entry: &Entry| tokenizer.measure(&entry.prompt).unwrap();
    for (at, a) in entries.iter().enumerate() {
        assert_eq!(length(a), a.facts.input_length as usize, "{settings:?} {a:?}");
        for b in &entries[..at] {
            assert_eq!(
                shared_tokens(tokenizer, a, b),
                share(length(a)).min(share(length(b))),
                "{settings:?}\n{a:?}\n{b:?}"
            );
        }
    }
}

fn assert_sharing_is_exact(tokenizer: &Tokenizer, seed: u64, tokens: usize, percent: usize, more: &[&str]) {
    let (seed, fixed, ratio) = (
        format!("seed={seed}"),
        format!("source.prefix_sharing.shared_prefix_tokens={tokens}"),
        format!("source.prefix_sharing.shared_prefix_ratio=0.{percent:02}"),
    );
    assert_shares(tokenizer, &[&[&*seed, &fixed], more].concat(), |_| tokens);
    assert_shares(tokenizer, &[&[&*seed, &ratio], more].concat(), |length| length * percent / 100);
}

fn assert_system_is_exact(tokenizer: &Tokenizer, more: &[&str]) {
    let entries = population(tokenizer, &[&["source.shared_system_content.tokens=17"], more].concat()).unwrap().entries;
    let system = |entry: &Entry| {
        if let Prompt::Chat(messages) = &entry.prompt { messages[0].clone() } else { panic!("not messages") }
    };
    for entry in &entries {
        assert_eq!(
            (system(entry), tokenizer.measure(&entry.prompt).unwrap()),
            (system(&entries[0]), entry.facts.input_length as usize)
        );
    }
    assert_eq!((&*system(&entries[0]).role, tokenizer.count(&system(&entries[0]).text()).unwrap()), ("system", 17));
}

proptest! {
    #![proptest_config(testing::seeded(12))]

    #[test]
    fn prefixes_are_shared_to_the_token(seed: u64, tokens in 0..39usize, percent in 0..96usize) {
        assert_sharing_is_exact(&Tokenizer::bytes(), seed, tokens, percent, &[]);
        assert_sharing_is_exact(&SMALL[0], seed, tokens, percent, &[]);
        assert_sharing_is_exact(&Tokenizer::bytes(), seed, tokens, percent.min(80), &[CORPUS]);
    }
}

#[test]
#[ignore = "downloads the SmolLM2 and T5 tokenizers"]
fn prefixes_and_corpus_cuts_are_exact_with_real_tokenizers() {
    let tokenizers = real_tokenizers();
    for tokenizer in &tokenizers {
        for (seed, tokens, percent) in [(0, 1, 29), (1, 20, 50), (2, 33, 90)] {
            assert_sharing_is_exact(tokenizer, seed, tokens, percent, &[]);
            assert_sharing_is_exact(tokenizer, seed, tokens, percent, &[CORPUS]);
        }
        assert_system_is_exact(tokenizer, &[]);
        assert_system_is_exact(tokenizer, &[CORPUS]);
        for entry in population(tokenizer, &[CORPUS, "load.requests=200", "source.input_tokens={min: 1, max: 600}"])
            .unwrap()
            .entries
        {
            assert_eq!(tokenizer.count(text(&entry)).unwrap(), entry.facts.input_length as usize);
        }
    }
    for more in [&[][..], &[CORPUS]] {
        assert_sharing_is_exact(
            &tokenizers[0],
            0,
            50,
            50,
            &[&["prompt=rendered_chat", "source.input_tokens={min: 80, max: 120}"], more].concat(),
        );
    }
}

#[test]
fn a_rendered_prefix_counts_the_template_and_a_system_message_its_own_tokens() {
    assert_shares(&SMALL[0], &["prompt=rendered_chat", "source.prefix_sharing.shared_prefix_tokens=20"], |_| 20);
    assert!(
        refusal(&SMALL[0], &["prompt=rendered_chat", "source.prefix_sharing.shared_prefix_tokens=2"])
            .contains("can share")
    );
    assert!(refusal(&SMALL[1], &["source.prefix_sharing.shared_prefix_tokens=2"]).contains("merges across words"));
    assert_system_is_exact(&SMALL[0], &[]);
}

#[test]
fn suffixes_part_as_early_as_the_vocabulary_allows() {
    let settings = ["source.prefix_sharing.shared_prefix_tokens=9", "load={requests: 3000}"];
    let entries = population(&Tokenizer::bytes(), &settings).unwrap().entries;
    let different = |count: usize, tokens: usize| {
        entries[..count].iter().map(|entry| &text(entry)[..tokens]).collect::<std::collections::HashSet<_>>().len()
    };
    assert_eq!([different(3000, 9), different(61, 10), different(3000, 11)], [1, 61, 3000]);
}

#[test]
fn a_corpus_gives_stretches_of_its_own_text_and_must_be_long_enough() {
    let corpus = include_str!("../../../datasets/corpus.txt");
    for entry in population(&SMALL[0], &[CORPUS]).unwrap().entries {
        assert!(
            corpus.contains(text(&entry)) && SMALL[0].count(text(&entry)).unwrap() == entry.facts.input_length as usize
        );
    }
    assert!(
        refusal(&Tokenizer::bytes(), &[CORPUS, "source.input_tokens=50000"]).contains("the longest prompt needs 50000")
    );
}

const MIXTURE: &str = "source={kind: random_mixture, total_weight: 10, shapes: [{input_tokens: 8, output_tokens: 1, weight: 7}, \
                       {input_tokens: 16, output_tokens: 2, weight: 2.5}, {input_tokens: 24, output_tokens: 3, weight: 0.5}]}";

#[test]
fn a_mixture_fits_its_weights_and_keeps_its_shapes_whole() {
    let entries = population(&Tokenizer::bytes(), &[MIXTURE, "load={requests: 10000}"]).unwrap().entries;
    assert!(entries.iter().all(|entry| text(entry).len() == 8 * entry.output_length as usize));
    for (output, share) in [(1, 0.7), (2, 0.25), (3, 0.05)] {
        let (count, deviation) = (
            entries.iter().filter(|entry| entry.output_length == output).count(),
            f64::sqrt(1e4 * share * (1.0 - share)),
        );
        assert!((count as f64 - 1e4 * share).abs() < 3.0 * deviation, "{count} of shape {output}");
    }
}

/// These digests are a promise to users. If this test fails, the code is wrong, not the digests.
#[test]
fn every_way_of_making_prompts_keeps_its_bytes() {
    let trace = concat!("source={kind: replay, path: ", env!("CARGO_MANIFEST_DIR"), "/examples/trace.jsonl}");
    let settings: [&[&str]; 7] = [
        &[MIXTURE, "source.prefix_sharing.shared_prefix_ratio=0.5"],
        &["source.shared_system_content.ratio=0.25"],
        &[CORPUS],
        &[CORPUS, "source.prefix_sharing.shared_prefix_tokens=12"],
        &["source={kind: dataset, dataset: conversations, max_input_tokens: 400}"],
        &["source={kind: dataset, dataset: conversations}", "prompt=rendered_chat"],
        &[trace, "load=null"],
    ];
    for threads in [1, 3] {
        let digests = || settings.map(|settings| population(&SMALL[0], settings).unwrap().sha256[..24].to_owned());
        assert_eq!(
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(digests),
            [
                "972864c5e194c69ff9bd6c9a",
                "e902b83b131903204cec194f",
                "52cf2f6db2fef33f5a6540f4",
                "3579bf2282347d6e329b9773",
                "e54cf19ac5fc6d660beb4924",
                "f5690d01bfb3fe9c6c6c1e30",
                "a155b42bf2d08f128211a296"
            ]
        );
    }
}
