//! Tests of the `dataset` source, and of the fields of a row.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parquet::{
    basic::Compression,
    data_type::{ByteArray, ByteArrayType},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{temp_files::*, *};
use crate::spec::CatalogFile;

/// Returns a ShareGPT file whose conversations have these speakers and texts.
fn sharegpt_file(conversations: &[&[(&str, &str)]]) -> String {
    let mut rows = Vec::new();
    for conversation in conversations {
        let turns: Vec<Value> =
            conversation.iter().map(|(from, value)| json!({"from": from, "value": value})).collect();
        rows.push(json!({"conversations": turns}));
    }
    json!(rows).to_string()
}

#[test]
fn a_conversation_holds_out_its_last_answer_that_fits_and_every_drop_has_a_reason() {
    let file = sharegpt_file(&[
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
    let prompts_and_output_lengths = |overrides: &[&str]| {
        let overrides = [&["source.max_input_tokens=10", "prompt=flat"], overrides].concat();
        let entries = dataset(&file, &overrides).unwrap().entries;
        let mut requests: Vec<_> =
            entries.iter().map(|entry| (text(entry).replace("\n\n", "|"), entry.output_length)).collect();
        requests.sort();
        requests
    };
    assert_eq!(
        prompts_and_output_lengths(&["load.requests=2", "source.max_input_tokens=13"]),
        [("aaaa|bbb|cc".into(), 7), ("s|eeee".into(), 5)]
    );
    assert_eq!(
        prompts_and_output_lengths(&["load.requests=4", "source.output_tokens=9"]),
        ["aaaa", "i", "n", "s|eeee"].map(|text| (text.into(), 9))
    );
    assert_rejected(
        dataset(&file, &["source.max_input_tokens=10", "load.requests=3"]),
        "gives 2 entries (passed over: 1 answer_too_short, 1 empty, 1 no_answer, 1 roles_out_of_turn, 1 too_long), and the run needs 3",
    );
}

#[test]
fn rows_are_sampled_by_seed_without_replacement_however_many_are_dropped() {
    // Only every fiftieth question is short enough.
    let file = json_lines((0..3000usize).map(|number| {
        let width = if number.is_multiple_of(50) { 4 } else { 9 };
        json!({"question": format!("{number:0width$}"), "answer": "yes"})
    }));
    let sampled_names = |overrides: &[&str]| -> Vec<String> {
        let population = dataset(&file, &[&["source.max_input_tokens=4"], overrides].concat()).unwrap();
        population.entries.into_iter().map(|entry| entry.session_id.into()).collect()
    };
    let few = sampled_names(&["load.requests=7"]);
    let all = sampled_names(&["load={concurrency: [1, 2], requests: 30}"]);
    assert!(all.starts_with(&few));
    assert_eq!(all.iter().collect::<HashSet<_>>().len(), 60);
    assert_ne!(few, sampled_names(&["load.requests=7", "seed=1"]));
}

#[test]
fn a_log_of_exchanges_holds_out_its_answers_and_keeps_its_tools() {
    let question = json!({"role": "user", "content": "q"});
    let answer = json!({"role": "assistant", "content": "answer"});
    let row = json!({"messages": [question, answer], "output_tokens": 2, "tools": [1]});
    let entries = dataset(row.to_string(), &["load.requests=1"]).unwrap().entries;
    assert_eq!(
        json!(entries),
        json!([{"session_id": "row-1", "output_length": 2, "messages": [question], "extra": {"tools": [1]}}])
    );
}

/// Writes two rows: the category `math` with the turns "", "sum it" and "again", and `qa` with the turn "who".
fn parquet_file() -> NamedTempFile {
    let schema = "message row { required binary category (UTF8); required group turns (LIST) { repeated group list { required binary element (UTF8); } } }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let properties = Arc::new(WriterProperties::builder().set_compression(Compression::SNAPPY).build());
    let file = NamedTempFile::new().unwrap();
    let mut writer = SerializedFileWriter::new(file.reopen().unwrap(), schema, properties).unwrap();

    let mut row_group = writer.next_row_group().unwrap();
    for (texts, definition_levels, repetition_levels) in [
        (&["math", "qa"][..], None, None),
        (&["", "sum it", "again", "who"], Some(&[1; 4][..]), Some(&[0, 1, 1, 0][..])),
    ] {
        let values: Vec<ByteArray> = texts.iter().map(|&text| text.into()).collect();
        let mut column = row_group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&values, definition_levels, repetition_levels).unwrap();
        column.close().unwrap();
    }
    row_group.close().unwrap();
    writer.close().unwrap();
    file
}

#[test]
fn a_profile_filters_the_rows_of_a_parquet_file() {
    let file = parquet_file();
    let profiles = json!({"sums": {"filter": {"category": "math"}}});
    let catalog = json!({"path": file.path(), "format": "parquet", "answers": false, "profiles": profiles});
    let source =
        format!("source={}", json!({"kind": "dataset", "catalog": catalog, "profile": "sums", "output_tokens": 5}));
    let tokenizer = Tokenizer::bytes();

    let entries = entries(&tokenizer, &[&source, "prompt=flat", "load={duration: 1s}"]);
    assert_eq!(entries.iter().map(text).collect::<Vec<_>>(), ["sum it"]);
    assert_rejected(population(&tokenizer, &[&source, "source.output_tokens=null"]), "add `output_tokens`");
    assert_rejected(
        population(&tokenizer, &[&source, "source.catalog.format=sharegpt"]),
        "the catalog says `sharegpt`",
    );
}

#[test]
fn every_built_in_conversation_is_usable() {
    let overrides = ["source={kind: dataset, dataset: conversations}", "load={requests: 220}"];
    for entry in entries(&Tokenizer::bytes(), &overrides) {
        let Prompt::Chat(messages) = &entry.prompt else { panic!("{entry:?} is not messages") };
        assert!(messages.len() >= 3);
        assert_eq!(messages.last().unwrap().role, "user");
    }
}

/// Checks the built-in digests against the real files, through a copy of each catalog entry that reads a local file.
#[test]
#[ignore = "needs the public data files in the folder INFERLAB_TEST_DATA, and downloads a tokenizer"]
fn the_real_files_load_whole() {
    let folder = std::env::var("INFERLAB_TEST_DATA").expect("INFERLAB_TEST_DATA is not set");
    let tokenizer = smollm2_tokenizer();
    let load_dataset = |name: &str, file_name: &str, load: &str| {
        let listing = &CatalogFile::built_in().datasets[name];
        let catalog =
            json!({"path": format!("{folder}/{file_name}"), "sha256": listing.sha256, "format": listing.format});
        let source = format!("source={}", json!({"kind": "dataset", "catalog": catalog}));
        entries(&tokenizer, &[&source, load])
    };
    let input_tokens =
        |entries: &[Entry]| entries.iter().map(|entry| u64::from(entry.metadata.input_length)).sum::<u64>();

    assert_eq!(load_dataset("gsm8k", "gsm8k_test.jsonl", "load={requests: 1319}").len(), 1319);

    let azure = load_dataset("azure_code", "azure_code.csv", "load={trace: {}}");
    assert_eq!(azure.len(), 8819);
    assert_eq!(input_tokens(&azure), 18_059_974);
    assert_eq!(azure.last().unwrap().timestamp_ms(), Some(3_435_948.056));

    let mooncake = load_dataset("mooncake_synthetic", "mooncake_synthetic.jsonl", "load={trace: {}}");
    assert_eq!(mooncake.len(), 3993);
    assert_eq!(input_tokens(&mooncake), 61_194_628);
    assert_eq!(mooncake.last().unwrap().timestamp_ms(), Some(1_022_025.0));
    let rows = std::fs::read_to_string(format!("{folder}/mooncake_synthetic.jsonl")).unwrap();
    assert_blocks_match_their_ids(&mooncake, &rows);
    for entry in mooncake.iter().step_by(100) {
        assert_eq!(tokenizer.count_tokens(text(entry)).unwrap(), entry.metadata.input_length as usize);
    }
}

/// Asserts that blocks with the same id in a Mooncake trace's `rows` have the same words, and that other blocks differ.
fn assert_blocks_match_their_ids(entries: &[Entry], rows: &str) {
    const BLOCK_WORDS: usize = 512;
    let mut blocks: HashMap<u64, Vec<&str>> = HashMap::new();
    for (entry, row) in entries.iter().zip(rows.lines()) {
        let row: Value = serde_json::from_str(row).unwrap();
        let words: Vec<&str> = text(entry).split(' ').collect();
        for (block, id) in words.chunks(BLOCK_WORDS).zip(row["hash_ids"].as_array().unwrap()) {
            let earlier = blocks.entry(id.as_u64().unwrap()).or_insert_with(|| block.to_vec());
            assert!(earlier.starts_with(block) || block.starts_with(earlier));
        }
    }
    let full_blocks: Vec<_> = blocks.values().filter(|block| block.len() == BLOCK_WORDS).collect();
    assert_eq!(full_blocks.iter().collect::<HashSet<_>>().len(), full_blocks.len());
}

#[test]
fn every_field_of_a_row_is_sent_or_reported_as_ignored() {
    let question = json!({"role": "User", "content": "q"});
    let call =
        json!({"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]});
    let turns = json!([question, call, {"role": "tool", "content": "7"}, {"role": "assistant", "content": "seven"}]);
    let row = json!({"messages": turns, "system": "Be brief.", "tools": "[1]", "topic": "sums"});

    let chat = dataset(row.to_string(), &["load.requests=1"]).unwrap();
    let entry = json!(chat.entries[0]);
    let roles: Vec<&Value> = entry["messages"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool"]);
    assert_eq!(entry["extra"], json!({"tools": [1]}));
    assert_eq!(entry["output_length"], 5);
    assert_eq!(ignored_fields(&chat), ["topic"]);

    let flat = dataset(row.to_string(), &["load.requests=1", "prompt=flat"]).unwrap();
    assert_eq!(ignored_fields(&flat), ["tools", "topic"]);

    let format = json!({"type": "json_object"});
    let body =
        json!({"model": "m", "messages": [question], "max_tokens": 9, "temperature": 0.7, "response_format": format});
    for logged_request in [json!({"custom_id": "a", "body": body}), body] {
        let population = replay(logged_request.to_string(), &[]).unwrap();
        let expected = json!({"temperature": 0.7, "response_format": format, "ignore_eos": false});
        assert_eq!(json!(population.entries[0].details.extra), expected);
        assert_eq!(ignored_fields(&population), ["model"]);
    }
}

#[test]
fn rows_without_a_prompt_are_dropped_and_turns_of_objects_are_read() {
    let notice = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE USING SPECDEC_BENCH";
    let file = json_lines([
        json!({"prompt": null}),
        json!({"turns": [notice]}),
        json!({"turns": [{"text": "first", "output_length": 3}, {"text": "second"}]}),
        json!({"messages": [{"role": "developer", "content": "d"}, {"role": "user", "content": "u"}]}),
    ]);
    let population = dataset(file, &["load={duration: 1s}", "source.output_tokens=2", "prompt=flat"]).unwrap();
    let mut prompts: Vec<&str> = population.entries.iter().map(text).collect();
    prompts.sort_unstable();
    assert_eq!(prompts, ["d\n\nu", "first"]);
    assert_eq!(json!(population.provenance.dropped), json!({"empty": 1, "placeholder": 1}));
    assert_eq!(ignored_fields(&population), ["turns after the first"]);
}

#[test]
fn the_cells_of_a_table_are_sent_with_their_types_or_reported_as_ignored() {
    let file = "prompt;max_tokens;temperature;ignore_eos;top_p;seed\nHi;4;0,7;TRUE;n/a;3\n";
    let population = replay(file, &[]).unwrap();
    assert_eq!(json!(population.entries[0].details.extra), json!({"temperature": 0.7, "ignore_eos": true, "seed": 3}));
    assert_eq!(ignored_fields(&population), ["top_p"]);

    for (file, expected) in [
        ("id,input,type\n1,a,code\n2,b,text\n3,c,math\n", "format of this file is not known"),
        ("id,prompt,output_tokens\nccc,7\n", ":2: this row has 2 cells"),
        ("prompt,output_tokens\n\"a,5\nb,6\n\"c\",7\n", ":2: a quote"),
    ] {
        assert_rejected(dataset(file, &[]), expected);
    }
}
