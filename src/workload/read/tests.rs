//! Tests of reading files as rows.

use std::sync::Arc;

use super::{ReadOptions, Row, RowBody, for_each_row};
use crate::{
    assets::DataFile,
    error::Result,
    request::{Message, Prompt},
};

const AZURE_HEADER: &str = "TIMESTAMP,ContextTokens,GeneratedTokens\n";

/// Reads a file with these contents. Lines and ignored fields are cleared, as they depend on how the file was saved.
fn read(contents: impl AsRef<[u8]>) -> Result<Vec<Row>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let mut rows = Vec::new();
    for_each_row(&DataFile::local(file.path(), None)?, &ReadOptions::default(), &mut |row| {
        rows.push(Row { line: 0, ignored_fields: Arc::default(), ..row });
        Ok(())
    })?;
    Ok(rows)
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

/// Returns a text in the encodings, line endings and surroundings with which any text file may get saved.
fn saved_variants(text: &str) -> Vec<Vec<u8>> {
    let with_byte_order_mark = format!("\u{feff}{text}");
    vec![
        with_byte_order_mark.clone().into(),
        text.replace('\n', "\r\n").into(),
        text.replace('\n', "\r").into(),
        text.replace('\n', "\n\n").into(),
        text.trim_end().into(),
        format!("\n# a note\n{text} \n").into(),
        format!("```\n{text}```\n").into(),
        utf16(&with_byte_order_mark, u16::to_le_bytes),
        utf16(&with_byte_order_mark, u16::to_be_bytes),
    ]
}

/// Asserts that the saved variants of `clean`, and the `equivalents`, all give the same rows as `clean`.
fn assert_reads_the_same(clean: &str, equivalents: &[&str]) {
    let expected = read(clean).unwrap();
    let mut variants = saved_variants(clean);
    variants.extend(equivalents.iter().map(|text| text.as_bytes().into()));
    for variant in variants {
        let rows = read(&variant).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(rows, expected, "{}", String::from_utf8_lossy(&variant));
    }
}

/// Returns the input length, the output length and the timestamp of each row of a trace.
fn lengths_and_times(text: &str) -> Vec<(u32, u32, f64)> {
    let summarize = |row: Row| {
        let input_length = if let RowBody::Length { tokens, .. } = row.body { tokens } else { 0 };
        (input_length, row.output_length.unwrap(), row.timestamp.unwrap())
    };
    read(text).unwrap().into_iter().map(summarize).collect()
}

fn timestamps(text: &str) -> Vec<f64> {
    read(text).unwrap().iter().map(|row| row.timestamp.unwrap()).collect()
}

/// Returns an Azure trace with a row for each of these dates.
fn dated_trace(dates: &[&str]) -> String {
    let rows: String = dates.iter().map(|date| format!("\"{date}\",1,1\n")).collect();
    format!("{AZURE_HEADER}{rows}")
}

#[test]
fn json_reads_the_same_however_it_was_saved() {
    assert_reads_the_same(
        "{\"text_input\":\"é }\\\" [\",\"output_length\":8,\"timestamp\":5}\n{\"messages\":[{\"role\":\"user\",\"content\":\"b\"}],\"output_length\":2}\n",
        &[
            "[\n {\"Output_Length \": 8.0,\n  \"timestamp\": \"5\", \"text_input\": \"\\u00e9 }\\\" [\", \"messages\": null},\n \
           {\"messages\": [{\"content\": \"b\", \"role\": \"user\"}], \"output_length\": \"2\", \"note\": 1},\n]",
        ],
    );
}

