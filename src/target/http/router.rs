//! Chooses the replica for each request, at the moment when it is sent.

use std::sync::Mutex;

use crate::{mutex::lock, spec::Routing};

pub(super) struct Router {
    routing: Routing,
    state: Mutex<RouterState>,
}

struct RouterState {
    /// The requests in flight on each replica.
    in_flight: Vec<u32>,
    /// The replica whose turn it is.
    next: usize,
}

/// A request's place on a replica, which it holds until this is dropped.
pub(super) struct Assignment<'a> {
    router: &'a Router,
    pub replica: usize,
}

impl Router {
    pub fn new(routing: Routing, replica_count: usize) -> Self {
        Self { routing, state: Mutex::new(RouterState { in_flight: vec![0; replica_count], next: 0 }) }
    }

    pub fn assign(&self) -> Assignment<'_> {
        let mut state = lock(&self.state);
        let count = state.in_flight.len();
        let replica = match self.routing {
            Routing::RoundRobin => state.next,
            Routing::LeastInFlight => {
                // Replicas that are equally busy take turns, so that a light load reaches all of them.
                let in_turn = (state.next..count).chain(0..state.next);
                in_turn.min_by_key(|&replica| state.in_flight[replica]).unwrap_or(0)
            }
        };
        state.in_flight[replica] += 1;
        state.next = (replica + 1) % count;
        Assignment { router: self, replica }
    }
}

impl Drop for Assignment<'_> {
    fn drop(&mut self) {
        lock(&self.router.state).in_flight[self.replica] -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the replicas of six short requests that are sent while the first replica is busy with a long one.
    fn replicas_beside_a_long_request(routing: Routing) -> Vec<usize> {
        let router = Router::new(routing, 3);
        let _long_request = router.assign();
        (0..6).map(|_| router.assign().replica).collect()
    }

    #[test]
    fn round_robin_takes_turns_whatever_the_load() {
        assert_eq!(replicas_beside_a_long_request(Routing::RoundRobin), [1, 2, 0, 1, 2, 0]);
    }

    #[test]
    fn least_in_flight_takes_turns_among_the_least_busy() {
        assert_eq!(replicas_beside_a_long_request(Routing::LeastInFlight), [1, 2, 1, 2, 1, 2]);
    }
}
