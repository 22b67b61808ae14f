//! Tests of reading a log by its `columns`.

use std::{sync::Arc, time::Duration};

use parquet::{
    data_type::{Int32Type, Int64Type},
    file::writer::SerializedFileWriter,
    schema::parser::parse_message_type,
};
use serde_json::json;

use super::{temp_files::*, *};
use crate::workload::TurnInput;

const LENGTHS: &str = "source.columns={timestamp: at, input_tokens: in, output_tokens: out}";
const USAGE: &str = "source.columns={timestamp: at, input_tokens: usage.in, output_tokens: usage.out}";
const UNIX_MS: f64 = 1_700_000_000_000.0;

/// Returns the input length, the output length and the milliseconds since `UNIX_MS` of each entry.
fn shape(population: &Population) -> Vec<(u32, u32, f64)> {
    let of_entry =
        |entry: &Entry| (entry.metadata.input_length, entry.output_length, entry.timestamp_ms().unwrap() - UNIX_MS);
    population.entries.iter().map(of_entry).collect()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_csv_log_reads_the_same_however_it_was_saved() {
    let clean = "at,in,out,note\n1700000000,1200,3,a\n1700000001.5,7,2,b\n";
    let expected = replay(clean, &[LENGTHS]).unwrap();
    assert_eq!(shape(&expected), [(1200, 3, 0.0), (7, 2, 1500.0)]);
    assert_eq!(ignored_fields(&expected), ["note"]);

    let variants: [Vec<u8>; 9] = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        utf16(&clean.replace(',', "\t")),
        clean.replace(',', ", ").into(),
        format!("Gateway export, May\n\n# a note\n{clean}\n,,,\n# the end\n").into(),
        "sep=;\nAT;In;Out\n1700000000;1.200;3,0\n1700000001,5;7;2\n".into(),
        "at,in,out\n1700000000000,\"1,200\",3.0\n1700000001500,7,2\n".into(),
        "at,in,out\n2023-11-14T22:13:20Z,1200,3\n2023-11-14 23:13:21.5+01:00,7,2\n".into(),
        "at,in,out\n14/11/2023 22:13:20,1200,3\n14/11/2023 22:13:21.500,7,2\n".into(),
        "at,in,out\n14/Nov/2023:22:13:20 +0000,1200,3\n14 Nov 2023 22:13:21.5 UTC,7,2\n".into(),
    ];
    for variant in variants {
        let text = String::from_utf8_lossy(&variant);
        let read = replay(&variant, &[LENGTHS]).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(read.sha256, expected.sha256, "{text}");
    }
}

