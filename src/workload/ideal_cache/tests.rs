//! Tests the ideal cache on entries that are made by hand. A byte is a token, unless a test says otherwise.

use std::{sync::Arc, time::Duration};

use super::*;
use crate::{
    request::{Message, Prompt},
    workload::{entry::EntryMetadata, session::Session},
};

fn text_entry(text: &str) -> Entry {
    let metadata = EntryMetadata { input_length: text.len() as u32, ..EntryMetadata::default() };
    Entry::new("entry", Prompt::Text(text.into()), 1, metadata)
}

/// Returns a generated entry of 10 tokens, which shares 4 of them.
fn generated_entry(text: &str) -> Entry {
    let metadata = EntryMetadata {
        input_length: 10,
        shared_length: 4,
        reusable_length: 4,
        is_generated: true,
        ..Default::default()
    };
    Entry::new("entry", Prompt::Text(text.into()), 1, metadata)
}

fn session_entry(inputs: Vec<TurnInput>, input_lengths: &[u32]) -> Entry {
    let turn = |(index, input): (usize, TurnInput)| Turn {
        input,
        input_length: input_lengths[index],
        output_length: 5,
        waits_for: (index as u32).checked_sub(1).into_iter().collect(),
        think_time: Duration::ZERO,
        extra: None,
        source_line: 0,
    };
    let session = Session { turns: inputs.into_iter().enumerate().map(turn).collect() };
    let mut entry = text_entry("");
    entry.details.session = Some(Arc::new(session));
    entry
}

fn all_measured(entries: &[Entry]) -> CacheTraffic<'_> {
    CacheTraffic { entries, warmup: 0..0, primers: Vec::new(), measured: 0..entries.len(), model_of: &|_| None }
}

fn cached_tokens(traffic: &CacheTraffic) -> Vec<u64> {
    ideal_reuse(traffic).iter().map(|reuse| reuse.cached_tokens).collect()
}

#[test]
fn a_prompt_reuses_the_longest_prefix_of_any_earlier_one() {
    let entries = ["abcdef", "abcxyz", "zzz", "abcdeq", "abcdef", "ab"].map(text_entry);
    assert_eq!(cached_tokens(&all_measured(&entries)), [0, 3, 0, 5, 6, 2]);
}

#[test]
fn the_first_of_each_declared_prefix_misses_unless_it_was_primed_or_warmed() {
    let entries = ["one prefix A.......", "one prefix B.......", "the second C.......", "the second D......."];
    let entries = entries.map(generated_entry);
    assert_eq!(cached_tokens(&all_measured(&entries)), [0, 4, 0, 4]);
    assert_eq!(cached_tokens(&CacheTraffic { measured: 1..4, ..all_measured(&entries) }), [0, 0, 4]);
    assert_eq!(cached_tokens(&CacheTraffic { warmup: 0..1, measured: 1..4, ..all_measured(&entries) }), [4, 0, 4]);

    let mut primer = text_entry("one prefix");
    primer.metadata.input_length = 4;
    assert_eq!(cached_tokens(&CacheTraffic { primers: vec![&primer], ..all_measured(&entries) }), [4, 4, 0, 4]);
}

#[test]
fn the_models_of_a_mix_share_nothing() {
    let entries = ["abc1", "abc2", "abc3"].map(text_entry);
    let model_of = |index: usize| Some(["base", "lora"][index % 2]);
    assert_eq!(cached_tokens(&CacheTraffic { model_of: &model_of, ..all_measured(&entries) }), [0, 0, 3]);
}

#[test]
fn a_delta_turn_reuses_its_history_with_full_replies_and_a_whole_turn_only_earlier_prompts() {
    let delta = |text| TurnInput::Delta(vec![Message::new("user", text)]);
    let whole = |text: &str| TurnInput::Whole(Prompt::Text(text.into()));
    let entries = [
        session_entry(vec![delta("hello"), delta("so"), delta("bye")], &[5, 2, 3]),
        session_entry(vec![whole("help"), whole("help me")], &[4, 7]),
    ];
    let reuse = ideal_reuse(&all_measured(&entries));
    assert_eq!(Vec::from_iter(reuse.iter().map(|reuse| reuse.prompt_tokens)), [5, 12, 20, 4, 7]);
    assert_eq!(Vec::from_iter(reuse.iter().map(|reuse| reuse.cached_tokens)), [0, 10, 17, 3, 4]);
}

#[test]
fn a_block_is_held_only_after_the_same_blocks() {
    let mut cache = BlockCache::default();
    let held =
        [&[1, 2, 3][..], &[1, 2, 4, 3], &[2, 3], &[1, 2, 4, 3, 5]].map(|keys| cache.insert(keys.iter().copied()));
    assert_eq!(held, [0, 2, 0, 4]);
}
