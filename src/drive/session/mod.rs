//! Plays sessions, whose turns wait for earlier replies and may resend them.
//!
//! A `script` has all that is known of a session before it starts, and builds its turns. `pending` does that away from
//! the threads that read the sockets, and the `player` sends each turn when it is due.

mod pending;
mod player;
mod script;
#[cfg(test)]
mod tests;

pub(super) use self::player::play_session;
pub(crate) use self::{
    pending::QueuedSession,
    script::{PlannedTurn, SessionScript, TextSalter},
};
