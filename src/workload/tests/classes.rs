//! Tests of the `classes` source.

use std::collections::HashSet;

use super::{SENTENCEPIECE, assert_rejected, entries, on_threads, population, text};
use crate::{request::Prompt, text::Tokenizer, workload::Entry};

const TWO_CLASSES: &str = "source={kind: classes, classes: {\
    a: {weight: 3, source: {kind: random, input_tokens: 30, output_tokens: 1}}, \
    b: {source: {kind: random, input_tokens: 30, output_tokens: 2}}}}";
const DATASET: &str = "{kind: dataset, dataset: conversations}";

fn of_class<'a>(entries: &'a [Entry], name: &'a str) -> impl Iterator<Item = &'a Entry> {
    entries.iter().filter(move |entry| entry.details.class.as_deref() == Some(name))
}

#[test]
fn classes_follow_their_weights_and_share_no_name_or_text() {
    let entries = entries(&Tokenizer::bytes(), &[TWO_CLASSES, "load={requests: 2000}"]);
    assert!((1440..1560).contains(&of_class(&entries, "a").count()));
    assert!(of_class(&entries, "b").all(|entry| entry.output_length == 2));
    assert_eq!(entries.iter().map(|entry| &entry.session_id).collect::<HashSet<_>>().len(), 2000);
    assert_eq!(entries.iter().map(|entry| &text(entry)[..8]).collect::<HashSet<_>>().len(), 2000);
}

#[test]
fn classes_with_the_same_source_have_prefixes_of_their_own() {
    let sharing = ["a", "b"].map(|name| format!("source.classes.{name}.source.prefix_sharing.shared_prefix_tokens=10"));
    let entries = entries(&Tokenizer::bytes(), &[TWO_CLASSES, &sharing[0], &sharing[1], "load={requests: 40}"]);
    let prefixes = |name| of_class(&entries, name).map(|entry| &text(entry)[..10]).collect::<HashSet<_>>();
    assert_eq!((prefixes("a").len(), prefixes("b").len()), (1, 1));
    assert_ne!(prefixes("a"), prefixes("b"));
}

#[test]
fn more_requests_cases_or_repeats_leave_the_earlier_entries_alone() {
    let with_load = |load: &str| entries(&Tokenizer::bytes(), &[TWO_CLASSES, load]);
    let first = with_load("load={requests: 10, warmup: 3}");
    for larger in ["{requests: 30, warmup: 3}", "{requests: 10, warmup: 3, concurrency: [1, 2], repeats: 2}"] {
        assert_eq!(with_load(&format!("load={larger}"))[..13], first[..]);
    }
}

#[test]
fn each_class_has_the_default_prompt_kind_of_its_source() {
    let system = "source.classes.b.source.shared_system_content.tokens=5";
    for entry in entries(&Tokenizer::bytes(), &[TWO_CLASSES, system, "load={requests: 20}"]) {
        assert_eq!(matches!(entry.prompt, Prompt::Chat(_)), entry.details.class.as_ref().unwrap() == "b");
    }
}

#[test]
fn classes_divide_a_dataset_and_a_duration_ends_where_one_runs_out() {
    let sources = ["a", "b"].map(|name| format!("source.classes.{name}.source={DATASET}"));
    let with_load = |load| population(&Tokenizer::bytes(), &[TWO_CLASSES, &sources[0], &sources[1], load]);

    let population = with_load("load={duration: 1s, concurrency: [1, 2], warmup: 2}").unwrap();
    let prompts: HashSet<&Prompt> = population.entries.iter().map(|entry| &entry.prompt).collect();
    assert_eq!(prompts.len(), population.entries.len());
    assert!((120..=220).contains(&prompts.len()), "{}", prompts.len());
    assert!(population.rounds.iter().all(|round| round.warmup.len() == 2 && round.measured.len() > 20));
    assert_eq!(population.provenance.class_sha256.len(), 2);

    assert_rejected(with_load("load={requests: 400}"), "class `a`: conversations gives");
}

#[test]
fn the_classes_of_an_embeddings_run_are_whole_batches() {
    let overrides = [
        TWO_CLASSES,
        "target.api=embeddings",
        "request.batch_size=3",
        "source.classes.a.source={kind: random, input_tokens: 10}",
        "source.classes.b.source={kind: random, input_tokens: 20}",
    ];
    let entries = entries(&Tokenizer::bytes(), &overrides);
    assert_eq!(entries.len(), 10);
    for entry in entries {
        assert_eq!(entry.metadata.input_length, if entry.details.class.as_ref().unwrap() == "a" { 30 } else { 60 });
    }
}

/// This digest is a promise to users. If this test fails, the code is wrong, not the digest.
#[test]
fn classes_keep_their_bytes() {
    let dataset = format!("source.classes.b.source={DATASET}");
    let overrides = [TWO_CLASSES, &dataset, "source.classes.a.request={temperature: 0.5, stop: x}"];
    for threads in [1, 3] {
        let sha256 = on_threads(threads, || population(&SENTENCEPIECE, &overrides).unwrap().sha256);
        assert_eq!(&sha256[..24], "024214a59eadedb2b5ed0b07");
    }
}
