//! Chooses the replica for each request, at the moment when it is sent.

use std::sync::Mutex;

use crate::{mutex::lock, spec::Routing};

pub(super) struct Router {
    routing: Routing,
    /// The requests in flight on each replica.
    in_flight: Mutex<Vec<u32>>,
}

/// A request's place on a replica, which it holds until this is dropped.
pub(super) struct Assignment<'a> {
    router: &'a Router,
    pub replica: usize,
}

impl Router {
    pub fn new(routing: Routing, replica_count: usize) -> Self {
        Self { routing, in_flight: Mutex::new(vec![0; replica_count]) }
    }

    /// The replicas take turns by the requests' `position`, and not by a counter, so that shards need not talk.
    pub fn assign(&self, position: usize) -> Assignment<'_> {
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
        Assignment { router: self, replica }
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
    fn least_in_flight_takes_turns_among_the_least_busy() {
        assert_eq!(replicas_beside_a_long_request(Routing::LeastInFlight), [1, 2, 1, 1, 2, 1]);
    }
}
