//! The `dataset` and `replay` sources.

use std::{collections::HashMap, sync::Arc};

use parquet::{
    data_type::{ByteArray, ByteArrayType},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
};
use serde_json::{Value, json};

use super::*;

/// Runs `check` with `source` set to a file of these contents.
fn with_file<T>(kind: &str, contents: impl AsRef<[u8]>, settings: &[&str], check: fn(&Tokenizer, &[&str]) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let source = format!("source={}", json!({"kind": kind, "path": file.path()}));
    check(&Tokenizer::bytes(), &[&[&*source, "load=null"], settings].concat())
}

fn conversations(rows: &[&[(&str, &str)]]) -> String {
    let turns = |turns: &&[(&str, &str)]| {
        turns.iter().map(|(from, value)| json!({"from": from, "value": value})).collect::<Vec<_>>()
    };
    json!(rows.iter().map(|row| json!({"conversations": turns(row)})).collect::<Vec<_>>()).to_string()
}

#[test]
fn a_conversation_holds_out_its_last_answer_that_fits_and_every_drop_has_a_reason() {
    let file = conversations(&[
        &[
            ("gpt", "stray"),
            ("human", "aaaa"),
            ("gpt", "bbb"),
            ("human", "cc"),
            ("gpt", "ddddddd"),
            ("human", "unanswered"),
        ],
        &[("system", "s"), ("human", "eeee"), ("gpt", "fffff"), ("human", "g"), ("gpt", "hh")],
        &[("human", "far too long a question"), ("gpt", "yes")],
        &[("human", "i"), ("gpt", "j")],
        &[("human", "k"), ("human", "l"), ("gpt", "mm")],
        &[("human", "n")],
        &[],
    ]);
    let run = |more: &[&str]| -> Vec<_> {
        let entries =
            with_file("dataset", &file, &[&["source.max_input_tokens=10", "prompt=flat"], more].concat(), population)
                .unwrap()
                .entries;
        let mut found: Vec<_> =
            entries.iter().map(|entry| (text(entry).replace("\n\n", "|"), entry.output_length)).collect();
        found.sort();
        found
    };
    assert_eq!(
        run(&["load.requests=2", "source.max_input_tokens=13"]),
        [("aaaa|bbb|cc".into(), 7), ("s|eeee".into(), 5)]
    );
    assert_eq!(
        run(&["load.requests=4", "source.output_tokens=9"]),
        ["aaaa", "i", "n", "s|eeee"].map(|text| (text.into(), 9))
    );
    let message = with_file("dataset", &file, &["source.max_input_tokens=10", "load.requests=3"], refusal);
    let expected = "gives 2 entries (passed over: 1 answer_too_short, 1 empty, 1 no_answer, 1 roles_out_of_turn, 1 too_long), and the run needs 3";
    assert!(message.contains(expected), "{message}");
}

#[test]
fn rows_are_drawn_by_seed_without_replacement_however_many_are_dropped() {
    let row = |number: usize| {
        json!({"question": format!("{number:0width$}", width = if number.is_multiple_of(50) { 4 } else { 9 }), "answer": "yes"}).to_string() + "\n"
    };
    let file: String = (0..3000).map(row).collect();
    let names = |settings: &[&str]| -> Vec<String> {
        let population =
            with_file("dataset", &file, &[&["source.max_input_tokens=4"], settings].concat(), population).unwrap();
        population.entries.into_iter().map(|entry| entry.session_id).collect()
    };
    let (few, all) = (names(&["load.requests=7"]), names(&["load={concurrency: [1, 2], requests: 30}"]));
    assert!(all.starts_with(&few) && all.iter().collect::<std::collections::HashSet<_>>().len() == 60);
    assert_ne!(few, names(&["load.requests=7", "seed=1"]));
}

