//! Tests the scheduler with KV pages, with state slots, and with both.

use proptest::prelude::*;

use super::{
    request::EMPTY_STATE,
    simulation::{Pools, SchedulerHarness, hybrid, recurrent, span, transformer},
    usage::{PoolUsage, StoreUsage},
};
use crate::testing;

#[test]
fn a_long_prompt_never_stalls_a_running_request() {
    let mut harness = SchedulerHarness::new(transformer(100), 8, 4);
    harness.add(0, EMPTY_STATE, vec![1; 3], 10);
    harness.add(1, EMPTY_STATE, vec![2; 14], 10);
    assert_eq!(harness.step(), [span(0, 3, 1), span(0, 5, 0)]);
    assert_eq!(harness.step(), [span(3, 1, 1), span(5, 7, 0)]);
    assert_eq!(harness.step(), [span(4, 1, 1), span(12, 2, 1)]);
}

#[test]
fn a_request_waits_for_a_place_in_the_batch_and_for_pages() {
    for (max_batch, pools) in [(1, transformer(100)), (8, transformer(3)), (1, hybrid(100, 4)), (8, hybrid(3, 4))] {
        let mut harness = SchedulerHarness::new(pools, 128, max_batch);
        harness.add(0, EMPTY_STATE, vec![1; 4], 40);
        harness.add(1, EMPTY_STATE, vec![1; 5], 40);
        assert_eq!(harness.step(), [span(0, 4, 1)]);
        // The request that waits holds nothing.
        assert_eq!(harness.scheduler.usage().pages.held, 2);
        assert_eq!(harness.scheduler.usage().slots.held, usize::from(pools.snapshots.is_some()));
        harness.scheduler.remove(0);
        assert_eq!(harness.step(), [span(0, 5, 1)]);
    }
}

#[test]
fn pages_are_reused_to_the_token_until_they_are_evicted_or_cleared() {
    let mut harness = SchedulerHarness::new(transformer(8), 128, 2);
    assert_eq!(harness.run_alone(0, 90, 10), 0);
    assert_eq!(harness.run_alone(1, 90, 10), 90);
    assert_eq!(harness.run_alone(2, 31, 9), 0);
    assert_eq!(harness.run_alone(3, 70, 0), 69);

    // This prompt fills the cache, and so evicts the shared prefix.
    assert_eq!(harness.run_alone(4, 0, 256), 0);
    assert_eq!(harness.run_alone(5, 90, 10), 0);
    assert_eq!(harness.run_alone(6, 90, 10), 90);

    harness.scheduler.clear_cache();
    assert_eq!(harness.scheduler.running_count(), 0);
    assert_eq!(harness.scheduler.waiting_count(), 0);
    assert_eq!(harness.scheduler.usage().pages, PoolUsage { free: 8, ..PoolUsage::default() });
    assert_eq!(harness.run_alone(7, 90, 10), 0);
}

#[test]
fn snapshots_find_the_point_where_prompts_diverge() {
    for pools in [recurrent(8), hybrid(20, 8)] {
        let mut harness = SchedulerHarness::new(pools, 128, 2);
        let reused_tokens: Vec<usize> = (0..20).map(|id| harness.run_alone(id, 360, 41)).collect();
        assert_eq!(reused_tokens[..2], [0, 350]);
        assert_eq!(reused_tokens[2..], [360; 18]);
        assert_eq!(harness.scheduler.usage().slots.cached, 8);

        harness.scheduler.clear_cache();
        assert_eq!(harness.run_alone(20, 360, 41), 0);
    }
}

#[test]
fn a_snapshot_serves_only_as_far_as_its_pages_are_cached() {
    let mut harness = SchedulerHarness::new(hybrid(8, 16), 128, 2);
    assert_eq!(harness.run_alone(0, 201, 0), 0);
    assert_eq!(harness.run_alone(1, 201, 0), 200);

    // This prompt evicts all but the first four pages. Of the snapshots at 100, 175 and 200, those hold the first.
    assert_eq!(harness.run_alone(2, 0, 128), 0);
    assert_eq!(harness.run_alone(3, 201, 0), 100);
    assert_eq!(harness.run_alone(4, 201, 0), 200);

    // This prompt evicts every page, and no snapshot.
    assert_eq!(harness.run_alone(5, 0, 256), 0);
    assert_eq!(harness.run_alone(6, 201, 0), 0);
}

