//! Tests that clients which leave early flatter no figure of the simulated server.

use std::time::Duration;

use super::{server::STALL, *};

const ONE_STREAM: Pace = Pace::Closed { concurrency: 1 };

fn leaving(ratio: f64, after_ms: f64) -> Option<Cancel> {
    Some(Cancel { ratio, after: HumanDuration(Duration::from_millis(after_ms as u64)) })
}

proptest! {
    #![proptest_config(testing::proptest_config(60))]

    #[test]
    fn a_server_that_is_worse_than_its_gate_never_passes(
        behaviour in Behaviour::any(),
        concurrency in 1..8u32,
        ratio in prop_oneof![0.0..1.0, Just(1.0)],
        patience in 0.05..3.0,
        seed in 0..1000u64,
    ) {
        let too_quick = 0.9 * behaviour.token_ms as f64;
        let slo = Some(Slo { tpot_ms: Some(too_quick), ..Slo::default() });
        let cancel = leaving(ratio, patience * behaviour.service_ms());
        let case = run_with_cancel(behaviour, Pace::Closed { concurrency }, 40, slo, seed, cancel).case;
        let too_many = 1.1 * behaviour.capacity();
        for gate in [
            at_most("ttft_ms.p50", 0.9 * behaviour.prefill_ms as f64),
            at_most("tpot_ms.p50", too_quick),
            at_most("latency_ms.p50", 0.9 * behaviour.service_ms()),
            at_least("requests_per_s", too_many),
            at_least("steady_requests_per_s", too_many),
            at_least("output_tokens_per_s", too_many * OUTPUT_TOKENS as f64),
            at_least("good_ratio", 0.1),
        ] {
            prop_assert_ne!(verdict(&case, Reference::None, gate.clone()), Verdict::Pass, "{:?}", gate);
        }

        let requests = case.pooled.requests;
        prop_assert_eq!(requests.ok + requests.failed + requests.abandoned, 40);
        let can_fail = matches!(behaviour.fault, ServerFault::Refuses | ServerFault::GivesUp | ServerFault::Hangs);
        prop_assert!(can_fail || requests.failed == 0);
        prop_assert!(case.pooled.metrics.error_rate.unwrap_or(0.0) >= requests.failed as f64 / 40.0);
    }

    /// Of the requests that succeed, most are quick, because the clients of the slow ones have left.
    #[test]
    fn a_server_that_mostly_stalls_is_seen_as_it_is(ratio in 0.8..0.9, seed in 0..1000u64) {
        let behaviour = Behaviour { fault: ServerFault::MostlyStalls, token_ms: 1, ..Behaviour::PLAIN };
        let slo = Some(Slo { ttft_ms: Some(200.0), ..Slo::default() });
        let case = run_with_cancel(behaviour, ONE_STREAM, 500, slo, seed, leaving(ratio, 200.0)).case;
        let metrics = &case.pooled.metrics;
        prop_assert!(metrics.ttft_ms.unwrap().p50 >= STALL.as_millis() as f64);
        prop_assert!(metrics.good_ratio.unwrap() < 0.45, "{:?}", metrics.good_ratio);
        prop_assert_eq!(verdict(&case, Reference::None, at_most("ttft_ms.p50", 200.0)), Verdict::Fail);
    }

    #[test]
    fn clients_that_never_have_to_leave_change_no_figure(behaviour in Behaviour::any(), ratio in 0.0..=1.0) {
        let patient = run_with_cancel(behaviour, ONE_STREAM, 10, None, 0, leaving(ratio, 2.0 * TIMEOUT_MS)).case;
        let plain = run(behaviour, ONE_STREAM, 10, None, 0).case;
        prop_assert_eq!(serde_json::json!(patient), serde_json::json!(plain));
    }
}

/// Half of the clients leave after a seventh of the service time, so the server has work for 57% of the rate.
#[test]
fn a_search_sees_a_backlog_behind_clients_that_leave_and_invents_none() {
    let behaviour = Behaviour::PLAIN;
    let verdicts_at = |share_of_capacity: f64| {
        let rate = share_of_capacity * behaviour.capacity();
        let pace = Pace::Open { rate, arrival: Arrival::Poisson, max_concurrency: None };
        let SimulatedRun { case, stats, .. } =
            run_with_cancel(behaviour, pace, (60.0 * rate) as usize, None, 0, leaving(0.5, 100.0));
        search_step::checks(&case, &stats).map(|check| check.verdict).collect::<Vec<_>>()
    };
    assert_eq!(verdicts_at(1.0), []);
    assert_eq!(verdicts_at(2.5), [Verdict::Fail]);
}
