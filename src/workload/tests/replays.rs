//! Tests of the `replay` source, and of traces.

use serde_json::{Value, json};

use super::{temp_files::*, *};

const BURSTGPT_HEADER: &str = "Timestamp,Request tokens,Response tokens\n";

fn freeze(population: &Population) -> Vec<u8> {
    let mut frozen = Vec::new();
    population.write_json_lines(&mut frozen).unwrap();
    frozen
}

#[test]
fn a_replay_sends_its_rows_as_they_are() {
    let row = r#"{"extra":{"ignore_eos":true,"min_tokens":8},"messages":[{"content":"Hi","role":"user"}],"output_length":8,"session_id":"a-0"}"#;
    let entries = replay(row, &[]).unwrap().entries;
    assert_eq!(json!(entries), json!([serde_json::from_str::<Value>(row).unwrap()]));

    assert_rejected(replay(row, &["load.requests=2"]), "gives 1 entries, and the run needs 2");
    assert_rejected(replay(row, &["load.trace={}"]), "from line 1 of the source has no timestamp");
    assert_rejected(replay(row, &["prompt=flat"]), ":1: this row is messages");
}

#[test]
fn a_declared_prefix_is_checked_against_the_file() {
    let file = json_lines(["abcdef", "abcxyz", "abzzzz"].map(|text| json!({"text_input": text, "output_length": 1})));
    assert!(replay(&file, &["source.prefix_sharing.shared_prefix_tokens=2"]).is_ok());
    assert_rejected(
        replay(&file, &["source.prefix_sharing.shared_prefix_ratio=0.5"]),
        "line 3 of the source: it shares 2 tokens",
    );
}

#[test]
fn a_frozen_file_still_shows_that_it_shares_prefixes() {
    for (setting, shares_prefixes) in [
        ("source.shared_system_content.ratio=0.5", true),
        ("source.prefix_sharing.shared_prefix_tokens=600", true),
        ("seed=0", false),
    ] {
        let original = population(&Tokenizer::bytes(), &["source.input_tokens={min: 700, max: 800}", setting]).unwrap();
        assert_eq!(replay(freeze(&original), &[]).unwrap().shares_prefixes(), shares_prefixes);
    }
}

#[test]
fn a_frozen_population_whose_entries_share_a_name_is_replayed() {
    let file = json_lines(["a", "b"].map(|question| json!({"session_id": "s", "question": question, "answer": "yes"})));
    let original = dataset(file, &["load.requests=2"]).unwrap();
    assert_eq!(replay(freeze(&original), &[]).unwrap().entries.len(), 2);
}

#[test]
fn only_a_prefix_that_an_earlier_entry_sent_is_reusable() {
    let prompts = ["bbbb2", "aaaa1", "bbbb1", "aaaa2", "aab"];
    let file = json_lines(prompts.map(|text| json!({"text": text, "output_length": 1})));
    let entries = replay(file, &[]).unwrap().entries;
    let reusable_lengths: Vec<u32> = entries.iter().map(|entry| entry.metadata.reusable_length).collect();
    assert_eq!(reusable_lengths, [0, 0, 4, 4, 2]);
}

#[test]
fn a_trace_skips_failed_requests_and_ends_with_its_duration() {
    let file = format!("{BURSTGPT_HEADER}0,5,1\n1,6,0\n2,7,1\n4,8,1\n9,9,1\n12,3,1\n");
    let whole = replay(&file, &["load.trace={}"]).unwrap();
    let input_lengths: Vec<usize> = whole.entries.iter().map(|entry| text(entry).len()).collect();
    assert_eq!(input_lengths, [5, 7, 8, 9, 3]);
    assert_eq!(whole.provenance.dropped["failed_request"], 1);

    let window = dataset(&file, &["load={trace: {speed: 2}, duration: 1500ms}"]).unwrap();
    assert_eq!(window.entries.len(), 3);
}

#[test]
fn a_duration_keeps_every_row_that_is_due_in_a_trace_out_of_order() {
    let timestamps = [0, 5000, 100, 200, 9000, 9500];
    let file = json_lines(timestamps.map(|timestamp| json!({"text": "a", "output_length": 1, "timestamp": timestamp})));
    assert_eq!(replay(file, &["load={trace: {}, duration: 2s}"]).unwrap().entries.len(), 5);
}

#[test]
fn a_window_counts_only_its_own_failed_requests_and_finds_a_row_that_is_far_out_of_order() {
    // Every fourth request failed, and has no output.
    let rows: String = (0..20_000).map(|second| format!("{second},3,{}\n", u8::from(second % 4 != 1))).collect();
    let file = format!("{BURSTGPT_HEADER}{rows}");
    let load = ["load={trace: {}, duration: 9s}"];
    for kind in ["replay", "dataset"] {
        let window = from_file(kind, &file, &load).unwrap();
        assert_eq!(window.entries.len(), 8);
        assert_eq!(window.provenance.dropped["failed_request"], 2);

        let with_late_row = from_file(kind, format!("{file}2.5,7,1\n"), &load).unwrap();
        assert_eq!(with_late_row.entries.last().unwrap().timestamp_ms(), Some(2500.0));
    }
}

#[test]
fn a_trace_that_is_far_out_of_order_gives_only_the_rows_of_its_window() {
    let rows: String = (0..70_000).map(|second| format!("{second},3,1\n")).collect();
    let file = format!("{BURSTGPT_HEADER}{rows}2.5,7,1\n");
    let entries = replay(file, &["load={trace: {}, duration: 3s}"]).unwrap().entries;
    let timestamps: Vec<f64> = entries.iter().filter_map(Entry::timestamp_ms).collect();
    assert_eq!(timestamps, [0.0, 1000.0, 2000.0, 2500.0, 3000.0]);
}

#[test]
fn a_trace_that_cannot_be_played_as_it_happened_is_rejected_with_the_cause() {
    let trace = |timestamps: [f64; 3]| {
        json_lines(timestamps.map(|timestamp| json!({"timestamp": timestamp, "input_length": 4, "output_length": 1})))
    };
    let row_with_blocks =
        |tokens: u32, ids: &[u8]| json!({"timestamp": 0, "input_length": tokens, "output_length": 1, "hash_ids": ids});
    let with_images = "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n2025-03-04T09:00:00Z,2,700,4\n";
    let two_block_sizes = json_lines([row_with_blocks(48, &[1, 2, 3]), row_with_blocks(1000, &[1, 2])]);
    for (file, expected) in [
        (with_images.into(), ":2: this row's `NumImages`"),
        (trace([0.25, 1.5, 9.0]), "source.timestamp_unit"),
        (trace([0.0, 1.0, 2.0]), "source.timestamp_unit"),
        (two_block_sizes, ":2: 2 `hash_ids` do not fit"),
    ] {
        assert_rejected(replay(file, &["load.trace={}"]), expected);
    }

    let in_seconds = replay(trace([0.25, 1.5, 9.0]), &["load.trace={}", "source.timestamp_unit=s"]).unwrap();
    assert_eq!(in_seconds.entries[2].timestamp_ms(), Some(9000.0));
}

#[test]
fn a_trace_has_the_block_size_that_its_rows_show() {
    let file =
        json_lines((0..3).map(|row| json!({"input_length": 48, "output_length": 1, "hash_ids": [1, 2, 10 + row]})));
    let entries = replay(file, &[]).unwrap().entries;
    for entry in &entries {
        assert_eq!(text(entry)[..32], text(&entries[0])[..32]);
        assert!((32..36).contains(&entry.metadata.reusable_length));
    }
}
