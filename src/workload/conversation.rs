//! The order of a conversation's turns, and the places at which it can be cut into a prompt and an answer.

use serde_json::Value;

use crate::request::Message;

fn tool_calls(message: &Message) -> &[Value] {
    message.more.get("tool_calls").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// What a model generated to say this message: its text, and the names and arguments of its tool calls.
pub(super) fn generated_text(message: &Message) -> String {
    let mut text = message.text().into_owned();
    for part in tool_calls(message).iter().flat_map(|call| ["name", "arguments"].map(|key| &call["function"][key])) {
        match part {
            Value::String(own) => text += own,
            Value::Null => {}
            object => text += &object.to_string(),
        }
    }
    text
}

/// Gives the messages the roles that chat templates know, and returns the index of the first turn after the instructions.
pub(super) fn normalize(messages: &mut Vec<Message>) -> usize {
    let is_instruction = |&(index, message): &(usize, &Message)| match &*message.role {
        "system" => index == 0,
        role => role == "developer",
    };
    let first = messages.iter().enumerate().take_while(is_instruction).count();
    for message in &mut messages[..first] {
        message.role = "system".into();
    }
    // ShareGPT splits long conversations anywhere, so many parts open with an answer to nothing.
    if messages.get(first).is_some_and(|message| message.role == "assistant") {
        messages.remove(first);
    }
    first
}

/// Whether the user and the assistant take turns, with the results of tools after the calls that asked for them.
pub(super) fn is_in_turn(turns: &[Message]) -> bool {
    let follows = |pair: &[Message]| match (&*pair[0].role, &*pair[1].role) {
        ("user" | "tool", "assistant") | ("assistant", "user") | ("tool", "tool") => true,
        ("assistant", "tool") => !tool_calls(&pair[0]).is_empty(),
        _ => false,
    };
    turns.first().is_none_or(|first| first.role == "user") && turns.windows(2).all(follows)
}

/// The numbers of messages that can make a prompt, from the most to the fewest. Each is followed by an answer, if any is.
pub(super) fn prompt_ends(messages: &[Message]) -> Vec<usize> {
    let answers: Vec<usize> = (0..messages.len()).rev().filter(|&index| messages[index].role == "assistant").collect();
    if answers.is_empty() { vec![messages.len()] } else { answers }
}