#[test]
fn csv_reads_the_same_however_it_was_saved() {
    let clean =
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.9799600,4808,10\n2023-11-17 00:00:01.5,3,8\n";
    assert_eq!(lengths_and_times(clean), [(4808, 10, 0.0), (3, 8, 1520.04)]);
    assert_reads_the_same(
        clean,
        &[
            "sep=;\nTrace of \"one\" day;;\n;;\n timestamp ; Context Tokens ;generated_tokens\n16.11.2023 23:59:59,97996;4.808;10,0\n;;\n17.11.2023 00:00:01,5;3;8\n",
            "GeneratedTokens\tTIMESTAMP\tContextTokens\t\n10.0\t2023-11-16T23:59:59.97996Z\t4 808\t\n8\t2023-11-17T01:00:01.5+01:00\t3\t\n",
            "\"TIMESTAMP\", \"ContextTokens\", \"GeneratedTokens\"\n\"11/16/2023 11:59:59.97996 PM\",\"4,808\", \"10\"\n11/17/23 12:00:01.5 AM,3,8\n",
            "TIMESTAMP,ContextTokens,GeneratedTokens\n\"Thu, 16 Nov 2023 23:59:59.97996 GMT\",4808,10\n\"November 17, 2023 0:00:01.5\",3,8\n",
            "TIMESTAMP,ContextTokens,GeneratedTokens\n1700179199.97996,4808,10\nTIMESTAMP,ContextTokens,GeneratedTokens\n1700179201500,3,8\n",
        ],
    );
}

