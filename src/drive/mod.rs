//! Sends the requests of one phase at the right times, and observes each until it ends.
//!
//! [`LoadDriver`] runs the closed or the open loop over a [`RequestFeed`]. Each request ends as a [`RequestState`],
//! which another thread turns into a record, away from the measuring path.

mod arrivals;
mod client_lag;
mod driver;
mod feed;
mod output;
mod phase;
mod request_state;
#[cfg(test)]
pub(crate) mod tests;
mod timeouts;
mod to_record;
mod token_times;

pub(crate) use self::{
    arrivals::{arrival_schedule, pace_by_thread},
    client_lag::ClientLagMonitor,
    driver::{LoadDriver, PhaseEnd, PhaseRun},
    feed::{IndependentRequests, PreparedRequest},
    phase::{PhaseId, PhaseLimits, ShardShare},
    request_state::{EntryInfo, RequestState},
    to_record::RecordContext,
};