#[test]
fn a_replay_sends_its_rows_as_they_are() {
    let row = r#"{"extra":{"ignore_eos":true,"min_tokens":8},"messages":[{"content":"Hi","role":"user"}],"output_length":8,"session_id":"a-0"}"#;
    let entries = with_file("replay", row, &[], population).unwrap().entries;
    assert_eq!(json!(entries), json!([serde_json::from_str::<Value>(row).unwrap()]));
    for (settings, words) in [
        (&["load.requests=2"][..], "gives 1 entries, and the run needs 2"),
        (&["load.trace={}"], "from line 1 of the source has no timestamp"),
        (&["prompt=flat"], ":1: this row is messages"),
    ] {
        assert!(with_file("replay", row, settings, refusal).contains(words), "{words}");
    }
}

#[test]
fn a_declared_prefix_is_checked_against_the_file() {
    let file = ["abcdef", "abcxyz", "abzzzz"]
        .map(|text| json!({"text_input": text, "output_length": 1}).to_string())
        .join("\n");
    assert!(with_file("replay", &file, &["source.prefix_sharing.shared_prefix_tokens=2"], population).is_ok());
    assert!(
        with_file("replay", &file, &["source.prefix_sharing.shared_prefix_ratio=0.5"], refusal)
            .contains("line 3 of the source: it shares 2 tokens")
    );
}

#[test]
fn a_trace_skips_failed_requests_and_ends_with_its_duration() {
    let file = "Timestamp,Request tokens,Response tokens\n0,5,1\n1,6,0\n2,7,1\n4,8,1\n9,9,1\n12,3,1\n";
    let whole = with_file("replay", file, &["load.trace={}"], population).unwrap();
    assert_eq!(
        (
            whole.entries.iter().map(|entry| text(entry).len()).collect::<Vec<_>>(),
            whole.provenance.dropped["failed_request"]
        ),
        (vec![5, 7, 8, 9, 3], 1)
    );
    assert_eq!(
        with_file("dataset", file, &["load={trace: {speed: 2}, duration: 1500ms}"], population).unwrap().entries.len(),
        3
    );
}

#[test]
fn a_duration_keeps_every_row_that_is_due_in_a_trace_out_of_order() {
    let file = [0, 5000, 100, 200, 9000, 9500]
        .map(|time| json!({"text": "a", "output_length": 1, "timestamp": time}).to_string())
        .join("\n");
    assert_eq!(with_file("replay", file, &["load={trace: {}, duration: 2s}"], population).unwrap().entries.len(), 5);
}

#[test]
fn a_log_of_exchanges_holds_out_its_answers_and_keeps_its_tools() {
    let row = json!({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "answer"}], "output_tokens": 2, "tools": [1]});
    let entries = with_file("dataset", row.to_string(), &["load.requests=1"], population).unwrap().entries;
    assert_eq!(
        json!(entries),
        json!([{"session_id": "row-1", "output_length": 2, "messages": [row["messages"][0]], "extra": {"tools": [1]}}])
    );
}

#[test]
fn a_frozen_file_still_shows_that_it_shares_prefixes() {
    for (setting, shares) in [
        ("source.shared_system_content.ratio=0.5", true),
        ("source.prefix_sharing.shared_prefix_tokens=600", true),
        ("seed=0", false),
    ] {
        let mut frozen = Vec::new();
        population(&Tokenizer::bytes(), &["source.input_tokens={min: 700, max: 800}", setting])
            .unwrap()
            .write(&mut frozen)
            .unwrap();
        assert_eq!(with_file("replay", frozen, &[], population).unwrap().shares_prefixes(), shares);
    }
}

