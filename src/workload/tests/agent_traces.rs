//! Tests of the `weka` format, and of prompts that are assembled from blocks.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{session_helpers::*, temp_files::*, *};
use crate::workload::TurnInput;

/// Returns a request that starts at `start` and takes 2 s. It has blocks of 8 tokens, and 3 tokens after them.
fn request(start: u32, hash_ids: &[u32]) -> Value {
    json!({"t": start, "type": "n", "in": hash_ids.len() * 8 + 3, "out": 4, "hash_ids": hash_ids, "api_time": 2})
}

fn trace(requests: Value) -> Value {
    json!({"id": "t", "block_size": 8, "hash_id_scope": "local", "requests": requests})
}

fn short_trace() -> Value {
    trace(json!([request(0, &[1, 2, 3]), request(5, &[1, 2, 7, 8])]))
}

fn replay_path(tokenizer: &Tokenizer, path: &Path, overrides: &[&str]) -> Result<Population> {
    let source = format!("source={}", json!({"kind": "replay", "path": path}));
    population(tokenizer, &[&[&*source, "load=null"], overrides].concat())
}

#[test]
fn a_parent_waits_for_the_subagents_that_had_ended_whichever_way_their_times_count() {
    for is_absolute in [false, true] {
        let subagent = |start: u32, second_request: u32| {
            let origin = if is_absolute { start } else { 0 };
            let requests = [request(origin, &[20]), request(origin + second_request, &[20, 21])];
            json!({"t": start, "type": "subagent", "requests": requests})
        };
        let mut after_first = request(20, &[1, 2]);
        after_first["think_time"] = 18.into();
        let mut beside_second = request(25, &[1, 2, 3]);
        beside_second["think_time"] = 2.5.into();
        let requests =
            json!([request(0, &[1]), subagent(10, 5), subagent(11, 30), after_first, beside_second, request(50, &[1])]);

        let population = replay(trace(requests).to_string(), &[]).unwrap();
        let entry = &population.entries[0];
        assert_eq!(waits(entry), [&[][..], &[0], &[1], &[0], &[3], &[0, 2], &[5], &[6, 4]]);
        assert_eq!(think_times_ms(entry), [0, 8000, 3000, 9000, 28_000, 3000, 2500, 7000]);
        assert_survives_freezing(&population);
    }
}

#[test]
fn equal_blocks_give_equal_text_with_any_salt() {
    let population = replay(short_trace().to_string(), &[]).unwrap();
    let [first, second] = turns(&population.entries[0]) else { panic!("two turns") };
    for salt in [None, Some(1)] {
        assert_eq!(assembled(first, salt).len(), 27);
        assert_eq!(assembled(second, salt).len(), 35);
        assert!((16..19).contains(&common_bytes(&assembled(first, salt), &assembled(second, salt))));
    }
    assert!(common_bytes(&assembled(first, None), &assembled(first, Some(1))) < 3);

    let [TurnInput::Blocks(first), TurnInput::Blocks(second)] = [&first.input, &second.input] else { panic!("blocks") };
    let are_keys_equal = first.block_keys().zip(second.block_keys()).map(|(a, b)| a == b);
    assert_eq!(Vec::from_iter(are_keys_equal), [true, true, false]);
}

/// A frozen file keeps only ids, so its digest cannot show a change in the way that they become text.
#[test]
fn the_text_of_a_block_never_changes() {
    let population = replay(short_trace().to_string(), &[]).unwrap();
    assert_eq!(assembled(&turns(&population.entries[0])[0], None), "bYeLFPXHuADLxtltZeax5l8aRho");
    assert_eq!(population.sha256, "9363f4f361ca30e49727de748828e7f674d6f64f361a2e60c223e883c6ff623e");
}

#[test]
fn lengths_are_exact_in_every_kind_of_prompt() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let ids = Vec::from_iter(0..40);
    fs::write(&file, trace(json!([request(0, &ids[..30]), request(5, &ids)])).to_string()).unwrap();
    for kind in ["prompt=flat", "prompt=rendered_chat", "prompt=server_chat"] {
        let population = replay_path(&SENTENCEPIECE, file.path(), &[kind]).unwrap();
        let lengths =
            turns(&population.entries[0]).iter().map(|turn| SENTENCEPIECE.count_tokens(&assembled(turn, None)));
        assert_eq!(lengths.collect::<Result<Vec<_>>>().unwrap(), [243, 323], "{kind}");
    }
}

#[test]
fn a_folder_is_sorted_and_pinned_and_its_files_share_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let replay_folder = |overrides: &[&str]| replay_path(&Tokenizer::bytes(), folder.path(), overrides);
    assert_rejected(replay_folder(&[]), "a folder without .json files");

    let mut last = short_trace();
    last["id"] = "last".into();
    fs::write(folder.path().join("c.json"), format!("\u{feff}{last:#}\r\n")).unwrap();
    fs::write(folder.path().join("a.jsonl"), json_lines([short_trace(), short_trace()])).unwrap();
    fs::write(folder.path().join("README.md"), "notes").unwrap();
    let population = replay_folder(&[]).unwrap();
    assert_eq!(Vec::from_iter(population.entries.iter().map(|entry| &*entry.session_id)), ["t", "t", "last"]);
    let first_text = |index: usize| assembled(&turns(&population.entries[index])[0], None);
    assert!(common_bytes(&first_text(0), &first_text(1)) < 3);
    assert_survives_freezing(&population);

    let pin = format!("source.expected_sha256='{}'", population.provenance.sha256.as_ref().unwrap());
    assert!(replay_folder(&[&pin]).is_ok());
    fs::write(folder.path().join("b.json"), short_trace().to_string()).unwrap();
    assert_rejected(replay_folder(&[&pin]), "does not match its pin");
}

