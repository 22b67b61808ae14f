//! The `dataset` source: rows drawn by seed without replacement, with every drop counted by its reason.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{
    Context,
    compose::Frame,
    population::{Harvest, Provenance},
    read::{self, Body, Row},
    rows::{self, Chosen},
};
use crate::{
    assets::DataFile,
    digest,
    error::{Error, Result},
    random::Stream,
    request::{Message, Prompt},
    spec::{Dataset, Format, Problem, PromptKind, Selection},
    text::Date,
};

/// Rows that are tokenized together.
const BATCH: usize = 256;
const NO_ANSWER: &str = "no_answer";

/// A row to send, or the reason why it is passed over.
type Verdict = Result<Chosen, &'static str>;

struct Drawing<'a> {
    context: Context<'a>,
    settings: &'a Dataset,
}

pub(super) fn harvest(context: Context, settings: &Dataset) -> Result<Harvest> {
    let selection = settings.select().map_err(Problem::into_error)?;
    let own_pin = settings.expected_sha256.as_ref().map(|pin| &*pin.0);
    // A pin that contradicts the catalog's is found before any download.
    selection.sha256.as_ref().map(|listed| digest::verify(&selection.name, own_pin, listed)).transpose()?;
    let file = selection.origin.fetch(selection.sha256.as_deref().or(own_pin), context.progress)?;
    let (drawing, wanted) = (Drawing { context, settings }, context.layout.wanted().unwrap_or(usize::MAX));

    let (mut chosen, mut dropped) = (Vec::new(), BTreeMap::<String, u64>::new());
    let (mut after, mut window) = (None, wanted.saturating_mul(2).saturating_add(BATCH));
    while chosen.len() < wanted {
        let candidates = drawing.candidates(&file, &selection, after, window)?;
        let is_last = candidates.len() < window;
        after = candidates.keys().next_back().copied();
        let mut candidates = candidates.into_values().peekable();
        while candidates.peek().is_some() && chosen.len() < wanted {
            let batch: Vec<Row> = candidates.by_ref().take(BATCH.min(wanted - chosen.len())).collect();
            for (line, verdict) in batch.into_par_iter().map(|row| (row.line, drawing.judge(row))).collect::<Vec<_>>() {
                match verdict.map_err(|error| error.at(format!("{}:{line}", selection.name)))? {
                    Ok(one) => chosen.push(one),
                    Err(reason) => *dropped.entry(reason.into()).or_default() += 1,
                }
            }
        }
        if is_last {
            break;
        }
        window = window.saturating_mul(2);
    }
    if chosen.is_empty() && dropped.contains_key(NO_ANSWER) {
        return Err(Error::input(format!(
            "the rows of {} have no answers to take output lengths from",
            selection.name
        ))
        .fix("set `source.output_tokens`"));
    }
    rows::harvest(context, &selection.name, chosen, Provenance { sha256: Some(file.sha256()?), dropped })
}

