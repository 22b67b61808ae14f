//! Checks all entries of a population before any of them is sent.

use rayon::prelude::*;

use crate::{
    error::{Error, Result},
    request::{Message, Prompt},
    spec::RequestSettings,
    workload::{Entry, Session, Turn, TurnInput},
};

/// Calls `check` with each request and its entry's index. The error names the first entry that fails, and counts the
/// others. A turn that resends its history is checked with one short exchange in place of that history.
pub(super) fn check_all(entries: &[Entry], check: impl Fn(usize, &Entry) -> Result<()> + Sync) -> Result<()> {
    check_each_entry(entries, |index, entry| match &entry.details.session {
        Some(session) => check_turns(entry, session, |turn| check(index, turn)),
        None => check(index, entry),
    })
}

fn check_each_entry(entries: &[Entry], check: impl Fn(usize, &Entry) -> Result<()> + Sync) -> Result<()> {
    let failures = || {
        let numbered = entries.par_iter().enumerate();
        numbered.filter_map(|(index, entry)| check(index, entry).err().map(|error| (entry, error)))
    };
    let Some((entry, error)) = failures().find_first(|_| true) else {
        return Ok(());
    };
    match failures().count() - 1 {
        0 => Err(error.at(entry.label())),
        others => Err(error.at(format!("{} (and {others} more)", entry.label()))),
    }
}

fn check_turns(entry: &Entry, session: &Session, check: impl Fn(&Entry) -> Result<()>) -> Result<()> {
    let mut checked_blocks: Option<&Turn> = None;
    for (index, turn) in session.turns.iter().enumerate() {
        // Prompts of blocks take long to assemble, and differ only in their text and their length.
        if turn.has_blocks() && checked_blocks.replace(turn).is_some_and(|checked| checked.extra == turn.extra) {
            continue;
        }
        let prompt = match &turn.input {
            TurnInput::Delta(messages) if turn.continued_turn().is_some() => {
                let history = [Message::new("user", "."), Message::new("assistant", ".")];
                Prompt::Chat([&history, &messages[..]].concat())
            }
            _ => turn.own_prompt(None),
        };
        check(&entry.turn_as_entry(turn, prompt)).map_err(|error| error.at(turn_label(session, index)))?;
    }
    Ok(())
}

fn turn_label(session: &Session, index: usize) -> String {
    format!("turn {} of {}", index + 1, session.turns.len())
}

/// The limits of a target on the length of one request, and what decides the length of its replies.
pub(super) struct ContextLimits<'a> {
    /// The limit on a prompt and its output together.
    pub total_tokens: Option<u64>,
    pub input_tokens: Option<u64>,
    pub settings: &'a RequestSettings,
    pub honours_ignore_eos: bool,
}

/// Refuses a session that must outgrow the context. A reply that may end early is taken to be empty.
pub(super) fn check_sessions_fit<'a>(
    entries: &[Entry],
    limits_for: impl Fn(&Entry) -> ContextLimits<'a> + Sync,
) -> Result<()> {
    check_each_entry(entries, |_, entry| match &entry.details.session {
        Some(session) => limits_for(entry).check(session),
        None => Ok(()),
    })
}

impl ContextLimits<'_> {
    fn check(&self, session: &Session) -> Result<()> {
        let mut lengths_with_reply = Vec::with_capacity(session.turns.len());
        for (index, turn) in session.turns.iter().enumerate() {
            let history = turn.continued_turn().map_or(0, |earlier| lengths_with_reply[earlier]);
            let input = history + u64::from(turn.input_length);
            let output = u64::from(turn.output_length);
            self.check_turn(input, output).map_err(|error| error.at(turn_label(session, index)))?;

            let is_reply_full =
                self.honours_ignore_eos && self.settings.has_fixed_output_length(|name| turn.extra.as_ref()?.get(name));
            lengths_with_reply.push(if is_reply_full { input + output } else { input });
        }
        Ok(())
    }

    fn check_turn(&self, input: u64, output: u64) -> Result<()> {
        let cause = match (self.total_tokens, self.input_tokens) {
            (Some(context), _) if input + output > context => {
                format!("{input} prompt and {output} output tokens do not fit the context of {context}")
            }
            (_, Some(limit)) if input > limit => format!("a prompt of {input} tokens is over the limit of {limit}"),
            _ => return Ok(()),
        };
        Err(Error::input(format!("the session grows too long: {cause}"))
            .fix("use fewer turns or shorter lengths, or give the target a longer context"))
    }
}