#[test]
fn each_trace_has_its_own_unit_of_time() {
    assert_eq!(
        lengths_and_times("Timestamp,Model,Request tokens,Response tokens\n5,GPT-4,472,18\n45.25,GPT-4,9,0\n"),
        [(472, 18, 5000.0), (9, 0, 45_250.0)]
    );
    assert_eq!(
        lengths_and_times(r#"{"timestamp": 45, "input_length": 513, "output_length": 6, "hash_ids": [0, 1]}"#),
        [(513, 6, 45.0)]
    );
    assert_eq!(timestamps(&dated_trace(&["01/02/2024 10:00", "01/02/2024 10:01"])), [0.0, 60_000.0]);
}

#[test]
fn the_formats_of_other_tools_are_detected_from_the_content() {
    let text = |text: &str| RowBody::Prompt(Prompt::Text(text.into()));
    let turns =
        |turns: &[(&str, &str)]| turns.iter().map(|(role, content)| Message::new(role, *content)).collect::<Vec<_>>();
    let exchange = || RowBody::Conversation(turns(&[("user", "q"), ("assistant", "4")]));
    for (line, body, output_length) in [
        (r#"{"prompt": "a", "output_tokens": 3}"#, text("a"), Some(3)),
        (r#"{"text": "a", "output_length": 3}"#, text("a"), Some(3)),
        (r#"{"question": "q", "answer": 4}"#, exchange(), None),
        (
            r#"[{"id": "x", "conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "4"}]}]"#,
            exchange(),
            None,
        ),
        (r#"{"category": "qa", "turns": ["", "q", "r"]}"#, RowBody::Conversation(turns(&[("user", "q")])), None),
        (
            r#"{"custom_id": "r1", "body": {"model": "m", "messages": [{"role": "user", "content": "q"}], "max_completion_tokens": 3}}"#,
            RowBody::Prompt(Prompt::Chat(turns(&[("user", "q")]))),
            Some(3),
        ),
    ] {
        let row = read(line).unwrap().remove(0);
        assert_eq!(row.body, body);
        assert_eq!(row.output_length, output_length);
        assert_eq!(row.extra, None);
    }
}

#[test]
fn a_broken_or_ambiguous_row_is_rejected_with_its_line() {
    let json = "{\"text\": \"a\"}\r\n\r\n";
    let csv = "Title\nTIMESTAMP,ContextTokens,GeneratedTokens\n01/02/2024 10:00,1,1\n\n";
    for (start, rest, expected) in [
        (json, &b"{\"text\": \"b\", \"output_length\": 8.5}"[..], ":3: `output_length` is 8.5"),
        (json, b"{\"text\": \"b\", \"output_length\": -1}", ":3: `output_length` is -1"),
        (json, b"{\"text\": \"b\"\n{\"text\": \"c\"}", ":3: the row that starts here never ends"),
        (json, b"{\"text\": \"b}\n", ":3: a text has no closing quote"),
        (json, b"{\n\"text\" \"b\"}", ":4: this is not valid JSON"),
        (json, b"{\"text\": \"caf\xe9\"}", ":3: this is not UTF-8"),
        (json, b"oops", ":3: this is not a JSON object"),
        (json, b"{\"txt\": \"b\"}", ":3: no prompt was found among the fields [txt]"),
        (json, b"{\"text\": \"b\", \"extra\": {\"max_tokens\": 1}}", ":3: a row cannot add `max_tokens`"),
        ("[", b"{\"text\": \"b\"},\n", ":2: the array never ends"),
        (csv, b"02/02/2024 10:00,1,1", ":5: in `02/02/2024 10:00`, either number could be the month"),
        (csv, b"#VALUE!,1,1", ":5: `#VALUE!` is not a date"),
        ("Timestamp,Request tokens,Response tokens,Type\n", b"1,1,1,\"API\n2,1,1,API", ":2: a quote"),
        ("Timestamp;Request tokens;Response tokens\n", b"1.005;1;1", ":2: in `1.005`"),
        (json, b"{\"text\": \"b\", \"image\": \"a.png\"}", ":3: this row's `image` would not be sent"),
        (csv, b"17:04.0,1,1", ":5: `17:04.0` is not a date"),
        (csv, b"01/02/2024 10:00,4.000,1", ":5: in `4.000`, the separator"),
        (csv, b"01/02/2024 10:00,4,808,1", ":5: this row has 4 cells"),
        (csv, b"01/02/2024 10:00,,1", ":5: the input length is ``"),
        ("", b"a,b\n1,2\n", ":1: the format of this file is not known"),
        ("", b"{\0}\0\n\0", ":1: this is not UTF-8 text: it has a NUL character"),
        ("", b"PAR1 cut", "cannot be read as Parquet"),
    ] {
        let message = read([start.as_bytes(), rest].concat()).unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains("fix: "), "{message}");
    }
}

#[test]
fn a_table_of_prompts_reads_the_same_however_it_was_saved() {
    let clean = "prompt,output_tokens\n\"Hello, \"\"you\"\"\",8\n# not a note,1024\n";
    let rows = read(clean).unwrap();
    assert_eq!(rows[0].body, RowBody::Prompt(Prompt::Text("Hello, \"you\"".into())));
    assert_eq!(rows.len(), 2);
    assert_eq!(rows[1].output_length, Some(1024));
    assert_reads_the_same(clean, &["Output Tokens;Prompt;\n8,0;\"Hello, \"\"you\"\"\";\n;;\n1.024;# not a note;\n"]);
    assert_eq!(read("prompt\r\n\"a\r\nb\"\r\n").unwrap()[0].body, RowBody::Prompt(Prompt::Text("a\nb".into())));
    for (text, expected) in
        [("prompt\na\n\"b\nc\n", ":3: a quote"), ("prompt\n\"a\nb\"\n\nc, d\n", ":5: this row has 2 cells")]
    {
        assert!(read(text).unwrap_err().to_string().contains(expected), "{expected}");
    }
}

#[test]
fn a_bare_list_of_messages_is_a_conversation_and_roles_may_have_any_case() {
    let turns = r#"[{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]"#;
    let named = format!("{{\"messages\": {turns}}}\n");
    assert_reads_the_same(
        &named.repeat(2),
        &[&format!("{turns}\n{turns}\n"), &format!("[\n{turns},\n{turns}]"), &named.replace("user", "User").repeat(2)],
    );
}

#[test]
fn times_are_read_in_their_own_unit() {
    let gap = |first: &str, second: &str, other_fields: &str| {
        let row =
            |time| format!("{{\"timestamp\": {time}, \"input_length\": 1, \"output_length\": 1{other_fields}}}\n");
        let times = timestamps(&(row(first) + &row(second)));
        (times[1] - times[0]).round()
    };
    assert_eq!(gap("1700000000", "1700000001.5", ""), 1500.0);
    assert_eq!(gap("1700000000000", "1700000001500", ""), 1500.0);
    assert_eq!(gap("1700000000000000000", "1700000001500000000", ""), 1500.0);
    assert_eq!(gap("\"2024-01-01T00:00:00Z\"", "\"2024-01-01T01:00:01.5+01:00\"", ""), 1500.0);
    assert_eq!(gap("0.25", "1.75", ", \"parent_chat_id\": -1"), 1500.0);
    // A frozen window from the twentieth day of a trace looks like Unix seconds.
    let frozen = r#"{"session_id":"a","output_length":1,"text_input":"a","timestamp":1700000000}"#;
    assert_eq!(timestamps(frozen), [1.7e9]);
}

#[test]
fn a_two_digit_year_is_told_from_the_day_by_a_step_past_midnight() {
    for [before, after] in [["23-11-16", "23-11-17"], ["16/11/23", "17/11/23"], ["16-Nov-23", "17-Nov-23"]] {
        let trace = dated_trace(&[&format!("{before} 23:59"), &format!("{after} 00:01")]);
        assert_eq!(timestamps(&trace), [0.0, 120_000.0], "{before}");
    }
}

#[test]
fn dates_are_read_as_spreadsheets_and_logs_write_them() {
    for date in [
        "2023-11-16 18:17:03,000",
        "2023-11-16 18:17:03 UTC",
        "2023-11-16 23:47:03 +0530",
        "2023/11/16 - 18:17:03",
        "2023/11/16 13:17:03-05",
        "2023-Nov-16 18:17:03",
        "2023. 11. 16. 18:17:03",
        "2023年11月16日 18:17:03",
        "16.11.2023, 18:17:03",
        "16-11-2023 18:17:03",
        "16/Nov/2023 18:17:03",
        "16nov2023 18:17:03",
        "11/16/2023, 6:17:03\u{202f}PM",
        "Nov 16, 2023 @ 18:17:03.000",
        "November 16th 2023, 18:17:03",
        "Thursday, November 16, 2023 at 6:17:03 pm",
        "Thu Nov 16 2023 19:17:03 GMT+0100",
        "Thu, 16 Nov 2023 10:17:03 -0800",
        "16th of November 2023 18:17:03",
        "16/Nov/2023:19:17:03 +0100",
        "Thu Nov 16 18:17:03 2023",
        "2023-11-16 18:17:03.000 +0000 UTC",
        "1700158623000000",
    ] {
        assert_eq!(timestamps(&dated_trace(&["2023-11-16 18:17:00", date])), [0.0, 3000.0], "{date}");
    }
}

#[test]
fn a_date_in_no_listed_format_or_of_unclear_order_is_rejected() {
    for (dates, expected) in [
        // The word is Chinese for PM, so skipping it would put the row twelve hours early.
        (
            &["2023/11/16 下午 06:17:03"][..],
            ":2: `2023/11/16 下午 06:17:03` is not a date with a time: what comes before",
        ),
        (&["2023-11-16 18:17:03 CET"], ":2: `2023-11-16 18:17:03 CET` is not a date with a time: what follows"),
        (&["11/2023 18:17"], ":2: `11/2023 18:17` is not a date with a time: what comes before"),
        (&["2023/11/16"], "it has no time of day"),
        (&["2023/11/16 25:00"], "its time of day is not valid"),
        (&["2023/11/16 18:17:75"], "its time of day is not valid"),
        (&["13/01/2024 10:00", "01/13/2024 10:00"], ":3: `01/13/2024 10:00` is not a date with a time: its day, month"),
        (&["01/01/2024 10:00", "12/01/2024 10:00"], ":3: in `12/01/2024 10:00`, either number could be the month"),
        (&["Thu. 01/02/2024 10:00", "Fri. 02/02/2024 10:00"], "either number could be the month"),
        (&["13/01/23 10:00", "13/03/24 10:00", "14/03/25 10:00"], "either number could be the year"),
    ] {
        let message = read(dated_trace(dates)).unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains("fix: "), "{message}");
    }
}

#[test]
fn a_column_of_times_that_mixes_dates_and_numbers_is_refused() {
    let header = "Timestamp,Request tokens,Response tokens\n";
    let date_row = "2023-11-16 18:17:03,4,2\n";
    let number_row = "1700158624,4,2\n";
    for rows in [[date_row, number_row], [number_row, date_row]] {
        let message = read(header.to_owned() + &rows.concat()).unwrap_err().to_string();
        assert!(message.contains(":3: this column of times mixes dates and numbers"), "{message}");
    }
}