#[test]
fn a_profile_filters_the_rows_of_a_parquet_file() {
    let schema = "message row { required binary category (UTF8); required group turns (LIST) { repeated group list { required binary element (UTF8); } } }";
    let (file, schema) = (
        tempfile::NamedTempFile::new().unwrap(),
        Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap()),
    );
    let properties = WriterProperties::builder().set_compression(parquet::basic::Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(file.reopen().unwrap(), schema, Arc::new(properties)).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for (values, defined, repeated) in [
        (&["math", "qa"][..], None, None),
        (&["", "sum it", "again", "who"], Some(&[1; 4][..]), Some(&[0, 1, 1, 0][..])),
    ] {
        let mut column = group.next_column().unwrap().unwrap();
        column
            .typed::<ByteArrayType>()
            .write_batch(&values.iter().map(|&value| ByteArray::from(value)).collect::<Vec<_>>(), defined, repeated)
            .unwrap();
        column.close().unwrap();
    }
    group.close().and_then(|_| writer.close()).unwrap();
    let catalog = json!({"path": file.path(), "format": "parquet", "answers": false, "profiles": {"sums": {"filter": {"category": "math"}}}});
    let source =
        format!("source={}", json!({"kind": "dataset", "catalog": catalog, "profile": "sums", "output_tokens": 5}));
    let entries = population(&Tokenizer::bytes(), &[&source, "prompt=flat", "load={duration: 1s}"]).unwrap().entries;
    assert_eq!(entries.iter().map(text).collect::<Vec<_>>(), ["sum it"]);
    assert!(refusal(&Tokenizer::bytes(), &[&source, "source.output_tokens=null"]).contains("add `output_tokens`"));
    assert!(
        refusal(&Tokenizer::bytes(), &[&source, "source.catalog.format=sharegpt"])
            .contains("the catalog says `sharegpt`")
    );
}

#[test]
fn every_built_in_conversation_is_usable() {
    let entries =
        population(&Tokenizer::bytes(), &["source={kind: dataset, dataset: conversations}", "load={requests: 220}"])
            .unwrap()
            .entries;
    assert!(entries.iter().all(|entry| matches!(&entry.prompt, Prompt::Chat(messages) if messages.len() >= 3 && messages.last().unwrap().role == "user")));
}

/// The built-in pins are held to the real files, through a copy of each entry that reads the file locally.
#[test]
#[ignore = "needs the public data files in the folder INFERLAB_TEST_DATA, and downloads a tokenizer"]
fn the_real_files_load_whole() {
    let (folder, [tokenizer, _]) =
        (std::env::var("INFERLAB_TEST_DATA").expect("INFERLAB_TEST_DATA is not set"), real_tokenizers());
    let load = |name: &str, file: &str, load: &str| {
        let listing = &crate::spec::CatalogFile::built_in().datasets[name];
        let catalog = json!({"path": format!("{folder}/{file}"), "sha256": listing.sha256, "format": listing.format});
        population(&tokenizer, &[&format!("source={}", json!({"kind": "dataset", "catalog": catalog})), load])
            .unwrap()
            .entries
    };
    assert_eq!(load("gsm8k", "gsm8k_test.jsonl", "load={requests: 1319}").len(), 1319);
    let totals = |entries: &[Entry]| {
        (
            entries.len(),
            entries.iter().map(|entry| u64::from(entry.facts.input_length)).sum::<u64>(),
            entries.last().unwrap().milliseconds().unwrap(),
        )
    };
    assert_eq!(totals(&load("azure_code", "azure_code.csv", "load={trace: {}}")), (8819, 18_059_974, 3_435_948.056));

    let entries = load("mooncake_synthetic", "mooncake_synthetic.jsonl", "load={trace: {}}");
    assert_eq!(totals(&entries), (3993, 61_194_628, 1_022_025.0));
    let rows = std::fs::read_to_string(format!("{folder}/mooncake_synthetic.jsonl")).unwrap();
    let mut blocks: HashMap<u64, Vec<&str>> = HashMap::new();
    for (entry, row) in entries.iter().zip(rows.lines().map(|line| serde_json::from_str::<Value>(line).unwrap())) {
        for (words, id) in
            text(entry).split(' ').collect::<Vec<_>>().chunks(512).zip(row["hash_ids"].as_array().unwrap())
        {
            let known = blocks.entry(id.as_u64().unwrap()).or_insert_with(|| words.to_vec());
            assert!(known.starts_with(words) || words.starts_with(known));
        }
    }
    let whole: Vec<_> = blocks.values().filter(|words| words.len() == 512).collect();
    assert_eq!(whole.iter().collect::<std::collections::HashSet<_>>().len(), whole.len());
    entries
        .iter()
        .step_by(100)
        .for_each(|entry| assert_eq!(tokenizer.count(text(entry)).unwrap(), entry.facts.input_length as usize));
}