#[test]
fn cached_pages_do_not_serve_without_a_snapshot() {
    let mut harness = SchedulerHarness::new(hybrid(100, 1), 128, 2);
    assert_eq!(harness.run_alone(0, 201, 0), 0);
    assert_eq!(harness.run_alone(1, 201, 0), 200);

    // This prompt takes the only snapshot, and evicts no page.
    assert_eq!(harness.run_alone(2, 0, 128), 0);
    assert_eq!(harness.scheduler.usage().pages.cached, 7 + 4);
    assert_eq!(harness.run_alone(3, 201, 0), 0);
}

#[derive(Debug)]
struct RandomRequest {
    shared_tokens: usize,
    unique_tokens: usize,
    max_tokens: usize,
    uses_pinned_state: bool,
    /// How many steps run before the next request is added.
    steps_after: usize,
}

prop_compose! {
    fn random_request()(
        shared_tokens in 0usize..80,
        unique_tokens in 1usize..20,
        max_tokens in 1usize..20,
        uses_pinned_state in any::<bool>(),
        steps_after in 0usize..12,
    ) -> RandomRequest {
        RandomRequest { shared_tokens, unique_tokens, max_tokens, uses_pinned_state, steps_after }
    }
}

fn random_pools() -> impl Strategy<Value = Pools> {
    prop_oneof![
        (8usize..14).prop_map(transformer),
        (8usize..14).prop_map(recurrent),
        (8usize..14, 0usize..14).prop_map(|(pages, snapshots)| hybrid(pages, snapshots)),
    ]
}

proptest! {
    #![proptest_config(testing::proptest_config(300))]

    #[test]
    fn every_request_ends_sees_only_its_own_past_and_frees_its_memory(
        requests in prop::collection::vec(random_request(), 1..12),
        pools in random_pools(),
        max_step_tokens in 4usize..70,
        max_batch in 1usize..6,
        pinned_length in 1usize..50,
    ) {
        let mut harness = SchedulerHarness::new(pools, max_step_tokens, max_batch);
        let pinned_tokens = vec![7; pinned_length];
        harness.add(99, EMPTY_STATE, pinned_tokens.clone(), 1);
        while !harness.run_batch().is_empty() {}
        let pinned_state = harness.scheduler.pin_as_initial_state().unwrap();
        let usage_before = harness.scheduler.usage();

        for (id, request) in (0..).zip(&requests) {
            let prompt = [vec![0; request.shared_tokens], vec![id as u32 % 3; request.unique_tokens]].concat();
            if request.uses_pinned_state {
                harness.add(id, pinned_state, [pinned_tokens.clone(), prompt].concat(), request.max_tokens);
            } else {
                harness.add(id, EMPTY_STATE, prompt, request.max_tokens);
            }
            for _ in 0..request.steps_after {
                let spans = harness.step();
                prop_assert!(spans.len() <= max_batch);
                prop_assert!(spans.iter().map(|span| span.tokens).sum::<usize>() <= max_step_tokens);
            }
            // Some requests see the cache cleared, are cancelled, or see a step fail, soon after they start.
            match request.steps_after {
                1 => harness.scheduler.clear_cache(),
                2 => harness.scheduler.remove(id),
                3 => harness.fail_step(),
                _ => {}
            }
        }
        while !harness.step().is_empty() {}
        prop_assert_eq!(harness.scheduler.running_count(), 0);
        prop_assert_eq!(harness.scheduler.waiting_count(), 0);
        let StoreUsage { pages, slots } = harness.scheduler.usage();
        prop_assert_eq!([pages.held, slots.held], [0, 0]);
        harness.scheduler.clear_cache();
        prop_assert_eq!(harness.scheduler.usage(), usage_before);
    }
}
