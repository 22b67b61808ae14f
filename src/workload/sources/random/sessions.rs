//! Makes sessions of the entries of a `random` source that has `turns`.

use std::{sync::Arc, time::Duration};

use super::generator::{EntryGenerator, EntryPosition, mean_length};
use crate::{
    error::Result,
    request::Message,
    spec::{Length, Random, Source, ThinkTime},
    workload::{
        entry::Entry,
        session::{Session, Turn, TurnInput},
        size_limit::ENTRY_OVERHEAD_TOKENS,
    },
};

/// A later turn is drawn as an entry would be whose index is larger by this much for each turn. No slice is that long.
/// The value enters population digests.
const INDICES_PER_TURN: usize = 1 << 32;

/// The keys of a source that make sessions of its entries.
#[derive(Clone, Copy)]
pub(super) struct SessionShape {
    turns: Length,
    think_time: Option<ThinkTime>,
    /// The length of the system message, which comes on top of the first turn's `input_tokens`.
    pub system_tokens: u32,
}

impl SessionShape {
    pub fn of(source: &Source) -> Option<Self> {
        let &Source::Random(Random { turns: Some(turns), think_time, shared_system_content, .. }) = source else {
            return None;
        };
        Some(Self { turns, think_time, system_tokens: shared_system_content.map_or(0, |share| share.shared_tokens(0)) })
    }

    /// Estimates the memory of one session, counted in tokens. Its first turn is held twice.
    pub fn mean_tokens(&self, mean_turn_tokens: f64) -> f64 {
        let turn_tokens = mean_turn_tokens + ENTRY_OVERHEAD_TOKENS as f64;
        (mean_length(self.turns) + 1.0) * turn_tokens + 2.0 * f64::from(self.system_tokens)
    }

    /// Returns the session that starts with the entry `first`. A longer session starts with the shorter one.
    pub fn complete(&self, mut first: Entry, generator: &EntryGenerator, position: EntryPosition) -> Result<Entry> {
        let mut turns = vec![Turn {
            input: TurnInput::Delta(first.prompt.messages().into()),
            input_length: first.metadata.input_length,
            output_length: first.output_length,
            waits_for: Vec::new(),
            think_time: Duration::ZERO,
            extra: None,
            source_line: 0,
        }];
        for index in 1..generator.draw_length(self.turns, "turns", position) {
            turns.push(self.later_turn(generator, position, index)?);
        }
        first.details.session = Some(Arc::new(Session { turns }));
        Ok(first)
    }

    fn later_turn(&self, generator: &EntryGenerator, session: EntryPosition, index: u32) -> Result<Turn> {
        let position = EntryPosition { index: session.index + index as usize * INDICES_PER_TURN, ..session };
        let shape = generator.draw_shape(position);
        let input_length = generator.draw_length(shape.input_tokens, "input_tokens", position);
        let draw_output = |length| generator.draw_length(length, "output_tokens", position);
        let draw_pause = |time: ThinkTime| time.draw(&mut generator.length_stream("think_time", position));
        let text = generator.user_text(position, input_length as usize, None)?;
        Ok(Turn {
            input: TurnInput::Delta(vec![Message::new("user", text)]),
            input_length,
            output_length: shape.output_tokens.map_or(0, draw_output),
            waits_for: vec![index - 1],
            think_time: self.think_time.map_or(Duration::ZERO, draw_pause),
            extra: None,
            source_line: 0,
        })
    }
}