fn lines(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| row.to_string() + "\n").collect()
}

#[test]
fn every_field_of_a_row_is_sent_or_named() {
    let call =
        json!({"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]});
    let turns = json!([{"role": "User", "content": "q"}, call, {"role": "tool", "content": "7"}, {"role": "assistant", "content": "seven"}]);
    let row = json!({"messages": turns, "system": "Be brief.", "tools": "[1]", "topic": "sums"});
    let found = with_file("dataset", row.to_string(), &["load.requests=1"], population).unwrap();
    let entry = json!(found.entries[0]);
    let roles: Vec<&Value> = entry["messages"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool"]);
    assert_eq!((&entry["extra"], &entry["output_length"]), (&json!({"tools": [1]}), &json!(5)));
    assert_eq!(Vec::from_iter(found.provenance.ignored_fields), ["topic"]);
    let flat = with_file("dataset", row.to_string(), &["load.requests=1", "prompt=flat"], population).unwrap();
    assert_eq!(Vec::from_iter(flat.provenance.ignored_fields), ["tools", "topic"]);

    let body = json!({"model": "m", "messages": [turns[0]], "max_tokens": 9, "temperature": 0.7, "response_format": {"type": "json_object"}});
    for logged in [json!({"custom_id": "a", "body": body}), body] {
        let found = with_file("replay", logged.to_string(), &[], population).unwrap();
        let expected = json!({"temperature": 0.7, "response_format": {"type": "json_object"}, "ignore_eos": false});
        assert_eq!(json!(found.entries[0].extra), expected);
        assert_eq!(Vec::from_iter(found.provenance.ignored_fields), ["model"]);
    }
}

#[test]
fn rows_without_a_prompt_are_passed_over_and_turns_of_objects_are_read() {
    let notice = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE USING SPECDEC_BENCH";
    let file = lines([
        json!({"prompt": null}),
        json!({"turns": [notice]}),
        json!({"turns": [{"text": "first", "output_length": 3}, {"text": "second"}]}),
        json!({"messages": [{"role": "developer", "content": "d"}, {"role": "user", "content": "u"}]}),
    ]);
    let settings = ["load={duration: 1s}", "source.output_tokens=2", "prompt=flat"];
    let found = with_file("dataset", file, &settings, population).unwrap();
    let mut prompts: Vec<&str> = found.entries.iter().map(text).collect();
    prompts.sort_unstable();
    assert_eq!(prompts, ["d\n\nu", "first"]);
    assert_eq!(json!(found.provenance.dropped), json!({"empty": 1, "placeholder": 1}));
    assert_eq!(Vec::from_iter(found.provenance.ignored_fields), ["turns after the first"]);
}

#[test]
fn what_cannot_be_played_as_it_happened_is_refused_by_name() {
    let trace =
        |times: [f64; 3]| lines(times.map(|time| json!({"timestamp": time, "input_length": 4, "output_length": 1})));
    let ids =
        |tokens: u32, ids: &[u8]| json!({"timestamp": 0, "input_length": tokens, "output_length": 1, "hash_ids": ids});
    for (file, words) in [
        (
            lines(["a", "b"].map(|text| json!({"session_id": "s", "text_input": text, "output_length": 1}))),
            ":2: this row and line 1",
        ),
        (
            lines([json!({"timestamp": 0, "parent_chat_id": 3, "input_length": 4, "output_length": 1})]),
            "`parent_chat_id`",
        ),
        (
            "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n2025-03-04T09:00:00Z,2,700,4\n".into(),
            ":2: this row's `NumImages`",
        ),
        (trace([0.25, 1.5, 9.0]), "source.timestamp_unit"),
        (trace([0.0, 1.0, 2.0]), "source.timestamp_unit"),
        (lines([ids(48, &[1, 2, 3]), ids(1000, &[1, 2])]), ":2: 2 `hash_ids` do not fit"),
    ] {
        let message = with_file("replay", file, &["load.trace={}"], refusal);
        assert!(message.contains(words), "{message}");
    }
    let seconds =
        with_file("replay", trace([0.25, 1.5, 9.0]), &["load.trace={}", "source.timestamp_unit=s"], population);
    assert_eq!(seconds.unwrap().entries[2].milliseconds(), Some(9000.0));
}

#[test]
fn a_trace_has_the_block_size_that_its_rows_show() {
    let file = lines((0..3).map(|row| json!({"input_length": 48, "output_length": 1, "hash_ids": [1, 2, 10 + row]})));
    let entries = with_file("replay", file, &[], population).unwrap().entries;
    assert!(entries.iter().all(|entry| text(entry)[..32] == text(&entries[0])[..32]));
    assert!(entries.iter().all(|entry| (32..36).contains(&entry.facts.reusable_length)));
}

#[test]
fn a_window_counts_only_its_own_failed_requests_and_finds_a_row_that_is_far_out_of_order() {
    let rows: String = (0..20_000).map(|row| format!("{row},3,{}\n", u8::from(row % 4 != 1))).collect();
    let file = format!("Timestamp,Request tokens,Response tokens\n{rows}");
    for kind in ["replay", "dataset"] {
        let window = with_file(kind, &file, &["load={trace: {}, duration: 9s}"], population).unwrap();
        assert_eq!((window.entries.len(), window.provenance.dropped["failed_request"]), (8, 2));
        let late =
            with_file(kind, file.clone() + "2.5,7,1\n", &["load={trace: {}, duration: 9s}"], population).unwrap();
        assert_eq!(late.entries.last().unwrap().milliseconds(), Some(2500.0));
    }
}

#[test]
fn a_cache_may_have_only_what_an_earlier_entry_sent() {
    let file = lines(["bbbb2", "aaaa1", "bbbb1", "aaaa2", "aab"].map(|text| json!({"text": text, "output_length": 1})));
    let entries = with_file("replay", file, &[], population).unwrap().entries;
    assert_eq!(entries.iter().map(|entry| entry.facts.reusable_length).collect::<Vec<_>>(), [0, 0, 4, 4, 2]);
}

#[test]
fn a_frozen_population_whose_entries_share_a_name_is_replayed() {
    let file = lines(["a", "b"].map(|question| json!({"session_id": "s", "question": question, "answer": "yes"})));
    let mut frozen = Vec::new();
    with_file("dataset", file, &["load.requests=2"], population).unwrap().write(&mut frozen).unwrap();
    assert_eq!(with_file("replay", frozen, &[], population).unwrap().entries.len(), 2);
}

#[test]
fn a_trace_that_is_far_out_of_order_gives_only_the_rows_of_its_window() {
    let rows: String = (0..70_000).map(|row| format!("{row},3,1\n")).collect();
    let file = format!("Timestamp,Request tokens,Response tokens\n{rows}2.5,7,1\n");
    let entries = with_file("replay", file, &["load={trace: {}, duration: 3s}"], population).unwrap().entries;
    assert_eq!(
        entries.iter().filter_map(Entry::milliseconds).collect::<Vec<_>>(),
        [0.0, 1000.0, 2000.0, 2500.0, 3000.0]
    );
}

#[test]
fn the_cells_of_a_table_are_sent_with_their_types_or_named() {
    let file = "prompt;max_tokens;temperature;ignore_eos;top_p;seed\nHi;4;0,7;TRUE;n/a;3\n";
    let found = with_file("replay", file, &[], population).unwrap();
    assert_eq!(json!(found.entries[0].extra), json!({"temperature": 0.7, "ignore_eos": true, "seed": 3}));
    assert_eq!(Vec::from_iter(found.provenance.ignored_fields), ["top_p"]);
    for (file, words) in [
        ("id,input,type\n1,a,code\n2,b,text\n3,c,math\n", "format of this file is not known"),
        ("id,prompt,output_tokens\nccc,7\n", ":2: this row has 2 cells"),
        ("prompt,output_tokens\n\"a,5\nb,6\n\"c\",7\n", ":2: a quote"),
    ] {
        assert!(with_file("dataset", file, &[], refusal).contains(words), "{words}");
    }
}
