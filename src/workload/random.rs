//! The `random` source.

use super::{Entry, Place, words::Words};
use crate::{
    error::{Error, Result},
    random::Stream,
    record::Phase,
    request::{Message, Prompt},
    spec::{Length, PromptKind},
    text::{Date, Tokenizer},
};

pub(super) struct Generator<'a> {
    input: Length,
    output: Length,
    seed: u64,
    kind: PromptKind,
    tokenizer: &'a Tokenizer,
    words: Words,
    /// The tokens of a prompt that are the chat template's.
    overhead: usize,
}

impl<'a> Generator<'a> {
    pub fn new(input: Length, output: Length, seed: u64, kind: PromptKind, tokenizer: &'a Tokenizer) -> Result<Self> {
        let mut generator = Self { input, output, seed, kind, tokenizer, words: Words::new(tokenizer)?, overhead: 0 };
        let sample = generator.words.sample();
        generator.overhead = generator.measure(sample)?.saturating_sub(tokenizer.count(sample)?);
        let (shortest, overhead) = (input.range().0, generator.overhead);
        if shortest as usize <= overhead {
            return Err(Error::input(format!(
                "`source.input_tokens` can be {shortest}, but the chat template alone takes {overhead} tokens"
            ))
            .fix(format!(
                "ask for at least {} tokens, or use `prompt: server_chat`, which counts only the contents",
                overhead + 1
            )));
        }
        Ok(generator)
    }

    pub fn entry(&self, place: Place) -> Result<Entry> {
        let (phase, letter) = if place.phase == Phase::Warmup { (0, 'w') } else { (1, 'm') };
        // Lengths leave out the slice, so that every case sees the same sequence of them.
        let length = |length, purpose| draw(length, &mut Stream::new(self.seed, purpose, &[phase, place.index as u64]));
        let input_length = length(self.input, "input_tokens");
        let mut stream = Stream::new(self.seed, "text", &[place.slice as u64, phase, place.index as u64]);
        let content =
            self.words.text(&mut stream, input_length as usize, self.overhead, |content| self.measure(content))?;
        Ok(Entry {
            session_id: format!("s{}-{letter}{}", place.slice, place.index),
            output_length: length(self.output, "output_tokens"),
            prompt: self.prompt(&content)?,
            input_length,
        })
    }

    fn prompt(&self, content: &str) -> Result<Prompt> {
        Ok(match self.kind {
            PromptKind::Flat => Prompt::Text(content.into()),
            PromptKind::RenderedChat => {
                Prompt::Text(self.tokenizer.render(&[Message::new("user", content)], Date::Fixed)?)
            }
            PromptKind::ServerChat => Prompt::Chat(vec![Message::new("user", content)]),
        })
    }

    fn measure(&self, content: &str) -> Result<usize> {
        match self.prompt(content)? {
            Prompt::Text(text) => self.tokenizer.count(&text),
            Prompt::Chat(_) => self.tokenizer.count(content),
        }
    }
}

fn draw(length: Length, stream: &mut Stream) -> u32 {
    let (min, max) = length.range();
    match length {
        Length::Fixed(_) | Length::Uniform { .. } => stream.between(min, max),
        Length::Normal { mean, stddev, .. } => stream.normal(mean, stddev, min, max),
    }
}
