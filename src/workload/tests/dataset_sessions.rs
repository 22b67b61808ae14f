//! Tests of a dataset's `turns: all`.

use serde_json::{Value, json};

use super::{session_helpers::*, temp_files::*, *};

const ALL_TURNS: [&str; 2] = ["source.turns=all", "load.sessions=1"];

fn conversation(texts: &[&str]) -> String {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages: Value = roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})).collect();
    json_lines([json!({"system": "sys", "messages": messages})])
}

fn session(file: &str, overrides: &[&str]) -> Entry {
    let mut population = dataset(file, &[&ALL_TURNS, overrides].concat()).unwrap();
    assert_survives_freezing(&population);
    population.entries.remove(0)
}

fn output_lengths(entry: &Entry) -> Vec<u32> {
    turns(entry).iter().map(|turn| turn.output_length).collect()
}

#[test]
fn each_answer_sets_the_output_length_of_its_turn() {
    let file = conversation(&["q1", "aaaa", "q2", "bbbbbbb", "q3"]);
    let entry = session(&file, &["source.think_time=2s"]);
    assert_eq!(inputs(&entry), json!([{"new": ["sys", "q1"]}, {"new": ["q2"]}]));
    assert_eq!(output_lengths(&entry), [4, 7]);
    assert_eq!(think_times_ms(&entry), [0, 2000]);

    assert_eq!(output_lengths(&session(&file, &["source.output_tokens=9"])), [9, 9, 9]);
}

#[test]
fn a_session_ends_before_its_history_outgrows_the_limit() {
    let file = conversation(&["q1", "aaaa", "q2", "bbbbbbb"]);
    assert_eq!(turns(&session(&file, &["source.max_input_tokens=11"])).len(), 2);
    assert_eq!(turns(&session(&file, &["source.max_input_tokens=10"])).len(), 1);
    assert_rejected(dataset(&file, &[&ALL_TURNS[..], &["source.max_input_tokens=4"]].concat()), "1 too_long");
}

#[test]
fn a_conversation_with_tool_results_keeps_its_recorded_history() {
    let call = json!([{"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}]);
    let messages = json!([
        {"role": "user", "content": "q"},
        {"role": "assistant", "content": null, "tool_calls": call},
        {"role": "tool", "tool_call_id": "1", "content": "42"},
        {"role": "assistant", "content": "it is"},
    ]);
    let entry = session(&json_lines([json!({"messages": messages, "tools": [1]})]), &[]);
    assert_eq!(inputs(&entry), json!([{"whole": ["q"]}, {"whole": ["q", "", "42"]}]));
    assert_eq!(output_lengths(&entry), [6, 5]);
    assert_eq!(turns(&entry)[1].extra.as_ref().unwrap()["tools"], json!([1]));
}

#[test]
fn a_list_of_questions_is_played_in_full() {
    let file = json_lines([json!({"turns": ["a", "", "b"]})]);
    assert_eq!(inputs(&session(&file, &["source.output_tokens=3"])), json!([{"new": ["a"]}, {"new": ["b"]}]));
    assert_rejected(dataset(&file, &ALL_TURNS), "set `source.output_tokens`");
}

#[test]
fn settings_that_could_not_take_effect_are_rejected() {
    assert_rejected(dataset(conversation(&["q", "aa"]), &["source.think_time=1s"]), "add `turns: all`");
    assert_rejected(dataset(r#"{"input_length": 4, "output_length": 1}"#, &ALL_TURNS), "needs a conversation");
    let as_text = [&ALL_TURNS[..], &["prompt=flat"]].concat();
    assert_rejected(dataset(conversation(&["q", "aa"]), &as_text), "needs the chat route");
}
