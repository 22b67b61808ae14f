//! The `dataset` source: rows drawn by seed without replacement, with every drop counted by its reason.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{
    SourceContext,
    choice::{Chosen, RowDecision, RowSelector},
    compose::Frame,
    conversation,
    population::SourceOutput,
    read::{self, Body, Options, Row, Visitor},
    row_checks, rows,
};
use crate::{
    assets::DataFile,
    digest,
    error::{Error, Result},
    random::RandomStream,
    request::{Message, Prompt},
    spec::{Dataset, DatasetFormat, Problem, PromptKind},
    text::{TemplateDate, TemplateVariables, template_variables},
};

/// Rows that are tokenized together.
const BATCH: usize = 256;
const NO_ANSWER: &str = "no_answer";
/// The fields of a request that only a chat template can put into a prompt.
const CHAT_FIELDS: [&str; 6] =
    ["tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "chat_template_kwargs"];

struct Drawing<'a> {
    context: SourceContext<'a>,
    settings: &'a Dataset,
    file: &'a DataFile,
    name: &'a str,
    options: Options,
}

pub(super) fn harvest(context: SourceContext, settings: &Dataset) -> Result<SourceOutput> {
    let selection = settings.select().map_err(Problem::into_error)?;
    let own_pin = settings.expected_sha256.as_ref().map(|pin| &*pin.0);
    // A pin that contradicts the catalog's is found before any download.
    selection.sha256.as_ref().map(|listed| digest::verify(&selection.name, own_pin, listed)).transpose()?;
    let file = selection.origin.fetch(selection.sha256.as_deref().or(own_pin), context.progress)?;
    let options = Options {
        format: selection.format,
        filter: selection.filter,
        timestamp_unit: settings.timestamp_unit,
        plays_times: context.spec.load.trace.is_some(),
    };
    let name = &selection.name;
    let drawing = Drawing { context, settings, file: &file, name, options };
    let choice = match context.layout.wanted() {
        Some(wanted) => drawing.draw(wanted)?,
        None => {
            let longest = settings.max_input_tokens.map_or(u32::MAX, |most| most.0);
            let read = |visit: &mut Visitor| read::rows(&file, &drawing.options, visit);
            RowSelector::in_order(context, longest, read, |rows, choice| drawing.judge_all(rows, choice))?
        }
    };
    if choice.chosen.is_empty() && choice.dropped(context, &[]).contains_key(NO_ANSWER) {
        return Err(Error::input(format!("the rows of {name} have no answers to take output lengths from"))
            .fix("set `source.output_tokens`"));
    }
    rows::harvest(context, name, file.sha256()?, choice)
}

