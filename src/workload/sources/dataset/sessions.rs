//! Turns a dataset's conversation into the turns of a session, for `turns: all`.

use std::{iter, mem};

use super::{DatasetRows, MIN_ANSWER_TOKENS};
use crate::{
    error::{Error, Result},
    random::RandomStream,
    request::{Check, Message, Prompt},
    spec::PromptKind,
    workload::{
        frozen_line::AssistantResponses,
        read::{Row, RowBody},
        rows::{DropReason, RowDecision, SelectedRow, conversation},
    },
};

/// The turns of a conversation, or the reason why it has none.
type Turns = std::result::Result<Vec<Row>, DropReason>;

impl DatasetRows<'_> {
    /// Selects a row as a session. It ends before the first turn that is too long or has no output length.
    pub(super) fn decide_session(&self, mut row: Row) -> Result<RowDecision> {
        if matches!(row.body, RowBody::Length { .. }) {
            let fix = "remove `turns`; `kind: replay` plays the sessions of a trace";
            return Err(Error::input("this row has only lengths, and `turns: all` needs a conversation").fix(fix));
        }
        if row.turns().any(|turn| turn.body.is_placeholder()) {
            return Ok(RowDecision::Drop(DropReason::Placeholder));
        }
        if row.output_length == Some(0) {
            return Ok(RowDecision::Drop(DropReason::FailedRequest));
        }
        let has_media = row.body.messages().iter().any(Message::has_media);
        if has_media && self.context.spec.chat_prompt_kind() != PromptKind::ServerChat {
            row.note_ignored_fields(["media in messages"]);
        }

        let turns = match row.later_turns.take() {
            Some(later_turns) => self.complete_listed_turns(row, later_turns),
            None => self.split_conversation(row)?,
        };
        let mut turns = match turns {
            Ok(turns) => turns,
            Err(reason) => return Ok(RowDecision::Drop(reason)),
        };
        turns.truncate(self.count_fitting_turns(&turns)?);
        if turns.is_empty() {
            return Ok(RowDecision::Drop(DropReason::TooLong));
        }
        for (index, turn) in turns.iter_mut().enumerate() {
            self.apply_settings(turn, index);
        }

        let mut first = turns.remove(0);
        first.later_turns = Some(turns);
        let output_length = first.output_length.unwrap_or(0);
        Ok(RowDecision::Select(SelectedRow { row: first, output_length, input_length: None }))
    }

    /// Prepares the turns of a row that lists only what the user said.
    fn complete_listed_turns(&self, first: Row, later_turns: Vec<Row>) -> Turns {
        let mut turns = Vec::new();
        let mut end_reason = DropReason::Empty;
        for mut turn in iter::once(first).chain(later_turns) {
            if turn.body.messages().is_empty() {
                break;
            }
            turn.output_length = self.explicit_output_length(&turn).filter(|&length| length > 0);
            if turn.output_length.is_none() {
                end_reason = DropReason::NoAnswer;
                break;
            }
            turn.body = RowBody::Prompt(Prompt::Chat(turn.body.messages().to_vec()));
            turns.push(turn);
        }
        if turns.is_empty() { Err(end_reason) } else { Ok(turns) }
    }

    /// Makes a turn of what comes before each answer, and of what follows the last one if the output length is given.
    fn split_conversation(&self, mut row: Row) -> Result<Turns> {
        let mut messages = match mem::replace(&mut row.body, RowBody::Conversation(Vec::new())) {
            RowBody::Prompt(prompt) => prompt.to_messages().into(),
            body => body.messages().to_vec(),
        };
        let first_turn = conversation::normalize(&mut messages);
        if !conversation::has_alternating_roles(&messages[first_turn..]) {
            return Ok(Err(DropReason::RolesOutOfTurn));
        }
        if messages.get(first_turn).is_none_or(|message| message.text().trim().is_empty()) {
            return Ok(Err(DropReason::Empty));
        }
        // A recorded result answers a recorded call, which a live reply would not have made.
        let keeps_recorded_history = messages.iter().any(|message| message.role == "tool");

        let mut cuts: Vec<usize> = (0..messages.len()).filter(|&index| messages[index].role == "assistant").collect();
        if messages.last().is_some_and(|last| last.role != "assistant") {
            cuts.push(messages.len());
        }
        let mut turns = Vec::new();
        let mut new_from = 0;
        for cut in cuts {
            let Some(output_length) = self.turn_output_length(&row, messages.get(cut))? else { break };
            let mut turn = if keeps_recorded_history {
                row.new_turn(RowBody::Prompt(self.chat_prompt(&messages[..cut], &row)?))
            } else {
                let mut turn = row.new_turn(RowBody::Prompt(Prompt::Chat(messages[new_from..cut].to_vec())));
                turn.turn.get_or_insert_default().responses = Some(AssistantResponses::Live);
                turn
            };
            turn.output_length = Some(output_length);
            // The output must reach the answer's length, so it may end early only where a `response_format` ends it.
            if cut < messages.len() {
                turn.is_logged_request &= row.extra.as_ref().is_some_and(|extra| extra.contains_key("response_format"));
            }
            turns.push(turn);
            new_from = cut + 1;
        }

        let Some(first) = turns.first_mut() else {
            let has_answer = messages.iter().any(|message| message.role == "assistant");
            return Ok(Err(if has_answer { DropReason::AnswerTooShort } else { DropReason::NoAnswer }));
        };
        first.name = row.name;
        first.timestamp = row.timestamp;
        first.is_time_unit_assumed = row.is_time_unit_assumed;
        first.ignored_fields = row.ignored_fields;
        Ok(Ok(turns))
    }

    /// Returns the spec's output length, or else the length of the recorded `answer`, or else the row's own.
    fn turn_output_length(&self, row: &Row, answer: Option<&Message>) -> Result<Option<u32>> {
        let answer = answer.filter(|_| !self.context.spec.has_check(Check::ValidJson));
        let (None, Some(answer)) = (self.settings.output_tokens, answer) else {
            return Ok(self.explicit_output_length(row));
        };
        let length = self.context.tokenizer.count_tokens(&conversation::generated_text(answer))? as u32;
        Ok((length >= MIN_ANSWER_TOKENS).then_some(length))
    }

    /// Counts the leading turns whose prompts fit `max_input_tokens`, even if every reply is as long as it may be.
    fn count_fitting_turns(&self, turns: &[Row]) -> Result<usize> {
        if self.settings.max_input_tokens.is_none() {
            return Ok(turns.len());
        }
        let mut history_length = 0u32;
        for (index, turn) in turns.iter().enumerate() {
            let RowBody::Prompt(prompt) = &turn.body else { continue };
            let mut length = self.context.tokenizer.count_prompt_tokens(prompt)? as u32;
            if turn.joins_history() {
                length = length.saturating_add(history_length);
            }
            if !self.fits_input_limit(length) {
                return Ok(index);
            }
            history_length = length.saturating_add(turn.output_length.unwrap_or(0));
        }
        Ok(turns.len())
    }

    /// Gives the turn with this `index` the spec's think time, and the fields that its route takes.
    fn apply_settings(&self, turn: &mut Row, index: usize) {
        if let Some(think_time) = self.settings.think_time
            && index > 0
        {
            let mut stream =
                RandomStream::new(self.context.spec.seed, "dataset think time", &[turn.number, index as u64]);
            turn.turn.get_or_insert_default().delay = Some(think_time.draw(&mut stream));
        }
        // An output length in the spec is meant to be reached, even by a logged request.
        if self.settings.output_tokens.is_some() {
            turn.is_logged_request = false;
        }
        if matches!(turn.body, RowBody::Prompt(Prompt::Text(_))) {
            self.remove_chat_only_fields(turn);
        }
    }
}
