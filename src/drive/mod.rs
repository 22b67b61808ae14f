//! Sends the requests of one phase at the right times, and observes each until it ends.
//!
//! [`LoadDriver`] runs the closed or the open loop over requests and sessions. Each request ends as a [`RequestState`],
//! which another thread turns into a record, away from the measuring path.

mod arrivals;
mod client_lag;
mod driver;
mod feed;
mod inspection;
mod output;
mod phase;
mod reply;
mod request_state;
mod sender;
mod session;
#[cfg(test)]
pub(crate) mod tests;
mod think_timer;
mod timeouts;
mod to_record;
mod token_times;
mod turn_info;
mod when_woken;

pub(crate) use self::{
    arrivals::{arrival_schedule, pace_by_thread},
    client_lag::ClientLagMonitor,
    driver::{LoadDriver, PhaseEnd, PhaseRun},
    feed::{Feed, FeedItem, PreparedRequest},
    inspection::ReplyRules,
    phase::{PhaseId, PhaseLimits, ShardShare},
    request_state::{EntryInfo, RequestState},
    session::{PlannedTurn, QueuedSession, SessionScript, TextSalter},
    to_record::RecordContext,
};
