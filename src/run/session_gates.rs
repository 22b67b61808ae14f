//! Refuses gates on sessions or turns that the population does not have, before anything is sent.

use crate::{
    error::{Error, Result},
    metric::{Metric, Tag, parse_turns},
    spec::Gate,
    workload::Population,
};

pub(super) fn check(gates: &[Gate], population: &Population) -> Result<()> {
    let sessions = population.entries.iter().filter_map(|entry| entry.details.session.as_ref());
    let most_turns = sessions.map(|session| session.turns.len() as u64).max();
    for (index, gate) in gates.iter().enumerate() {
        let turns = gate.selector.as_ref().and_then(|selector| parse_turns(selector.turn.as_deref()?));
        let needs_sessions = Metric::parse(&gate.metric).is_some_and(|metric| metric.has_tag(Tag::NeedsSessions));
        match (most_turns, turns) {
            (None, turns) if needs_sessions || turns.is_some() => {
                return Err(Error::input(format!("gates.{index}: this gate is on sessions, and the source has none"))
                    .fix("set `source.turns`, or remove the gate"));
            }
            (Some(most_turns), Some(turns)) if *turns.start() > most_turns => {
                return Err(Error::input(format!("gates.{index}.where.turn: no session has {} turns", turns.start()))
                    .fix(format!("name a turn up to {most_turns}")));
            }
            _ => {}
        }
    }
    Ok(())
}