#[test]
fn a_dotted_name_reaches_into_json_and_into_text_that_holds_json() {
    let nested = json_lines([json!({"at": 1_700_000_000, "usage": {"in": 5, "out": 2}})]);
    let as_text = json_lines([json!({"at": 1_700_000_000, "usage": r#"{"in": 5, "out": "2"}"#})]);
    let own_dots = "at,usage.in,usage.out\n1700000000,5,2\n";
    let in_a_cell = "at,usage\n1700000000,\"{\"\"in\"\": 5, \"\"out\"\": 2}\"\n";
    for file in [&*nested, &*as_text, own_dots, in_a_cell] {
        assert_eq!(shape(&replay(file, &[USAGE]).unwrap()), [(5, 2, 0.0)], "{file}");
    }

    let dots_within = json_lines([json!({"attributes": {"gen_ai.in": 5, "choices": [{"out": 2}]}})]);
    let columns = "source.columns={input_tokens: attributes.gen_ai.in, output_tokens: attributes.choices.0.out}";
    assert_eq!(replay(dots_within, &[columns]).unwrap().entries[0].output_length, 2);
}

#[test]
fn a_parquet_log_keeps_the_fractions_of_its_times() {
    let schema = "message row { required int64 at (TIMESTAMP(MICROS,true)); \
                  required group usage { required int32 in; required int32 out; } }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut bytes = Vec::new();
    let mut writer = SerializedFileWriter::new(&mut bytes, schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut times = group.next_column().unwrap().unwrap();
    times.typed::<Int64Type>().write_batch(&[1_700_000_000_000_000, 1_700_000_000_250_500], None, None).unwrap();
    times.close().unwrap();
    for counts in [[5, 6], [2, 3]] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int32Type>().write_batch(&counts, None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();

    assert_eq!(shape(&replay(bytes, &[USAGE]).unwrap()), [(5, 2, 0.0), (6, 3, 250.5)]);
}

#[test]
fn rows_without_output_and_rows_outside_the_filter_are_counted() {
    let json = json_lines([
        json!({"status": 429, "usage": null}),
        json!({"status": 200, "at": 1_700_000_000, "usage": {"in": 5, "out": 2}}),
        json!({"status": 200, "at": 1_700_000_001, "usage": {"in": 5, "out": 0}}),
        json!({"status": 200, "at": 1_700_000_002, "usage": {"out": 4}}),
    ]);
    let csv =
        "status,at,usage.in,usage.out\n429,-,NULL,NULL\n200,1700000000,5,2\n200.0,1700000001,5,\n200,1700000002,,4\n";
    for file in [&*json, csv] {
        let all = replay(file, &[USAGE, "load.trace={}"]).unwrap();
        assert_eq!(json!(all.provenance.dropped), json!({"empty": 1, "failed_request": 2}));

        let filtered = replay(file, &[USAGE, "source.filter={status: 200}"]).unwrap();
        assert_eq!(shape(&filtered), [(5, 2, 0.0)]);
        assert_eq!(json!(filtered.provenance.dropped), json!({"empty": 1, "failed_request": 1, "filtered": 1}));
        assert_rejected(replay(file, &[USAGE, "source.filter={status: 500}"]), "0 entries (passed over: 4 filtered)");
    }
}

#[test]
fn a_filter_works_on_a_format_that_is_detected() {
    let trace = "Timestamp,Model,Request tokens,Response tokens\n0,a,5,1\n1,b,6,1\n";
    let prompts =
        json_lines([true, false].map(|flag| json!({"text": "a", "output_length": 1, "meta": {"keep": flag}})));
    for (file, filter) in [(trace, "source.filter={model: b}"), (&*prompts, "source.filter={meta.keep: false}")] {
        let population = replay(file, &[filter]).unwrap();
        assert_eq!(population.entries[0].session_id, "row-2");
        assert_eq!(population.provenance.dropped["filtered"], 1);
        assert_rejected(replay(file, &["source.filter={status: 200}"]), "has no column `status`");
    }
}

#[test]
fn a_log_is_played_in_the_order_in_which_its_requests_started() {
    let by_end = "at,took,in,out\n1700000002,500,5,1\n1700000003,100,6,1\n1700000004,4000,7,1\n";
    let with_latency = [LENGTHS, "source.columns.latency=took", "source.latency_unit=ms"];
    assert_eq!(shape(&replay(by_end, &with_latency).unwrap()), [(7, 1, 0.0), (5, 1, 1500.0), (6, 1, 2900.0)]);
    assert_rejected(replay(by_end, &with_latency[..2]), "set `source.latency_unit`");
    assert_rejected(replay(by_end.replace("500", "-1"), &with_latency), ":2: `took` is");
    assert_rejected(replay(by_end.replace("500", ""), &with_latency), ":2: this row has no `took`");

    let newest_first = "at,in,out\n1700000002,5,1\n1700000001,6,1\n1700000000,7,1\n";
    assert_eq!(shape(&replay(newest_first, &[LENGTHS, "load.requests=1"]).unwrap()), [(7, 1, 0.0)]);
}

#[test]
fn a_time_that_is_unclear_is_refused() {
    for (rows, expected) in [
        ("0,5,1\n20,5,1\n", "set `source.timestamp_unit`"),
        ("1700000000,5,1\n0,5,1\n", ":3: `at` is \"0\", which is not a Unix time"),
        ("1.70E+09,5,1\n", "has lost its last digits"),
        (",5,1\n", ":2: this row has no `at`"),
        ("1700000000,5,1\n2023-11-14T22:13:20Z,5,1\n", "mixes dates and numbers"),
        ("01/02/2024 10:00,5,1\n02/02/2024 10:00,5,1\n", "either number could be the month"),
    ] {
        assert_rejected(replay(format!("at,in,out\n{rows}"), &[LENGTHS]), expected);
    }
    let in_seconds = replay("at,in,out\n0,5,1\n20,5,1\n", &[LENGTHS, "source.timestamp_unit=s"]).unwrap();
    assert_eq!(in_seconds.entries[1].timestamp_ms(), Some(20_000.0));
}

#[test]
fn text_is_sent_as_it_was_logged_and_a_row_without_text_takes_its_length() {
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let file = json_lines([json!({"sent": messages.to_string(), "in": 9, "out": 2}), json!({"in": 9, "out": 2})]);
    let entries =
        replay(&file, &["source.columns={messages: sent, input_tokens: in, output_tokens: out}"]).unwrap().entries;
    assert_eq!(json!(entries[0].prompt.messages()), messages);
    assert_eq!(text(&entries[1]).len(), 9);

    let entries = replay("q,out\n\" a, b\",2\n", &["source.columns={prompt: q, output_tokens: out}"]).unwrap().entries;
    assert_eq!(text(&entries[0]), " a, b");
    assert_rejected(
        replay("q,out\nhello,2\n", &["source.columns={messages: q, output_tokens: out}"]),
        "`q` is not a list",
    );
}

#[test]
fn a_body_gives_its_sampling_fields_and_its_limit_unless_the_output_was_logged() {
    let body = json!({"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 99, "top_p": 0.5});
    let file = json_lines([json!({"request": body, "out": 4})]);

    let with_length = replay(&file, &["source.columns={body: request, output_tokens: out}"]).unwrap();
    assert_eq!(with_length.entries[0].output_length, 4);
    assert_eq!(json!(with_length.entries[0].details.extra), json!({"top_p": 0.5}));
    assert_eq!(ignored_fields(&with_length), ["request.max_tokens", "request.model"]);

    let with_limit = replay(&file, &["source.columns={body: request}"]).unwrap();
    assert_eq!(with_limit.entries[0].output_length, 99);
    assert_eq!(json!(with_limit.entries[0].details.extra), json!({"top_p": 0.5, "ignore_eos": false}));
    assert_rejected(replay(file.replace("max_tokens", "x"), &["source.columns={body: request}"]), "no `max_tokens`");
}

#[test]
fn the_turns_of_a_session_extend_each_other_after_the_pause_that_followed_the_reply() {
    let file =
        "at,took,chat,in,out\n1700000001,1,a,64,2\n1700000002,1,b,20,2\n1700000003,0,a,80,0\n1700000009,2,a,100,3\n";
    let columns = [LENGTHS, "source.columns.latency=took", "source.latency_unit=s", "source.columns.session=chat"];
    let population = replay(file, &columns).unwrap();
    assert_eq!(population.entries.len(), 2);
    assert_eq!(population.provenance.dropped["failed_request"], 1);

    let turns = &population.entries[0].details.session.as_ref().unwrap().turns;
    assert_eq!(turns[1].think_time, Duration::from_secs(6));
    let prompt_of = |index: usize| {
        let TurnInput::Blocks(prompt) = &turns[index].input else { panic!("a log's turn is a whole prompt") };
        prompt.assemble(None).to_messages()[0].text().into_owned()
    };
    assert_eq!(prompt_of(1).len(), 100);
    assert!(prompt_of(1).starts_with(&prompt_of(0)));
}

#[test]
fn models_and_classes_survive_freezing_and_mean_nothing_in_other_files() {
    let file =
        "at,in,out,chat,model,tier\n1700000000,5,1,a,base,free\n1700000001,9,1,a,base,free\n1700000002,5,1,a,lora,\n";
    let columns = [LENGTHS, "source.columns.model=model", "source.columns.class=tier"];
    for session in ["seed=0", "source.columns.session=chat"] {
        let original = replay(file, &[&columns[..], &[session]].concat()).unwrap();
        assert_eq!(original.entries[0].details.class.as_deref(), Some("free"));
        assert_eq!(original.entries.last().unwrap().details.model.as_deref(), Some("lora"));

        let mut frozen = Vec::new();
        original.write_json_lines(&mut frozen).unwrap();
        assert_eq!(replay(frozen, &[]).unwrap().sha256, original.sha256);
    }

    let other = replay(json_lines([json!({"text": "a", "output_length": 1, "target_model": "m"})]), &[]).unwrap();
    assert_eq!(other.entries[0].details.model, None);
    assert_eq!(ignored_fields(&other), ["target_model"]);
}

#[test]
fn a_missing_column_is_reported_with_the_nearest_one() {
    let file = json_lines([json!({"at": 1, "usage": {"in": 5, "outt": 2}})]);
    assert_rejected(replay(&file, &[USAGE]), "has no column `usage.out`. It has `at`, `usage.in`, `usage.outt`");
    assert_rejected(replay(&file, &[USAGE]), "did you mean `usage.outt`?");
    assert_rejected(replay(&file, &[LENGTHS]), "did you mean `usage.in`?");
}

#[test]
fn the_block_that_an_unknown_file_is_shown_reads_it() {
    let usage = json!({"prompt_tokens": 5, "completion_tokens": 2});
    let chat = json!([{"role": "user", "content": "Hello"}]);
    for file in [
        json_lines([json!({"created_at": 1_700_000_000, "model": "m", "usage": usage})]),
        json_lines([json!({"ts": 1_700_000_000, "messages": chat, "usage": usage})]),
        json_lines([json!({"@timestamp": 1_700_000_000, "request": {"messages": chat}, "response": {"usage": usage}})]),
        "Export\nStart Time;Input Tokens;Output Tokens\n1700000000;5;2\n".into(),
    ] {
        let message = replay(&file, &[]).err().unwrap().to_string();
        let (_, block) = message.split_once("\n\n").unwrap_or_else(|| panic!("{message}"));
        let spec: serde_json::Value = serde_yaml::from_str(block).unwrap();
        let columns = format!("source.columns={}", spec["source"]["columns"]);
        assert_eq!(shape(&replay(&file, &[&columns]).unwrap()), [(5, 2, 0.0)], "{message}");
    }
}

#[test]
fn keys_that_could_have_no_effect_are_refused() {
    for (overrides, expected) in [
        (&["source.columns={output_tokens: out}"][..], "no column gives the request's input"),
        (&["source.columns={input_tokens: in}"], "no column gives the output's length"),
        (&["source.columns={prompt: a, body: b}"], "`prompt` and `body` both"),
        (&["source.columns={body: b}", "load.trace={}"], "needs the time of each request"),
        (&["source.columns={body: b}", "source.timestamp_unit=s"], "no column is named for it"),
        (&["source.latency_unit=s"], "a column that is not named"),
        (&["source.too_long=clip"], "has no limit to apply"),
    ] {
        assert_rejected(replay("", overrides), expected);
    }
}