impl Drawing<'_> {
    fn draw(&self, wanted: usize) -> Result<RowSelector> {
        let mut choice = RowSelector::default();
        let mut after = None;
        let mut window = wanted.saturating_mul(2).saturating_add(BATCH);
        while choice.chosen.len() < wanted {
            let candidates = self.candidates(after, window)?;
            let is_last = candidates.len() < window;
            after = candidates.keys().next_back().copied();
            let mut candidates = candidates.into_values().peekable();
            while candidates.peek().is_some() && choice.chosen.len() < wanted {
                let batch = candidates.by_ref().take(BATCH.min(wanted - choice.chosen.len())).collect();
                self.judge_all(batch, &mut choice)?;
            }
            if is_last {
                break;
            }
            window = window.saturating_mul(2);
        }
        Ok(choice)
    }

    fn judge_all(&self, rows: Vec<Row>, choice: &mut RowSelector) -> Result<()> {
        let judged: Vec<_> = rows.into_par_iter().map(|row| (row.line, row.timestamp, self.judge(row))).collect();
        for (line, timestamp, verdict) in judged {
            choice.add(timestamp, verdict.map_err(|error| error.at(format!("{}:{line}", self.name)))?);
        }
        Ok(())
    }

    /// The next `window` rows of the draw. Each row has a random key, and the draw is in order of
    /// key, so one pass over a file of any size holds only the rows that may be used.
    fn candidates(&self, after: Option<(u64, u64)>, window: usize) -> Result<BTreeMap<(u64, u64), Row>> {
        let mut kept = BTreeMap::new();
        read::rows(self.file, &self.options, &mut |row| {
            let is_timed = row.timestamp.is_some()
                && (row.format == DatasetFormat::Frozen || self.context.spec.load.trace.is_some());
            let is_trace = is_timed || matches!(row.body, Body::Length { .. });
            let key = (
                if is_trace { 0 } else { RandomStream::new(self.context.spec.seed, "draw", &[row.number]).next_u64() },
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

    fn judge(&self, mut row: Row) -> Result<RowDecision> {
        let SourceContext { spec, tokenizer, .. } = self.context;
        let asked = self.settings.output_tokens.map(|tokens| tokens.0).or(row.output_length);
        let has_media = matches!(&row.body, Body::Conversation(messages) | Body::Prompt(Prompt::Chat(messages)) if messages.iter().any(Message::has_media));
        if has_media && spec.chat_kind() != PromptKind::ServerChat {
            row.ignored = row.ignored.iter().cloned().chain(["media in messages".into()]).collect();
        }
        if row_checks::is_placeholder(&row.body) {
            return Ok(Err("placeholder"));
        }
        let prompt = match std::mem::replace(&mut row.body, Body::Conversation(Vec::new())) {
            _ if row.output_length == Some(0) => return Ok(Err("failed_request")),
            Body::Conversation(messages) => return self.judge_conversation(row, messages, asked),
            // A log of whole exchanges has its answers, and their lengths too.
            Body::Prompt(Prompt::Chat(messages)) if messages.last().is_some_and(|last| last.role == "assistant") => {
                return self.judge_conversation(row, messages, asked);
            }
            Body::Prompt(prompt) if prompt.is_empty() => return Ok(Err("empty")),
            Body::Prompt(Prompt::Text(text)) => Frame::new(tokenizer, spec.text_kind())?.prompt(text)?,
            Body::Prompt(Prompt::Chat(messages)) => self.put(&messages, &row)?,
            Body::Length { tokens: 0, .. } => return Ok(Err("empty")),
            Body::Length { tokens, blocks } => {
                return Ok(self.accept(row, Body::Length { tokens, blocks }, tokens, asked));
            }
        };
        let tokens = tokenizer.measure(&prompt)? as u32;
        Ok(self.accept(row, Body::Prompt(prompt), tokens, asked))
    }

    fn accept(&self, mut row: Row, body: Body, tokens: u32, output_length: Option<u32>) -> RowDecision {
        if !self.fits(tokens) {
            return Err("too_long");
        }
        // An output length that the spec gives is meant to hold.
        row.is_logged_request &= self.settings.output_tokens.is_none();
        if let (Body::Prompt(Prompt::Text(_)), Some(extra)) = (&body, &mut row.extra) {
            // The completions route has no such fields. A rendered chat has them in its text, and a flat prompt loses them.
            let removed = CHAT_FIELDS.into_iter().filter(|name| extra.shift_remove(*name).is_some());
            let is_rendered = self.context.spec.chat_kind() == PromptKind::RenderedChat;
            let lost = removed.filter(|name| !is_rendered || !["tools", "chat_template_kwargs"].contains(name));
            row.ignored = row.ignored.iter().cloned().chain(lost.map(String::from)).collect();
            row.extra = row.extra.filter(|extra| !extra.is_empty());
        }
        Ok(Chosen {
            row: Row { body, ..row },
            output_length: output_length.ok_or(NO_ANSWER)?,
            input_length: Some(tokens),
        })
    }

    /// Holds out the last answer whose prompt fits, which loses whole trailing exchanges and never part of a message.
    fn judge_conversation(&self, row: Row, mut messages: Vec<Message>, asked: Option<u32>) -> Result<RowDecision> {
        let first = conversation::normalize(&mut messages);
        if !conversation::is_in_turn(&messages[first..]) {
            return Ok(Err("roles_out_of_turn"));
        }
        if messages.get(first).is_none_or(|opening| opening.text().trim().is_empty()) {
            return Ok(Err("empty"));
        }
        let lengths = messages
            .iter()
            .map(|message| self.context.tokenizer.count(&message.text()).map(|tokens| tokens as u32))
            .collect::<Result<Vec<_>>>()?;
        // A request as it was sent is a prompt as a whole, and needs no answer if its length is given.
        let has_format = row.extra.as_ref().is_some_and(|extra| extra.contains_key("response_format"));
        let last_role = messages.last().map_or("", |last| &last.role);
        let is_request = asked.is_some() && (last_role == "tool" || (row.is_logged_request && last_role == "user"));
        for end in is_request.then_some(messages.len()).into_iter().chain(conversation::prompt_ends(&messages)) {
            let contents: u32 = lengths[..end].iter().sum();
            // Joining can save a token at each seam, but no more.
            if !self.fits(contents.saturating_sub(2 * end as u32)) {
                continue;
            }
            let prompt = self.put(&messages[..end], &row)?;
            let tokens =
                if let Prompt::Text(text) = &prompt { self.context.tokenizer.count(text)? as u32 } else { contents };
            if self.fits(tokens) {
                // An output that takes the length of a held-out answer must be held to it.
                let row = Row { is_logged_request: row.is_logged_request && (asked.is_some() || has_format), ..row };
                let count = |answer| self.context.tokenizer.count(&conversation::generated_text(answer));
                let answer = messages.get(end).map(count).transpose()?.map(|tokens| tokens as u32);
                return Ok(match asked {
                    None if answer.is_some_and(|tokens| tokens < 2) => Err("answer_too_short"),
                    _ => self.accept(row, Body::Prompt(prompt), tokens, asked.or(answer)),
                });
            }
        }
        Ok(Err("too_long"))
    }

    fn put(&self, messages: &[Message], row: &Row) -> Result<Prompt> {
        Ok(match self.context.spec.chat_kind() {
            PromptKind::ServerChat => Prompt::Chat(messages.to_vec()),
            PromptKind::RenderedChat => {
                let variables = row.extra.as_deref().map_or_else(TemplateVariables::new, template_variables);
                Prompt::Text(self.context.tokenizer.render_with(messages, TemplateDate::Fixed, &variables)?)
            }
            PromptKind::Flat => Prompt::Text(messages.iter().map(Message::text).collect::<Vec<_>>().join("\n\n")),
        })
    }
}
