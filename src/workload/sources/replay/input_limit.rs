//! Applies a replay's `max_input_tokens`, by clipping or dropping the rows that are over it.

use std::iter;

use crate::{
    error::Result,
    request::Prompt,
    spec::{Replay, TooLong},
    text::Tokenizer,
    workload::{
        read::{Row, RowBody},
        rows::{DropReason, RowDecision, SelectedRow},
    },
};

pub(super) struct InputLimit<'a> {
    max_tokens: u32,
    too_long: TooLong,
    tokenizer: &'a Tokenizer,
}

impl<'a> InputLimit<'a> {
    /// Returns `None` if the replay has no limit.
    pub fn new(settings: &Replay, tokenizer: &'a Tokenizer) -> Option<Self> {
        let too_long = settings.too_long.unwrap_or(TooLong::Drop);
        Some(Self { max_tokens: settings.max_input_tokens?.0, too_long, tokenizer })
    }

    /// Asks a server's tokenizer for all the texts of these rows together.
    pub fn prefetch(&self, rows: &[Row]) -> Result<()> {
        self.tokenizer.prefetch(rows.iter().flat_map(Row::turns).flat_map(|row| row.body.texts()))
    }

    /// Returns how many tokens are sent of a row that gives this length. It is 0 if the row is dropped.
    pub fn generated_tokens(&self, tokens: u32) -> u32 {
        match self.too_long {
            _ if tokens <= self.max_tokens => tokens,
            TooLong::Clip => self.max_tokens,
            TooLong::Drop => 0,
        }
    }

    /// Returns a decision for each request that is dropped, and then one for what is left of the row or its session.
    pub fn apply(&self, mut selected: SelectedRow) -> Result<Vec<RowDecision>> {
        let turn_count = selected.row.turns().count();
        let kept_count = match selected.row.later_turns {
            Some(_) => self.fit_session(&mut selected.row)?,
            None => self.fit_request(&mut selected)?.into(),
        };
        let drops = iter::repeat_with(|| RowDecision::Drop(DropReason::TooLong)).take(turn_count - kept_count);
        Ok(drops.chain((kept_count > 0).then_some(RowDecision::Select(selected))).collect())
    }

    /// Sets the length that a request is sent with, and returns whether it fits.
    fn fit_request(&self, selected: &mut SelectedRow) -> Result<bool> {
        let tokens = self.count_tokens(&selected.row)?;
        // The body keeps its whole length, from which the size of the file's blocks is inferred.
        selected.row.is_clipped = tokens > self.max_tokens && self.may_clip(&selected.row);
        selected.input_length = Some(tokens.min(self.max_tokens));
        Ok(tokens <= self.max_tokens || selected.row.is_clipped)
    }

    /// Ends a session before its first turn that cannot be made to fit. Returns the number of turns that are left.
    fn fit_session(&self, first: &mut Row) -> Result<usize> {
        let mut later_turns = first.later_turns.take().unwrap_or_default();
        // The tokens of each turn's prompt together with its reply, which is taken to reach its limit.
        let mut histories: Vec<u32> = Vec::new();
        for row in iter::once(&mut *first).chain(&mut later_turns) {
            let history = if row.joins_history() { history_before(row, &histories) } else { 0 };
            let tokens = history.saturating_add(self.count_tokens(row)?);
            if tokens > self.max_tokens && !self.clip_turn(row) {
                break;
            }
            histories.push(tokens.min(self.max_tokens) + row.output_length.unwrap_or(0));
        }
        later_turns.truncate(histories.len().saturating_sub(1));
        first.later_turns = Some(later_turns);
        Ok(histories.len())
    }

    /// Cuts a turn to the limit if it is a whole prompt that is made from blocks, and returns whether it did.
    fn clip_turn(&self, row: &mut Row) -> bool {
        let block_tokens = row.turn.as_ref().and_then(|turn| turn.blocks.as_ref()).map(|blocks| blocks.size);
        if let Some(block_tokens) = block_tokens.filter(|_| self.may_clip(row))
            && let RowBody::Length { tokens, block_ids } = &mut row.body
        {
            *tokens = self.max_tokens;
            block_ids.truncate(self.max_tokens.div_ceil(block_tokens) as usize);
            row.is_clipped = true;
        }
        row.is_clipped
    }

    fn may_clip(&self, row: &Row) -> bool {
        self.too_long == TooLong::Clip && matches!(row.body, RowBody::Length { .. })
    }

    fn count_tokens(&self, row: &Row) -> Result<u32> {
        match &row.body {
            RowBody::Length { tokens, .. } => Ok(*tokens),
            // Each text of a batch has a model's whole context to itself.
            RowBody::Prompt(Prompt::Batch(batch)) => {
                batch.texts().try_fold(0, |longest, text| Ok(longest.max(self.tokenizer.count_tokens(text)? as u32)))
            }
            RowBody::Prompt(prompt) => Ok(self.tokenizer.count_prompt_tokens(prompt)? as u32),
            RowBody::Conversation(_) => unreachable!("a replay refuses a conversation"),
        }
    }
}

/// Returns the tokens that a turn follows, given the `histories` that the earlier turns leave.
fn history_before(row: &Row, histories: &[u32]) -> u32 {
    let history = match row.turn.as_ref().and_then(|turn| turn.waits_for.as_ref()) {
        Some(awaited) => awaited.first().and_then(|&index| histories.get(index as usize)),
        None => histories.last(),
    };
    history.copied().unwrap_or(0)
}
