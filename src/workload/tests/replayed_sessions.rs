//! Tests of the sessions in AIPerf's files, in Bailian's traces and in frozen populations.

use serde_json::{Value, json};

use super::{session_helpers::*, temp_files::*, *};
use crate::workload::FrozenLine;

/// Returns a row of the session `name` with these `fields`.
fn row(name: &str, mut fields: Value) -> Value {
    fields["output_length"] = 2.into();
    fields["session_id"] = name.into();
    fields
}

fn user(text: &str) -> Value {
    json!([{"role": "user", "content": text}])
}

fn bailian_row(id: i32, parent: i32, seconds: f64, hash_ids: &[u32]) -> Value {
    json!({
        "chat_id": id, "parent_chat_id": parent, "timestamp": seconds, "input_length": hash_ids.len() * 16 - 3,
        "output_length": 2, "turn": 1, "hash_ids": hash_ids,
    })
}

#[test]
fn interleaved_rows_become_the_turns_of_their_sessions() {
    let file = json_lines([
        row("a", json!({"text_input": "a1"})),
        row("b", json!({"messages": user("b1")})),
        row("c", json!({"text_input": "c1"})),
        row("b", json!({"messages": user("b2"), "delay": 0.25})),
        row("a", json!({"text_input": "a2", "delay": 1500})),
    ]);
    let whole = replay(&file, &[]).unwrap();
    let [a, b, c] = &whole.entries[..] else { panic!("three sessions") };
    assert_eq!(inputs(a), json!([{"new": ["a1"]}, {"new": ["a2"]}]));
    assert_eq!(inputs(b), json!([{"whole": ["b1"]}, {"whole": ["b2"]}]));
    assert_eq!(inputs(c), json!([{"new": ["c1"]}]));
    assert_eq!(think_times_ms(a), [0, 1500]);
    assert_eq!(turns(b)[1].think_time.as_micros(), 250);
    assert_eq!(waits(a), [&[][..], &[0]]);
    assert_survives_freezing(&whole);

    assert_eq!(replay(&file, &["load.sessions=1"]).unwrap().entries, whole.entries[..1]);
}

#[test]
fn a_frozen_turn_has_the_fields_that_aiperf_reads() {
    let file = json_lines([
        row("s", json!({"text_input": "a", "timestamp": 5})),
        row("s", json!({"text_input": "b", "delay": 20})),
    ]);
    let expected = [
        r#"{"session_id":"s","output_length":2,"messages":[{"role":"user","content":"a"}],"turn":1,"assistant_responses":"live","timestamp":5}"#,
        r#"{"session_id":"s","output_length":2,"messages":[{"role":"user","content":"b"}],"turn":2,"assistant_responses":"live","delay":20}"#,
    ];
    assert_eq!(Vec::from_iter(frozen_text(&replay(file, &[]).unwrap()).lines()), expected);
    assert!(!FrozenLine::is_exact(b"{\"session_id\":\"s\",\"output_length\":2,\"text_input\":\"a\",\"delay\":20}\n"));
}

#[test]
fn frozen_sessions_and_requests_that_share_a_name_stay_apart() {
    let session = json_lines(["a", "b"].map(|text| row("s", json!({"text_input": text}))));
    let session = frozen_text(&replay(session, &[]).unwrap());
    let request = "{\"session_id\":\"s\",\"output_length\":2,\"text_input\":\"c\"}\n";
    let population = replay([request, &session, &session, request].concat(), &[]).unwrap();
    let turn_counts =
        population.entries.iter().map(|entry| entry.details.session.as_ref().map(|session| session.turns.len()));
    assert_eq!(Vec::from_iter(turn_counts), [None, Some(2), Some(2), None]);

    assert_rejected(replay(session.lines().nth(1).unwrap(), &[]), ":1: this row is turn 2 of `s`");
    assert_rejected(dataset(&session, &["load.requests=1"]), "use `kind: replay`");
}

#[test]
fn delta_rows_keep_their_tools_and_tool_results() {
    let tools = json!([{"type": "function", "function": {"name": "f"}}]);
    let result = json!([{"role": "tool", "tool_call_id": "1", "content": "42"}]);
    let file = json_lines([
        row("s", json!({"messages": user("q"), "message_mode": "delta", "tools": tools})),
        row("s", json!({"messages": result, "assistant_responses": "live"})),
    ]);
    let population = replay(file, &[]).unwrap();
    let last_line: Value = serde_json::from_str(frozen_text(&population).lines().last().unwrap()).unwrap();
    assert_eq!(last_line["messages"][0]["tool_call_id"], "1");
    assert_eq!(last_line["extra"]["tools"], tools);
    assert_eq!(inputs(&population.entries[0]), json!([{"new": ["q"]}, {"new": ["42"]}]));
    assert_survives_freezing(&population);
}