#[test]
fn traces_with_a_global_scope_share_their_blocks() {
    let mut global = short_trace();
    global["hash_id_scope"] = "global".into();
    let entries = replay(json!([global, global]).to_string(), &[]).unwrap().entries;
    assert!(entries[1].metadata.reusable_length >= 24);
}

#[test]
fn a_replay_that_has_other_text_has_another_digest() {
    let original = replay(short_trace().to_string(), &[]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, frozen_text(&original)).unwrap();
    let digest = |tokenizer: &Tokenizer, setting| replay_path(tokenizer, file.path(), &[setting]).unwrap().sha256;
    assert_eq!(digest(&Tokenizer::bytes(), "seed=0"), original.sha256);
    assert_ne!(digest(&Tokenizer::bytes(), "seed=1"), original.sha256);
    assert_ne!(digest(&Tokenizer::bytes(), "prompt=flat"), original.sha256);
    assert_ne!(digest(&SENTENCEPIECE, "seed=0"), original.sha256);
}

#[test]
fn the_limit_on_a_population_counts_ids_and_not_their_text() {
    let long = |start: u32| json!({"t": start, "in": 1 << 24, "out": 1, "hash_ids": [1]});
    let first = json!({"t": 0, "in": 5, "out": 1, "hash_ids": []});
    let requests = Vec::from_iter([first].into_iter().chain((1..100).map(long)));
    let population = replay(json!({"block_size": 1 << 24, "requests": requests}).to_string(), &[]).unwrap();
    assert_eq!(turns(&population.entries[0]).len(), 100);
}

#[test]
fn a_bad_trace_is_rejected_with_the_request() {
    for (field, value, expected) in [
        ("hash_ids", json!([1]), "trace `t`: request 2: 35 tokens are 4 full blocks of 8, but there are 1"),
        ("in", json!(null), "request 2: `in` is missing"),
        ("out", json!(-1), "request 2: `out` is -1"),
        ("think_time", json!(-1), "request 2: its think time is -1 s"),
        ("t", json!("soon"), "trace 1 is not an agent trace"),
    ] {
        let mut broken = short_trace();
        broken["requests"][1][field] = value;
        assert_rejected(replay(broken.to_string(), &[]), expected);
    }
    assert_rejected(replay(trace(json!([])).to_string(), &[]), "it has no requests");
    assert_rejected(dataset(short_trace().to_string(), &["load.requests=1"]), "use `kind: replay`");

    let frozen = frozen_text(&replay(short_trace().to_string(), &[]).unwrap());
    assert_rejected(
        replay(frozen.replace("[[1,3]]", "[[1,99999999999999]]"), &[]),
        ":1: the ids of `blocks` do not fit",
    );
}

#[test]
#[ignore = "needs the folder weka in the folder INFERLAB_TEST_DATA, and downloads a tokenizer"]
fn the_real_traces_have_their_published_sizes() {
    let folder = std::env::var("INFERLAB_TEST_DATA").expect("INFERLAB_TEST_DATA is not set");
    let tokenizer = smollm2_tokenizer();
    let population = replay_path(&tokenizer, &Path::new(&folder).join("weka"), &[]).unwrap();
    let sizes = population.entries.iter().map(turns).map(|turns| {
        let input_tokens: u32 = turns.iter().map(|turn| turn.input_length).sum();
        [turns.len() as u32, input_tokens, turns.iter().map(|turn| turn.output_length).sum()]
    });
    assert_eq!(Vec::from_iter(sizes), [[33, 1_508_817, 18_463], [32, 2_254_119, 19_504], [3, 33_739, 337]]);

    let with_subagents = &population.entries[1];
    assert_eq!(waits(with_subagents)[28..30], [&[15, 20][..], &[28, 27]]);
    let last = turns(with_subagents).last().unwrap();
    assert_eq!(tokenizer.count_tokens(&assembled(last, Some(7))).unwrap(), 101_059);
}

#[test]
fn max_think_time_shortens_pauses_without_a_trace_load_and_needs_sessions() {
    let text = trace(json!([request(0, &[1]), request(3, &[1, 2]), request(3000, &[1, 2, 3])])).to_string();
    let capped = replay(&text, &["source.max_think_time=10s"]).unwrap();
    assert_eq!(think_times_ms(&capped.entries[0]), [0, 1000, 10_000]);
    let without_pauses = replay(&text, &["source.max_think_time=0s"]).unwrap();
    assert_eq!(think_times_ms(&without_pauses.entries[0]), [0, 0, 0]);

    let lone_request = r#"{"text_input": "a", "output_length": 2}"#;
    let error = replay(lone_request, &["source.max_think_time=1s"]).err().unwrap();
    assert!(error.to_string().contains("has no sessions"), "{error}");
}
