//! Tests that searches find the known capacity of a simulated server, and that a list stops where it saturates.

use serde_json::{Value, json};

use super::*;
use crate::analysis::{SearchResult, explain_saturation};

/// A request meets this only if it hardly waits for a slot.
const NO_WAITING: Slo = Slo { ttft_ms: Some(150.0), tpot_ms: None, itl_ms: None, latency_ms: None };

/// Runs a search, in which `measure` sends the load of one level.
fn search_with(settings: Value, measure: impl Fn(f64) -> SimulatedRun) -> SearchResult {
    let search: Search = serde_json::from_value(settings).unwrap();
    let mut trials = Vec::new();
    while let Some(level) = next_level(&search, &trials) {
        let SimulatedRun { case, stats, .. } = measure(level);
        let checks = search_step::checks(&case, &stats).map(|check| check.verdict);
        let verdict = checks.fold(verdict(&case, Reference::None, at_least("good_ratio", 0.95)), Verdict::max);
        trials.push(Trial { level, verdict, is_server_lost: false });
    }
    summarize_search(&search, None, &trials)
}

#[test]
fn a_search_by_concurrency_finds_the_number_of_slots() {
    for slots in [1, 3, 7, 13, 37] {
        let behaviour = Behaviour { slots, ..Behaviour::PLAIN };
        let result = search_with(json!({"by": "concurrency"}), |level| {
            run(
                behaviour,
                Pace::Closed { concurrency: level as u32 },
                10 * level.max(2.0) as usize,
                Some(NO_WAITING),
                0,
            )
        });
        // One request in twenty may wait, so a large server carries up to 5% more streams than it has slots.
        let found = result.highest_passing.unwrap();
        assert!(result.found_limit && (1.0 / 1.1..=1.05).contains(&(found / slots as f64)), "{slots}: {result:?}");
        assert_eq!(found.fract(), 0.0);
        assert_eq!([result.highest_passing_rate, result.lowest_failing_rate], [None; 2]);
    }
}

#[test]
fn a_search_by_rate_finds_the_rate_at_which_the_slots_are_full() {
    for (seed, slots) in [(0, 1), (1, 3), (2, 8)] {
        let behaviour = Behaviour { slots, ..Behaviour::PLAIN };
        let result = search_with(json!({"max_steps": 12, "resolution": "5%"}), |rate| {
            let pace = Pace::Open { rate, arrival: Arrival::Burstiness(10_000.0), max_concurrency: None };
            run(behaviour, pace, (30.0 * rate) as usize, Some(NO_WAITING), seed)
        });
        let share = result.highest_passing_rate.unwrap() / behaviour.capacity();
        assert!(result.found_limit && (1.0 / 1.05..=1.005).contains(&share), "{share} of the capacity: {result:?}");
    }
}

#[test]
fn a_search_by_concurrency_stops_at_its_maximum_and_claims_no_limit() {
    let result = search_with(json!({"by": "concurrency", "max_concurrency": 3}), |level| {
        run(Behaviour::PLAIN, Pace::Closed { concurrency: level as u32 }, 20, Some(NO_WAITING), 0)
    });
    assert_eq!(result.highest_passing, Some(3.0));
    assert!(!result.found_limit && result.reason.contains("`max_concurrency`"), "{result:?}");
}

/// Returns the first of the levels that saturates a server of four slots, which serves 5.8 requests a second.
fn first_saturating_level(pace: Pace, levels: &[f64], requests: usize) -> Option<f64> {
    let mut previous = None;
    for &level in levels {
        let SimulatedRun { case, stats, .. } = run(Behaviour::PLAIN, pace.with_level(level), requests, None, 3);
        if explain_saturation(&case, &stats, previous.as_ref()).is_some() {
            return Some(level);
        }
        previous = Some(case);
    }
    None
}

#[test]
fn a_list_is_saturated_only_beyond_the_capacity() {
    let closed = Pace::Closed { concurrency: 1 };
    let open = Pace::Open { rate: 1.0, arrival: Arrival::Poisson, max_concurrency: None };
    assert_eq!(first_saturating_level(closed, &[1.0, 2.0, 3.0, 4.0, 8.0, 16.0], 80), Some(8.0));
    assert_eq!(first_saturating_level(open, &[1.0, 2.0, 2.01, 4.0, 8.0, 16.0], 120), Some(8.0));
    // Two requests cannot show what four streams would get.
    assert_eq!(first_saturating_level(closed, &[2.0, 4.0], 2), None);
}
