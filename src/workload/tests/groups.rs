//! Tests of log-normal lengths, and of `groups` of shared prefixes.

use std::collections::{HashMap, HashSet};

use super::{SENTENCEPIECE, assert_rejected, entries, population, spec, text};
use crate::{
    text::Tokenizer,
    workload::{Salter, build_primers},
};

const FOUR_GROUPS: &str = "source.prefix_sharing={shared_prefix_tokens: 20, groups: 4}";
const CORPUS: &str = concat!("source.corpus.path=", env!("CARGO_MANIFEST_DIR"), "/datasets/corpus.txt");

#[test]
fn a_log_normal_length_without_bounds_stays_within_three_sigma() {
    let overrides = ["source.output_tokens={median: 200, sigma: 1}", "load={requests: 3000}"];
    let mut lengths: Vec<u32> =
        entries(&Tokenizer::bytes(), &overrides).iter().map(|entry| entry.output_length).collect();
    lengths.sort_unstable();
    assert!(lengths[0] >= 9 && (2000..=4018).contains(&lengths[2999]), "{} to {}", lengths[0], lengths[2999]);
    assert!((185..215).contains(&lengths[1500]), "{}", lengths[1500]);

    let beyond_max = population(&Tokenizer::bytes(), &["source.input_tokens={median: 200, sigma: 1, max: 100}"]);
    assert_rejected(beyond_max, "the median of 200 is outside min and max");
}

#[test]
fn groups_have_equal_shares_and_are_spread_over_replicas_that_take_turns() {
    for text_source in ["seed=0", CORPUS] {
        let entries = entries(&Tokenizer::bytes(), &[FOUR_GROUPS, text_source, "load={requests: 40}"]);
        let mut places: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, entry) in entries.iter().enumerate() {
            places.entry(&text(entry)[..20]).or_default().push(index);
        }
        assert_eq!(places.len(), 4);
        for indices in places.values() {
            assert_eq!(indices.len(), 10);
            assert_eq!(indices.iter().map(|index| index % 2).collect::<HashSet<_>>().len(), 2);
        }
    }
}

#[test]
fn groups_differ_in_their_first_token_or_are_refused() {
    let tokenizer = Tokenizer::bytes();
    let with_groups = |count: u32| {
        let sharing = format!("source.prefix_sharing={{shared_prefix_tokens: 1, groups: {count}}}");
        population(&tokenizer, &[&sharing, "load={requests: 62}"])
    };
    let entries = with_groups(62).unwrap().entries;
    assert_eq!(entries.iter().map(|entry| &text(entry)[..1]).collect::<HashSet<_>>().len(), 62);
    assert_rejected(with_groups(63), "63 `groups` cannot all differ in a shared prefix of 1 tokens");
}

#[test]
fn one_group_is_the_same_as_none() {
    let digest = |sharing: &str| population(&SENTENCEPIECE, &[sharing]).unwrap().sha256;
    assert_eq!(
        digest("source.shared_system_content={tokens: 9, groups: 1}"),
        digest("source.shared_system_content.tokens=9")
    );
}

#[test]
fn the_first_entry_of_a_group_can_be_cached_only_after_its_primer() {
    let tokenizer = Tokenizer::bytes();
    let reusable = |cache: &str| -> Vec<u32> {
        let entries = entries(&tokenizer, &[FOUR_GROUPS, cache, "load={requests: 6}"]);
        entries.iter().map(|entry| entry.metadata.reusable_length).collect()
    };
    assert_eq!(reusable("cache=fresh"), [0, 0, 0, 0, 20, 20]);
    assert_eq!(reusable("cache=primed"), [20; 6]);

    let primed = population(&tokenizer, &[FOUR_GROUPS, "cache=primed", "load={requests: 8}"]).unwrap();
    let primers = build_primers(&primed, 0..8, &tokenizer).unwrap();
    let primed_texts: HashSet<&str> = primers.iter().map(|primer| text(&primer.request)).collect();
    assert_eq!(primers.len(), 4);
    assert_eq!(primed_texts, primed.entries.iter().map(|entry| &text(entry)[..20]).collect());
}

#[test]
fn salting_keeps_the_groups_apart_and_each_group_together() {
    let tokenizer = Tokenizer::bytes();
    let overrides = [FOUR_GROUPS, "load={requests: 12}"];
    let population = population(&tokenizer, &overrides).unwrap();
    let salter = Salter::new(spec(&overrides).unwrap().settings(), &population, &tokenizer).unwrap();
    let mut prefixes = HashSet::new();
    for entry in &population.entries {
        prefixes.insert(text(entry)[..20].to_owned());
        prefixes.insert(text(&salter.apply(entry, 7, &tokenizer).unwrap())[..20].to_owned());
    }
    assert_eq!(prefixes.len(), 8);
}

/// These digests are a promise to users. If this test fails, the code is wrong, not the digests.
#[test]
fn log_normal_lengths_and_groups_keep_their_bytes() {
    let cases: [(&[&str], &str); 3] = [
        (&["source.input_tokens={median: 60, sigma: 0.7}"], "046798b129006683761bae42"),
        (&["source.shared_system_content={ratio: 0.5, groups: 3}"], "af50037ee4d1d60bc3e4442c"),
        (&[CORPUS, FOUR_GROUPS], "3c5d7f1337c543d83f8ca577"),
    ];
    for (overrides, digest_start) in cases {
        assert_eq!(&population(&Tokenizer::bytes(), overrides).unwrap().sha256[..24], digest_start, "{overrides:?}");
    }
}