#[test]
fn lengths_join_the_history_and_timestamps_give_the_pauses() {
    let lengths = [(7, 1000), (3, 4000), (5, 4500)];
    let file = json_lines(lengths.map(|(tokens, time)| row("s", json!({"input_length": tokens, "timestamp": time}))));
    let population = replay(file, &["load.trace={}"]).unwrap();
    let entry = &population.entries[0];
    let new_lengths = (0..3).map(|turn| inputs(entry)[turn]["new"][0].as_str().unwrap().len());
    assert_eq!(Vec::from_iter(new_lengths), [7, 3, 5]);
    assert_eq!(think_times_ms(entry), [0, 3000, 500]);
    assert_eq!(entry.timestamp_ms(), Some(1000.0));
    assert_survives_freezing(&population);

    let dates = ["2025-01-01T00:00:00Z", "2025-01-01T00:00:02Z"];
    let dated = json_lines(dates.map(|date| row("s", json!({"text": "a", "timestamp": date}))));
    assert_eq!(think_times_ms(&replay(dated, &[]).unwrap().entries[0]), [0, 2000]);
}

#[test]
fn a_list_of_turns_is_a_session() {
    let turns = json!([{"role": "system", "text": "s"}, {"text": "a"}, {"text": "b", "delay": 30, "output_length": 5}]);
    let population = replay(json_lines([row("s", json!({"turns": turns}))]), &[]).unwrap();
    let entry = &population.entries[0];
    assert_eq!(inputs(entry), json!([{"new": ["s", "a"]}, {"new": ["b"]}]));
    assert_eq!(think_times_ms(entry), [0, 30]);
    assert!(ignored_fields(&population).is_empty());
    assert_survives_freezing(&population);
}

#[test]
fn bailians_chains_are_sessions_of_whole_prompts() {
    let file = json_lines([
        bailian_row(1, -1, 0.1, &[1, 2, 3]),
        bailian_row(2, -1, 0.5, &[1, 9]),
        bailian_row(3, 1, 2.4, &[1, 2, 4, 5]),
        bailian_row(4, 1, 3.1, &[1, 2, 6]),
    ]);
    let population = replay(file, &["load.trace={}"]).unwrap();
    let [chain, other] = &population.entries[..] else { panic!("two sessions") };
    assert_eq!(chain.session_id, "chat-1");
    assert_eq!(other.timestamp_ms(), Some(500.0));
    assert_eq!(waits(chain), [&[][..], &[0], &[0]]);
    assert_eq!(think_times_ms(chain), [0, 2300, 3000]);

    let texts = Vec::from_iter(turns(chain).iter().map(|turn| assembled(turn, None)));
    assert_eq!(Vec::from_iter(texts.iter().map(String::len)), [45, 61, 45]);
    assert!((32..35).contains(&common_bytes(&texts[0], &texts[1])));
    assert!((16..19).contains(&common_bytes(&texts[0], &assembled(&turns(other)[0], None))));
    assert_survives_freezing(&population);
}

#[test]
fn a_bad_turn_is_rejected_with_its_line() {
    let first = row("s", json!({"text_input": "a", "timestamp": 5000}));
    let root = bailian_row(1, -1, 0.0, &[1]);
    let mut too_long = bailian_row(2, 1, 1.0, &[1]);
    too_long["input_length"] = 100.into();
    for (rows, expected) in [
        ([&first, &row("s", json!({"text_input": "b", "delay": -1}))], ":2: `delay` is -1"),
        ([&first, &row("s", json!({"text_input": "b", "delay": 1e300}))], ":2: `delay` is"),
        ([&first, &row("s", json!({"text_input": "b", "timestamp": 0}))], ":2: this turn's timestamp is -5000 ms"),
        ([&first, &row("s", json!({"text_input": "b", "waits_for": [2]}))], ":2: this row is turn 2, and waits for"),
        ([&first, &row("s", json!({"text_input": "b", "message_mode": "x"}))], ":2: `message_mode` is `x`"),
        ([&first, &row("s", json!({"text_input": ""}))], ":2: this row's prompt is empty"),
        ([&root, &bailian_row(2, 7, 1.0, &[1])], ":2: `parent_chat_id` is 7"),
        ([&bailian_row(1, 2, 0.0, &[1]), &bailian_row(2, 1, 1.0, &[1])], "so that no chain is a cycle"),
        ([&root, &too_long], ":2: 100 tokens are 6 full blocks of 16, but there are 1"),
    ] {
        assert_rejected(replay(json_lines(rows.map(Value::clone)), &[]), expected);
    }
}
