//! Tests the arrivals of a ramp, and the rate at which it is said to break the SLO.

use std::time::Duration;

use super::*;
use crate::{
    drive::{PhaseId, PhaseLimits, arrival_schedule},
    spec::{Ramp, Rate},
};

const DURATION: Duration = Duration::from_secs(100);

fn ramp(arrival: Arrival) -> Pace {
    Pace::Ramp { ramp: Ramp { from: Rate(10.0), to: Rate(50.0) }, arrival, max_concurrency: None }
}

fn due_times_ms(pace: Pace, seed: u64) -> Vec<f64> {
    let limits = PhaseLimits { entries: 10_000, duration: Some(DURATION), timestamps_ms: Vec::new() };
    let schedule = arrival_schedule(pace, seed, PhaseId { repeat: 0, phase: Phase::Measured }, &limits).unwrap();
    let offsets = schedule.map(|arrival| arrival.offset).take_while(|offset| *offset < DURATION);
    offsets.map(|offset| offset.as_secs_f64() * 1e3).collect()
}

#[test]
fn the_rate_of_a_ramp_rises_in_a_straight_line() {
    for (arrival, tolerance) in [(Arrival::Constant, 0.01), (Arrival::Poisson, 0.2)] {
        let times_ms = due_times_ms(ramp(arrival), 1);
        assert!(times_ms.len().abs_diff(3000) <= 1 && times_ms.is_sorted());
        for (quarter, expected) in [375.0, 625.0, 875.0, 1125.0].into_iter().enumerate() {
            let count = times_ms.iter().filter(|time_ms| (*time_ms / 25e3) as usize == quarter).count() as f64;
            assert!((count / expected - 1.0).abs() < tolerance, "{count} in quarter {quarter}");
        }
    }
}

/// Sends the ramp to a server that serves one request at a time, `capacity` a second.
fn ramp_case(capacity: f64) -> CaseSummary {
    let mut plan = plan(ramp(Arrival::Constant), 1);
    plan.load.duration_s = Some(DURATION.as_secs_f64());
    let mut server_free_ms = 0.0;
    let mut records = Vec::new();
    // The repeat starts some time after the run does.
    for due_ms in due_times_ms(plan.load.pace, 0).into_iter().map(|time_ms| time_ms + 7000.0) {
        server_free_ms = due_ms.max(server_free_ms) + 1e3 / capacity;
        records.push(record(due_ms, due_ms, server_free_ms));
    }
    records.reverse();
    summarize_case(&plan, &accumulate(&plan, Some(Slo { ttft_ms: Some(60.0), ..Slo::default() }), &records))
}

#[test]
fn a_ramp_shows_the_rate_at_which_the_slo_broke_and_no_steady_rate() {
    let case = ramp_case(30.0);
    let rate = case.ramp.as_ref().unwrap().slo_broke_at_rate.unwrap();
    assert!((28.0..=31.0).contains(&rate), "{rate}");
    assert!(case.warnings.iter().any(|warning| warning.starts_with("the SLO first broke between")));
    assert_eq!(case.pooled.metrics.steady_requests_per_s, None);

    let quick = ramp_case(100.0);
    assert_eq!(quick.ramp.unwrap().slo_broke_at_rate, None);
    assert!(quick.warnings.iter().any(|warning| warning.starts_with("the SLO held while the rate rose to 50.0")));
}
