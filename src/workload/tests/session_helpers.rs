//! Helpers that look into the sessions of a population.

use serde_json::{Value, json};

use super::{temp_files::replay, *};
use crate::workload::{FrozenLine, Turn, TurnInput};

pub(super) fn turns(entry: &Entry) -> &[Turn] {
    &entry.details.session.as_ref().expect("a session").turns
}

pub(super) fn waits(entry: &Entry) -> Vec<&[u32]> {
    turns(entry).iter().map(|turn| &turn.waits_for[..]).collect()
}

pub(super) fn think_times_ms(entry: &Entry) -> Vec<u128> {
    turns(entry).iter().map(|turn| turn.think_time.as_millis()).collect()
}

/// Returns the texts of each turn, as `{"new": [..]}` if they join the history and as `{"whole": [..]}` otherwise.
pub(super) fn inputs(entry: &Entry) -> Value {
    let texts = |prompt: &Prompt| Value::from_iter(prompt.to_messages().iter().map(|message| message.text()));
    let describe = |turn: &Turn| match &turn.input {
        TurnInput::Delta(messages) => json!({"new": texts(&Prompt::Chat(messages.clone()))}),
        TurnInput::Whole(prompt) => json!({"whole": texts(prompt)}),
        TurnInput::Blocks(prompt) => json!({"whole": texts(&prompt.assemble(None))}),
    };
    turns(entry).iter().map(describe).collect()
}

/// Returns the text of a turn that is made of blocks.
pub(super) fn assembled(turn: &Turn, salt: Option<u64>) -> String {
    let TurnInput::Blocks(prompt) = &turn.input else { panic!("{turn:?} has no blocks") };
    prompt.assemble(salt).to_messages()[0].text().into()
}

pub(super) fn common_bytes(a: &str, b: &str) -> usize {
    a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()
}

pub(super) fn frozen_text(population: &Population) -> String {
    let mut frozen = Vec::new();
    population.write_json_lines(&mut frozen).unwrap();
    String::from_utf8(frozen).unwrap()
}

/// Asserts that a replay of the frozen population has the same digest and the same prompts, and may be overwritten.
#[track_caller]
pub(super) fn assert_survives_freezing(original: &Population) {
    let frozen = frozen_text(original);
    assert!(frozen.split_inclusive('\n').all(|line| FrozenLine::is_exact(line.as_bytes())), "{frozen}");
    let replayed = replay(&frozen, &[]).unwrap();
    assert_eq!(frozen_text(&replayed), frozen);
    assert_eq!(replayed.sha256, crate::digest::of_bytes(frozen.as_bytes()));
    assert_eq!(replayed.sha256, original.sha256);
    assert!(replayed.provenance.ignored_fields.is_empty());
    let all_inputs = |population: &Population| {
        Vec::from_iter(population.entries.iter().filter(|entry| entry.details.session.is_some()).map(inputs))
    };
    assert_eq!(all_inputs(&replayed), all_inputs(original));
}
