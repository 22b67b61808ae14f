//! Works out from a trace's times which replies each request waits for, and for how long.

use std::{collections::BTreeSet, mem, time::Duration};

use super::trace::{IdScope, Item, Trace};
use crate::{
    spec::DatasetFormat,
    workload::read::{
        row::{Row, RowBody, RowPosition, token_count},
        row_error::RowError,
        sessions::{
            BlockLayout, TurnFields,
            turn_fields::{check_block_count, to_pause},
        },
    },
};

const DEFAULT_BLOCK_TOKENS: u32 = 64;
/// Requests have their times in whole seconds, and so may seem to start this long before their sub-agent.
const ROUNDING_SECONDS: f64 = 1.0;
const MS_PER_SECOND: f64 = 1e3;

/// Returns the first request of a trace, with the others as its `later_turns`.
pub(super) fn to_row(trace: Trace, name: String, position: RowPosition) -> Result<Row, RowError> {
    let size = match trace.block_size {
        Some(size) => token_count("`block_size`", &size, Some(size))?,
        None => DEFAULT_BLOCK_TOKENS,
    };
    if size == 0 {
        return Err(RowError::new("`block_size` is 0", "write the number of tokens that one id stands for"));
    }
    let scope = match trace.hash_id_scope {
        IdScope::Local => BlockLayout::local_scope(&name, position.number),
        IdScope::Global => 0,
    };
    let start = trace.requests.first().map_or(0.0, |item| item.start);
    let mut timeline = Timeline {
        position,
        blocks: BlockLayout { size, scope, text_digest: None },
        has_relative_times: has_relative_times(&trace.requests),
        start,
        turns: Vec::new(),
        ignored_fields: trace.other_fields.into_keys().collect(),
    };
    timeline.add_agent(trace.requests, 0.0, None)?;

    let mut turns = timeline.turns.into_iter();
    let mut first = turns.next().ok_or_else(|| RowError::new("it has no requests", "remove this trace"))?;
    first.name = Some(name);
    first.timestamp = Some(start * MS_PER_SECOND);
    first.note_ignored_fields(timeline.ignored_fields);
    first.later_turns = Some(turns.collect());
    Ok(first)
}

/// Whether the times within a sub-agent count from its start. If they did not, none could be before that start.
fn has_relative_times(items: &[Item]) -> bool {
    items.iter().any(|item| {
        let inner = item.requests.as_deref().unwrap_or_default();
        inner.iter().any(|request| request.start + ROUNDING_SECONDS < item.start) || has_relative_times(inner)
    })
}

/// A reply in the trace.
#[derive(Clone, Copy)]
struct Reply {
    turn: u32,
    end: f64,
}

/// The turns of one trace so far.
struct Timeline {
    position: RowPosition,
    blocks: BlockLayout,
    has_relative_times: bool,
    /// The time of the trace's first item.
    start: f64,
    turns: Vec<Row>,
    ignored_fields: BTreeSet<String>,
}

impl Timeline {
    /// Adds the `items` of an agent, whose times count from `origin`, and which starts after its parent's reply.
    ///
    /// Returns the replies with which the agent and its sub-agents end, unless a request of the agent waited for them.
    fn add_agent(&mut self, items: Vec<Item>, origin: f64, parent: Option<Reply>) -> Result<Vec<Reply>, RowError> {
        let mut own_previous: Option<Reply> = None;
        let mut subagent_ends: Vec<Reply> = Vec::new();
        for mut item in items {
            self.ignored_fields.extend(mem::take(&mut item.other_fields).into_keys());
            let start = origin + item.start;
            let previous = own_previous.or(parent);
            if item.is_subagent() {
                let inner_origin = if self.has_relative_times { start } else { 0.0 };
                subagent_ends.extend(self.add_agent(item.requests.unwrap_or_default(), inner_origin, previous)?);
                continue;
            }

            let mut awaited = Vec::from_iter(previous);
            awaited.extend(subagent_ends.extract_if(.., |reply| reply.end <= start));
            let last_end = awaited.iter().map(|reply| reply.end).reduce(f64::max).unwrap_or(self.start);
            // The recorded think time counts from the agent's own previous reply, even while a sub-agent works.
            let follows_only_itself = own_previous.is_some() && awaited.len() == 1;
            let think_seconds = item.think_time.filter(|_| follows_only_itself).unwrap_or((start - last_end).max(0.0));

            let turn = self.turns.len() as u32;
            own_previous = Some(Reply { turn, end: start + item.api_time.unwrap_or(0.0) });
            let row = self.to_turn(item, &awaited, think_seconds);
            self.turns.push(row.map_err(|error| error.within(&format!("request {}", turn + 1)))?);
        }
        subagent_ends.extend(own_previous);
        Ok(subagent_ends)
    }

    fn to_turn(&self, item: Item, awaited: &[Reply], think_seconds: f64) -> Result<Row, RowError> {
        let tokens = required_count("`in`", item.input_tokens)?;
        let output_length = required_count("`out`", item.output_tokens)?;
        if tokens == 0 {
            return Err(RowError::new("`in` is 0", "remove this request"));
        }
        if item.api_time.is_some_and(|seconds| seconds < 0.0) {
            return Err(RowError::new("`api_time` is negative", "write the time that the reply took, in seconds"));
        }
        let block_ids = item.hash_ids.unwrap_or_default();
        check_block_count(tokens, block_ids.len(), self.blocks.size)?;

        let mut row = Row::new(self.position, DatasetFormat::Weka, RowBody::Length { tokens, block_ids });
        // A request whose reply was empty still had its prompt read, and no server takes a limit of 0.
        row.output_length = Some(output_length.max(1));
        row.turn = Some(Box::new(TurnFields {
            waits_for: Some(awaited.iter().map(|reply| reply.turn).collect()),
            delay: Some(to_think_time(think_seconds)?),
            blocks: Some(self.blocks.clone()),
            ..TurnFields::default()
        }));
        Ok(row)
    }
}

fn required_count(name: &str, count: Option<f64>) -> Result<u32, RowError> {
    let count = count.ok_or_else(|| RowError::new(format!("{name} is missing"), "give its number of tokens"))?;
    token_count(name, &count, Some(count))
}

/// Converts a pause to whole milliseconds.
fn to_think_time(seconds: f64) -> Result<Duration, RowError> {
    to_pause((seconds * MS_PER_SECOND).round()).ok_or_else(|| {
        RowError::new(
            format!("its think time is {seconds} s"),
            "write `t` and `think_time` in seconds, from 0 up to a year",
        )
    })
}
