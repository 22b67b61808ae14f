//! Splits a row that has a list of a user's `turns`, as AIPerf's `multi_turn` files and MT-Bench have them.

use serde_json::Value;

use crate::workload::read::fields::{JsonObject, is_same_name};

/// The fields of a row that describe only the start of its session.
const FIRST_TURN_FIELDS: [&str; 6] = ["turns", "session_id", "timestamp", "delay", "system", "system_prompt"];

/// Leaves only the first turn in `object`, and returns an object for each later one.
///
/// Each has the row's other fields, such as its tools or its output length, unless the turn has its own.
pub(in crate::workload::read) fn split_off_later_turns(object: &mut JsonObject) -> Vec<JsonObject> {
    let Some((_, Value::Array(turns))) = object.iter_mut().find(|(name, _)| is_same_name(name, "turns")) else {
        return Vec::new();
    };
    // Turns with a `content` are the messages of a conversation.
    if turns.first().is_none_or(|first| first.get("content").is_some()) {
        return Vec::new();
    }
    turns.retain(|turn| turn.is_object() || turn.as_str().is_some_and(|text| !text.trim().is_empty()));
    let starts_with_system = turns.first().is_some_and(|first| first["role"] == "system");
    let first_turn_items = if starts_with_system { 2 } else { 1 };
    let later_turns = turns.split_off(first_turn_items.min(turns.len()));
    later_turns.into_iter().map(|turn| with_row_fields(turn, object)).collect()
}

fn with_row_fields(turn: Value, row: &JsonObject) -> JsonObject {
    let mut object = JsonObject::new();
    for (name, value) in row {
        let is_for_first_turn = FIRST_TURN_FIELDS.iter().any(|field| is_same_name(name, field));
        if !is_for_first_turn && turn.get(name).is_none() {
            object.insert(name.clone(), value.clone());
        }
    }
    object.insert("turns".into(), vec![turn].into());
    object
}
