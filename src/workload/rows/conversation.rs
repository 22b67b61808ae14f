//! Checks the order of a conversation's roles, and finds where it can be cut into a prompt and an answer.

use serde_json::Value;

use crate::request::Message;

fn tool_calls(message: &Message) -> &[Value] {
    message.more.get("tool_calls").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Returns what a model generated for this message: its text, and the names and arguments of its tool calls.
pub(in crate::workload) fn generated_text(message: &Message) -> String {
    let mut text = message.text().into_owned();
    for call in tool_calls(message) {
        for key in ["name", "arguments"] {
            match &call["function"][key] {
                Value::String(string) => text += string,
                Value::Null => {}
                other => text += &other.to_string(),
            }
        }
    }
    text
}

/// Gives the leading instructions the `system` role, which chat templates know, and removes an answer right after them.
///
/// Returns the index of the first turn after the instructions.
pub(in crate::workload) fn normalize(messages: &mut Vec<Message>) -> usize {
    let mut first_turn = 0;
    for message in messages.iter_mut() {
        let is_instruction = message.role == "developer" || (message.role == "system" && first_turn == 0);
        if !is_instruction {
            break;
        }
        message.role = "system".into();
        first_turn += 1;
    }

    // ShareGPT splits long conversations anywhere, so many of its rows start with an answer that has no question.
    if messages.get(first_turn).is_some_and(|message| message.role == "assistant") {
        messages.remove(first_turn);
    }
    first_turn
}

/// Whether the user starts and then alternates with the assistant, and tool results come only after tool calls.
pub(in crate::workload) fn has_alternating_roles(turns: &[Message]) -> bool {
    let user_starts = turns.first().is_none_or(|first| first.role == "user");
    user_starts && turns.windows(2).all(|pair| may_follow(&pair[0], &pair[1]))
}

fn may_follow(previous: &Message, next: &Message) -> bool {
    match (&*previous.role, &*next.role) {
        ("user" | "tool", "assistant") | ("assistant", "user") | ("tool", "tool") => true,
        ("assistant", "tool") => !tool_calls(previous).is_empty(),
        _ => false,
    }
}

/// Returns the indices at which a prompt can end, latest first.
///
/// These are the indices of the answers. A conversation without an answer can only be used whole.
pub(in crate::workload) fn cut_points(messages: &[Message]) -> Vec<usize> {
    let answers: Vec<usize> = (0..messages.len()).rev().filter(|&index| messages[index].role == "assistant").collect();
    if answers.is_empty() { vec![messages.len()] } else { answers }
}