impl Drawing<'_> {
    /// The next `window` rows of the draw. Each row has a random key, and the draw is in order of
    /// key, so one pass over a file of any size holds only the rows that may be used.
    fn candidates(
        &self,
        file: &DataFile,
        selection: &Selection,
        after: Option<(u64, u64)>,
        window: usize,
    ) -> Result<BTreeMap<(u64, u64), Row>> {
        let mut kept = BTreeMap::new();
        read::rows(file, selection.format, &selection.filter, &mut |row| {
            let is_timed =
                row.timestamp.is_some() && (row.format == Format::Frozen || self.context.spec.load.trace.is_some());
            let is_trace = is_timed || matches!(row.body, Body::Length { .. });
            let key = (
                if is_trace { 0 } else { Stream::new(self.context.spec.seed, "draw", &[row.number]).next_u64() },
                row.number,
            );
            if Some(key) > after {
                kept.insert(key, row);
            }
            if kept.len() > window {
                kept.pop_last();
            }
            Ok(())
        })?;
        Ok(kept)
    }

    fn fits(&self, tokens: u32) -> bool {
        self.settings.max_input_tokens.is_none_or(|most| tokens <= most.0)
    }

    fn judge(&self, mut row: Row) -> Result<Verdict> {
        let Context { spec, tokenizer, .. } = self.context;
        let asked = self.settings.output_tokens.map(|tokens| tokens.0).or(row.output_length);
        let prompt = match std::mem::replace(&mut row.body, Body::Conversation(Vec::new())) {
            _ if row.output_length == Some(0) => return Ok(Err("failed_request")),
            Body::Conversation(messages) => return self.judge_conversation(row, messages, asked),
            // A log of whole exchanges has its answers, and their lengths too.
            Body::Prompt(Prompt::Chat(messages)) if messages.last().is_some_and(|last| last.role == "assistant") => {
                return self.judge_conversation(row, messages, asked);
            }
            Body::Prompt(prompt) if prompt.is_empty() => return Ok(Err("empty")),
            Body::Prompt(Prompt::Text(text)) => Frame::new(tokenizer, spec.text_kind())?.prompt(text)?,
            Body::Prompt(Prompt::Chat(messages)) => self.put(&messages)?,
            Body::Length { tokens: 0, .. } => return Ok(Err("empty")),
            Body::Length { tokens, blocks } => {
                return Ok(self.accept(row, Body::Length { tokens, blocks }, tokens, asked));
            }
        };
        let tokens = tokenizer.measure(&prompt)? as u32;
        Ok(self.accept(row, Body::Prompt(prompt), tokens, asked))
    }

    fn accept(&self, row: Row, body: Body, tokens: u32, output_length: Option<u32>) -> Verdict {
        if !self.fits(tokens) {
            return Err("too_long");
        }
        Ok(Chosen {
            row: Row { body, ..row },
            output_length: output_length.ok_or(NO_ANSWER)?,
            input_length: Some(tokens),
        })
    }

    /// Holds out the last answer whose prompt fits, which loses whole trailing exchanges and never part of a message.
    fn judge_conversation(&self, row: Row, mut messages: Vec<Message>, asked: Option<u32>) -> Result<Verdict> {
        let first = usize::from(messages.first().is_some_and(|message| message.role == "system"));
        // ShareGPT splits long conversations anywhere, so many parts open with an answer to nothing.
        if messages.get(first).is_some_and(|message| message.role == "assistant") {
            messages.remove(first);
        }
        if messages[first..].iter().enumerate().any(|(turn, message)| message.role != ["user", "assistant"][turn % 2]) {
            return Ok(Err("roles_out_of_turn"));
        }
        let last_answer = (first + 1..messages.len()).step_by(2).next_back();
        let mut longest_first = (first + 1..=last_answer.unwrap_or(messages.len())).rev().step_by(2).peekable();
        if longest_first.peek().is_none() || messages[first].text().trim().is_empty() {
            return Ok(Err("empty"));
        }
        let lengths = messages
            .iter()
            .map(|message| self.context.tokenizer.count(&message.text()).map(|tokens| tokens as u32))
            .collect::<Result<Vec<_>>>()?;
        for end in longest_first {
            let contents: u32 = lengths[..end].iter().sum();
            // Joining can save a token at each seam, but no more.
            if !self.fits(contents.saturating_sub(2 * end as u32)) {
                continue;
            }
            let prompt = self.put(&messages[..end])?;
            let tokens =
                if let Prompt::Text(text) = &prompt { self.context.tokenizer.count(text)? as u32 } else { contents };
            if self.fits(tokens) {
                let answer = lengths.get(end).copied();
                return Ok(match asked {
                    None if answer.is_some_and(|tokens| tokens < 2) => Err("answer_too_short"),
                    _ => self.accept(row, Body::Prompt(prompt), tokens, asked.or(answer)),
                });
            }
        }
        Ok(Err("too_long"))
    }

    fn put(&self, messages: &[Message]) -> Result<Prompt> {
        Ok(match self.context.spec.chat_kind() {
            PromptKind::ServerChat => Prompt::Chat(messages.to_vec()),
            PromptKind::RenderedChat => Prompt::Text(self.context.tokenizer.render(messages, Date::Fixed)?),
            PromptKind::Flat => Prompt::Text(messages.iter().map(Message::text).collect::<Vec<_>>().join("\n\n")),
        })
    }
}
