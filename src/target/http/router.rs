//! Chooses the replica for each request, at the moment when it is sent.

use std::{collections::HashMap, sync::Mutex};

use crate::{mutex::lock, spec::Routing};

pub(super) struct Router {
    routing: Routing,
    /// The requests in flight on each replica. A session that stays on a replica counts as one, even while it thinks.
    in_flight: Mutex<Vec<u32>>,
    /// The replica of each live session that stays on one, by the session's index in the population.
    session_replicas: Mutex<HashMap<usize, usize>>,
}

/// A request's place on a replica, which it holds until this is dropped.
pub(super) struct Assignment<'a> {
    router: &'a Router,
    pub replica: usize,
}

impl Router {
    pub fn new(routing: Routing, replica_count: usize) -> Self {
        Self { routing, in_flight: Mutex::new(vec![0; replica_count]), session_replicas: Mutex::default() }
    }

    pub fn assign(&self, position: usize) -> Assignment<'_> {
        Assignment { router: self, replica: self.take_place(position) }
    }

    /// Returns the replica of a session. Its first turn chooses that, and the session keeps its place until it ends.
    pub fn replica_of_session(&self, session_index: usize, position: usize) -> usize {
        *lock(&self.session_replicas).entry(session_index).or_insert_with(|| self.take_place(position))
    }

    pub fn end_session(&self, session_index: usize) {
        if let Some(replica) = lock(&self.session_replicas).remove(&session_index) {
            lock(&self.in_flight)[replica] -= 1;
        }
    }

    /// The replicas take turns by the requests' `position`, and not by a counter, so that shards need not talk.
    fn take_place(&self, position: usize) -> usize {
        let mut in_flight = lock(&self.in_flight);
        let count = in_flight.len();
        let in_turn = position % count;
        let replica = match self.routing {
            Routing::RoundRobin => in_turn,
            // Replicas that are equally busy take turns, so that a light load reaches all of them.
            Routing::LeastInFlight => {
                (in_turn..count).chain(0..in_turn).min_by_key(|&replica| in_flight[replica]).unwrap_or(in_turn)
            }
        };
        in_flight[replica] += 1;
        replica
    }
}

impl Drop for Assignment<'_> {
    fn drop(&mut self) {
        lock(&self.router.in_flight)[self.replica] -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the replicas of six short requests that are sent while the first replica is busy with a long one.
    fn replicas_beside_a_long_request(routing: Routing) -> Vec<usize> {
        let router = Router::new(routing, 3);
        let _long_request = router.assign(0);
        (1..=6).map(|position| router.assign(position).replica).collect()
    }

    #[test]
    fn round_robin_takes_turns_whatever_the_load() {
        assert_eq!(replicas_beside_a_long_request(Routing::RoundRobin), [1, 2, 0, 1, 2, 0]);
    }

    #[test]
    fn a_session_keeps_its_place_on_a_replica_until_it_ends() {
        let router = Router::new(Routing::LeastInFlight, 2);
        assert_eq!(router.replica_of_session(7, 0), 0);
        assert_eq!(router.assign(0).replica, 1);
        assert_eq!(router.replica_of_session(7, 1), 0);
        router.end_session(7);
        assert_eq!(router.assign(0).replica, 0);
    }

    #[test]
    fn least_in_flight_takes_turns_among_the_least_busy() {
        assert_eq!(replicas_beside_a_long_request(Routing::LeastInFlight), [1, 2, 1, 1, 2, 1]);
    }
}
