use super::*;

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Row>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut found = Vec::new();
    rows(&DataFile::local(file.path(), None)?, &Options::default(), &mut |row| {
        found.push(Row { line: 0, ignored: Arc::default(), ..row });
        Ok(())
    })?;
    Ok(found)
}

/// The ways in which any text file gets saved.
fn savings(text: &str) -> Vec<Vec<u8>> {
    let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let marked = format!("\u{feff}{text}");
    let plain = [
        marked.clone(),
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        text.replace('\n', "\n\n"),
        text.trim_end().into(),
        format!("\n# a note\n{text} \n"),
        format!("```\n{text}```\n"),
    ];
    plain
        .map(String::into_bytes)
        .into_iter()
        .chain([wide(&marked, u16::to_le_bytes), wide(&marked, u16::to_be_bytes), wide(text, u16::to_le_bytes)])
        .collect()
}

fn assert_same(clean: &str, others: &[&str]) {
    let expected = read(clean).unwrap();
    for other in savings(clean).into_iter().chain(others.iter().map(|text| text.as_bytes().into())) {
        assert_eq!(
            read(&other).unwrap_or_else(|error| panic!("{error}")),
            expected,
            "{}",
            String::from_utf8_lossy(&other)
        );
    }
}

fn lengths_and_times(text: &str) -> Vec<(u32, u32, f64)> {
    let of = |row: Row| {
        (
            if let Body::Length { tokens, .. } = row.body { tokens } else { 0 },
            row.output_length.unwrap(),
            row.timestamp.unwrap(),
        )
    };
    read(text).unwrap().into_iter().map(of).collect()
}

#[test]
fn json_reads_the_same_however_it_was_saved() {
    assert_same(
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
    assert_same(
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
    assert_eq!(
        lengths_and_times("TIMESTAMP,ContextTokens,GeneratedTokens\n01/02/2024 10:00,1,1\n01/02/2024 10:01,1,1")[1].2,
        60_000.0
    );
}

#[test]
fn other_tools_files_are_found_by_their_content() {
    let text = |text: &str| Body::Prompt(Prompt::Text(text.into()));
    let turns =
        |turns: &[(&str, &str)]| turns.iter().map(|(role, content)| Message::new(role, *content)).collect::<Vec<_>>();
    let exchange = || Body::Conversation(turns(&[("user", "q"), ("assistant", "4")]));
    for (line, body, output_length) in [
        (r#"{"prompt": "a", "output_tokens": 3}"#, text("a"), Some(3)),
        (r#"{"text": "a", "output_length": 3}"#, text("a"), Some(3)),
        (r#"{"question": "q", "answer": 4}"#, exchange(), None),
        (
            r#"[{"id": "x", "conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "4"}]}]"#,
            exchange(),
            None,
        ),
        (r#"{"category": "qa", "turns": ["", "q", "r"]}"#, Body::Conversation(turns(&[("user", "q")])), None),
        (
            r#"{"custom_id": "r1", "body": {"model": "m", "messages": [{"role": "user", "content": "q"}], "max_completion_tokens": 3}}"#,
            Body::Prompt(Prompt::Chat(turns(&[("user", "q")]))),
            Some(3),
        ),
    ] {
        let row = read(line).unwrap().remove(0);
        assert_eq!((row.body, row.output_length, row.extra), (body, output_length, None));
    }
}

#[test]
fn what_is_broken_or_ambiguous_is_refused_with_its_line() {
    let (json, csv) =
        ("{\"text\": \"a\"}\r\n\r\n", "Title\nTIMESTAMP,ContextTokens,GeneratedTokens\n01/02/2024 10:00,1,1\n\n");
    for (start, rest, words) in [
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
        ("", b"PAR1 cut", "cannot be read as Parquet"),
    ] {
        let message = read([start.as_bytes(), rest].concat()).unwrap_err().to_string();
        assert!(message.contains(words) && message.contains("fix: "), "{message}");
    }
}

#[test]
fn a_table_of_prompts_reads_the_same_however_it_was_saved() {
    let clean = "prompt,output_tokens\n\"Hello, \"\"you\"\"\",8\n# not a note,1024\n";
    let rows = read(clean).unwrap();
    assert_eq!(rows[0].body, Body::Prompt(Prompt::Text("Hello, \"you\"".into())));
    assert_eq!((rows.len(), rows[1].output_length), (2, Some(1024)));
    assert_same(clean, &["Output Tokens;Prompt;\n8,0;\"Hello, \"\"you\"\"\";\n;;\n1.024;# not a note;\n"]);
    assert_eq!(read("prompt\r\n\"a\r\nb\"\r\n").unwrap()[0].body, Body::Prompt(Prompt::Text("a\nb".into())));
    for (text, words) in
        [("prompt\na\n\"b\nc\n", ":3: a quote"), ("prompt\n\"a\nb\"\n\nc, d\n", ":5: this row has 2 cells")]
    {
        assert!(read(text).unwrap_err().to_string().contains(words), "{words}");
    }
}

#[test]
fn a_bare_list_of_messages_is_a_conversation_and_roles_may_have_any_case() {
    let turns = r#"[{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]"#;
    let named = format!("{{\"messages\": {turns}}}\n");
    assert_same(
        &named.repeat(2),
        &[&format!("{turns}\n{turns}\n"), &format!("[\n{turns},\n{turns}]"), &named.replace("user", "User").repeat(2)],
    );
}

#[test]
fn times_are_read_in_their_own_unit() {
    let gap = |first: &str, second: &str, more: &str| {
        let row = |time| format!("{{\"timestamp\": {time}, \"input_length\": 1, \"output_length\": 1{more}}}\n");
        let rows = lengths_and_times(&(row(first) + &row(second)));
        (rows[1].2 - rows[0].2).round()
    };
    assert_eq!(gap("1700000000", "1700000001.5", ""), 1500.0);
    assert_eq!(gap("1700000000000", "1700000001500", ""), 1500.0);
    assert_eq!(gap("1700000000000000000", "1700000001500000000", ""), 1500.0);
    assert_eq!(gap("\"2024-01-01T00:00:00Z\"", "\"2024-01-01T01:00:01.5+01:00\"", ""), 1500.0);
    assert_eq!(gap("0.25", "1.75", ", \"parent_chat_id\": -1"), 1500.0);
    // A frozen window from the twentieth day of a trace looks like Unix seconds.
    let frozen = r#"{"session_id":"a","output_length":1,"text_input":"a","timestamp":1700000000}"#;
    assert_eq!(lengths_and_times(frozen)[0].2, 1.7e9);

    for [before, after] in [["23-11-16", "23-11-17"], ["16/11/23", "17/11/23"], ["16-Nov-23", "17-Nov-23"]] {
        let trace = format!("TIMESTAMP,ContextTokens,GeneratedTokens\n{before} 23:59,1,1\n{after} 00:01,1,1\n");
        assert_eq!(lengths_and_times(&trace)[1].2, 120_000.0, "{before}");
    }
}
