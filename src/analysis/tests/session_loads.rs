//! Tests the rates, the backlog and the validity checks of loads of sessions, on a simulated server with one queue.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    sessions::{as_turn, session_plan},
    *,
};

const TURNS: u32 = 8;
const THINK_MS: u64 = 500;
/// A turn takes this long, and `MS_PER_TURN` more for each turn of its history.
const SERVICE_MS: u64 = 18;
const MS_PER_TURN: u64 = 2;
/// The sessions that the server can serve in a second.
const CAPACITY: f64 = 5.0;

/// Returns the records of sessions that start at these times, in the order in which their turns end.
fn simulate(starts_ms: impl Iterator<Item = u64>) -> Vec<Record> {
    let mut waiting: BinaryHeap<_> =
        starts_ms.zip(0..).map(|(due_ms, session)| Reverse((due_ms, session, 1))).collect();
    let mut free_ms = 0;
    let mut records = Vec::new();
    while let Some(Reverse((due_ms, session, turn))) = waiting.pop() {
        free_ms = due_ms.max(free_ms) + SERVICE_MS + MS_PER_TURN * u64::from(turn - 1);
        let record = record(due_ms as f64, due_ms as f64, free_ms as f64 - 10.0);
        let think_ns = Some(if turn == 1 { 0 } else { THINK_MS * 1_000_000 });
        records.push(as_turn(session, turn, TURNS, Record { think_ns, ..record }));
        if turn < TURNS {
            waiting.push(Reverse((free_ms + THINK_MS, session, turn + 1)));
        }
    }
    records
}

fn at_constant_rate(rate: f64, seconds: f64) -> (CasePlan, CaseStats) {
    let starts_ms = (0..(rate * seconds) as u32).map(|index| (f64::from(index) * 1e3 / rate) as u64);
    let plan = session_plan(constant_rate(rate), 1);
    let stats = accumulate(&plan, None, &simulate(starts_ms));
    (plan, stats)
}

#[test]
fn an_open_loop_counts_one_gap_for_each_session_and_its_steady_rate_leaves_out_the_drain() {
    let (plan, stats) = at_constant_rate(2.0, 30.0);
    let case = summarize_case(&plan, &stats);
    assert!((33.0..34.0).contains(&case.pooled.duration_s.unwrap()), "{:?}", case.pooled.duration_s);
    assert_eq!(case.pooled.sessions.unwrap().offered_per_s, Some(2.0));
    let steady = case.pooled.metrics.steady_requests_per_s.unwrap();
    assert!((15.8..16.2).contains(&steady), "{steady}");
    assert_eq!(case.warnings, [""; 0]);
}

#[test]
fn a_backlog_grows_only_above_the_capacity_and_a_short_step_shows_nothing() {
    let backlog = |share: f64, seconds| at_constant_rate(share * CAPACITY, seconds).1.pooled.backlog().unwrap();
    assert_eq!(backlog(0.5, 60.0), Backlog::Stable);
    assert_eq!(backlog(0.9, 60.0), Backlog::Stable);
    assert!(matches!(backlog(1.1, 60.0), Backlog::Growing { .. }));
    assert!(matches!(backlog(2.0, 60.0), Backlog::Growing { .. }));
    assert!(matches!(backlog(0.5, 8.0), Backlog::Unknown { .. }));
}

#[test]
fn with_random_arrivals_a_light_load_is_stable_and_an_overload_is_not() {
    for seed in 0..10 {
        let backlog = |share: f64| {
            let rate = share * CAPACITY;
            let mut random = RandomStream::new(seed, "arrivals", &[]);
            let mut time_ms = 0.0;
            let starts_ms = (0..(rate * 120.0) as u32).map(|_| {
                time_ms -= (1.0 - random.unit_interval()).ln() * 1e3 / rate;
                time_ms as u64
            });
            accumulate(&session_plan(constant_rate(rate), 1), None, &simulate(starts_ms)).pooled.backlog().unwrap()
        };
        assert_eq!(backlog(0.6), Backlog::Stable, "{seed}");
        assert!(matches!(backlog(1.3), Backlog::Growing { .. }), "{seed}");
    }
}

#[test]
fn a_closed_loop_needs_as_many_sessions_as_its_concurrency_but_not_as_many_requests_in_flight() {
    let issues = |concurrency| {
        let plan = session_plan(Pace::Closed { concurrency }, 1);
        summarize_case(&plan, &accumulate(&plan, None, &simulate([0; 4].into_iter()))).validity_issues
    };
    assert_eq!(issues(4), []);
    assert!(issues(8)[0].reason.starts_with("only 4 of 8 sessions"));
}

#[test]
fn sessions_that_waited_for_a_free_place_are_a_doubt_even_with_few_requests_in_flight() {
    let mut records = simulate((0..10).map(|index| index * 5000));
    for record in records.iter_mut().filter(|record| record.turn == Some(1)) {
        record.due_ns /= 5;
    }
    let plan = session_plan(Pace::Open { rate: 1.0, arrival: Arrival::Constant, max_concurrency: Some(2) }, 1);
    let case = summarize_case(&plan, &accumulate(&plan, None, &records));
    assert!(case.validity_issues[0].reason.contains("held back 9 of 10 sessions"), "{:?}", case.validity_issues);
    assert!(
        case.warnings
            .iter()
            .any(|warning| warning.starts_with("sessions fell due at 1.0 a second but went out at 0.2"))
    );
}
