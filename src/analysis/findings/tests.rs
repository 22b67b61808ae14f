//! Tests each finding on a simulated server that has its fault, and on ones that do not.

use super::{
    evidence::{Evidence, percent},
    explain::find_all,
    simulated_server::{SimulatedServer, Simulation},
};
use crate::{
    analysis::{
        Counter, Gauge, IssueScope, ValidityIssue,
        format::{Finding, FindingKind},
        server::tests::MeasuredCase,
    },
    record::Record,
    request::EngineRequestStats,
};

const HEALTHY: SimulatedServer = SimulatedServer::HEALTHY;
const FEW_SLOTS: SimulatedServer = SimulatedServer { slots: 2, ..HEALTHY };
const NO_CACHE: SimulatedServer = SimulatedServer { cached_ratio: 0.0, ..HEALTHY };
const SLOW_PREFILL: SimulatedServer = SimulatedServer { prefill_ms: 100, ..HEALTHY };
const SEEDS: std::ops::Range<u64> = 0..10;

fn findings_of(measured: &MeasuredCase) -> Vec<Finding> {
    let MeasuredCase { case, stats } = measured;
    find_all(Evidence { case, stats, server: &measured.view(), is_cache_turned_off: false })
}

impl Simulation {
    fn measure(&self) -> MeasuredCase {
        MeasuredCase::new(&self.records, self.samples.clone())
    }

    fn kinds(&self) -> Vec<FindingKind> {
        findings_of(&self.measure()).iter().map(|finding| finding.kind).collect()
    }

    fn message(&self, kind: FindingKind) -> Option<String> {
        findings_of(&self.measure()).into_iter().find(|finding| finding.kind == kind).map(|finding| finding.message)
    }

    fn set_counter(&mut self, counter: Counter, value: f64) {
        self.samples.last_mut().unwrap().counters.insert(counter, value);
    }

    fn without_counters(mut self) -> Self {
        self.samples.last_mut().unwrap().counters.clear();
        self
    }
}

/// Returns the records of two replicas, which publish no metrics.
fn replicas(first: SimulatedServer, second: SimulatedServer) -> Simulation {
    let records_of = |url: &'static str, server: SimulatedServer| {
        server.run().records.into_iter().map(move |record| Record { url: Some(url.into()), ..record })
    };
    let second = SimulatedServer { seed: first.seed + 100, ..second };
    let records = records_of("first", first).chain(records_of("second", second)).collect();
    Simulation { records, samples: Vec::new(), mean_queue_ms: 0.0 }
}

#[test]
fn a_healthy_server_has_no_finding() {
    for seed in SEEDS {
        let server = SimulatedServer { seed, ..HEALTHY };
        assert_eq!(server.run().kinds(), [], "{seed}");
        assert_eq!(server.run().without_counters().kinds(), [], "{seed}");
        assert_eq!(replicas(server, server).kinds(), [], "{seed}");
    }
}

#[test]
fn queueing_is_found_from_the_histogram_or_from_the_gauge_with_its_true_share() {
    let simulation = SimulatedServer { slots: 4, ..HEALTHY }.run();
    let true_share = simulation.mean_queue_ms / simulation.measure().case.pooled.metrics.ttft_ms.unwrap().mean;
    assert_eq!(simulation.kinds(), [FindingKind::Queueing]);
    let expected = format!("Requests waited in the server's queue for {} of their TTFT", percent(true_share));
    assert!(simulation.message(FindingKind::Queueing).unwrap().starts_with(&expected));

    let estimated = FEW_SLOTS.run().without_counters().message(FindingKind::Queueing).unwrap();
    assert!(estimated.contains("as estimated from a mean of"), "{estimated}");
    let brief = SimulatedServer { requests: 20, ..FEW_SLOTS };
    assert_eq!(brief.run().without_counters().kinds(), []);
}

#[test]
fn queueing_is_found_from_the_embedded_engines_records() {
    let mut simulation = FEW_SLOTS.run();
    simulation.samples.clear();
    assert_eq!(simulation.kinds(), []);
    for record in &mut simulation.records {
        let queue_ns = (record.chunks_ns[0] - record.due_ns) * 3 / 4;
        record.engine = Some(EngineRequestStats { queue_ns, prefill_ns: 0, decode_ns: 0, steps: 1, own_steps: 1.0 });
    }
    assert!(simulation.message(FindingKind::Queueing).unwrap().contains("75% of their TTFT"));
}

#[test]
fn nothing_is_found_when_other_clients_or_a_lagging_client_or_few_requests_explain_it() {
    let mut counted_more = FEW_SLOTS.run();
    counted_more.set_counter(Counter::Requests, 400.0);
    assert_eq!(counted_more.kinds(), []);

    let mut held_more = SimulatedServer { slots: 4, ..HEALTHY }.run();
    for sample in &mut held_more.samples {
        sample.gauges.entry(Gauge::QueueDepth).and_modify(|depth| *depth += 50.0);
    }
    assert_eq!(held_more.kinds(), []);

    for server in [FEW_SLOTS, SLOW_PREFILL] {
        let mut lagging = server.run().measure();
        lagging.case.add_issue(ValidityIssue::new(IssueScope::Latencies, "the client lagged".to_owned()));
        assert_eq!(findings_of(&lagging), []);
    }
    assert_eq!(SimulatedServer { requests: 9, slots: 1, ..HEALTHY }.run().kinds(), []);
}

#[test]
fn a_full_kv_cache_is_found_only_if_requests_waited_or_were_preempted() {
    let small_cache = SimulatedServer { cache_requests: 2, ..HEALTHY };
    assert_eq!(small_cache.run().kinds(), [FindingKind::Queueing, FindingKind::KvCacheFull]);
    assert_eq!(FEW_SLOTS.run().kinds(), [FindingKind::Queueing]);

    let mut full_without_harm = HEALTHY.run();
    for sample in &mut full_without_harm.samples {
        sample.gauges.extend([(Gauge::FullestKvCacheUsage, 0.99), (Gauge::QueueDepth, 0.0)]);
    }
    full_without_harm.set_counter(Counter::Preemptions, 1.0);
    assert_eq!(full_without_harm.kinds(), []);
    full_without_harm.set_counter(Counter::Preemptions, 30.0);
    assert!(full_without_harm.message(FindingKind::KvCacheFull).unwrap().contains("30 preemptions in 200 requests"));
}

#[test]
fn cache_misses_are_found_from_the_usage_counts_or_the_servers_counters() {
    let mut simulation = NO_CACHE.run();
    assert_eq!(simulation.kinds(), [FindingKind::CacheMisses]);
    simulation.records.iter_mut().for_each(|record| record.cached_tokens = None);
    let message = simulation.message(FindingKind::CacheMisses).unwrap();
    assert!(message.contains("held 0% of the prompt tokens, and an unbounded one would have held 80%"), "{message}");
    assert_eq!(simulation.without_counters().kinds(), []);
}

#[test]
fn no_cache_could_have_helped_unshared_or_tiny_or_simultaneous_prompts() {
    for server in [
        SimulatedServer { shared_ratio: 0.0, ..NO_CACHE },
        SimulatedServer { prompt_tokens: 20, ..NO_CACHE },
        SimulatedServer { requests: 30, arrival_gap_ms: 0.1, ..NO_CACHE },
    ] {
        assert_eq!(server.run().message(FindingKind::CacheMisses), None);
    }
    let measured = NO_CACHE.run().measure();
    let MeasuredCase { case, stats } = &measured;
    assert_eq!(find_all(Evidence { case, stats, server: &measured.view(), is_cache_turned_off: true }), []);
}

#[test]
fn a_slower_or_busier_replica_is_found() {
    for (second, expected) in [
        (SimulatedServer { step_ms: 25, ..HEALTHY }, "The replica second had a median TPOT"),
        (FEW_SLOTS, "The replica second had a median TTFT"),
        (SimulatedServer { requests: 40, ..HEALTHY }, "The replica first served 210000 tokens in 200 requests"),
        (SimulatedServer { prompt_tokens: 4000, step_ms: 25, ..HEALTHY }, "The replica second served"),
    ] {
        let message = replicas(HEALTHY, second).message(FindingKind::ReplicaImbalance).unwrap();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn pauses_for_prompts_are_found_and_other_pauses_are_not() {
    for seed in SEEDS {
        let message = SimulatedServer { seed, ..SLOW_PREFILL }.run().message(FindingKind::PrefillStalls).unwrap();
        assert!(message.contains("a typical pause was 110 ms, and the usual gap 10 ms"), "{message}");

        for freezing in [HEALTHY, FEW_SLOTS, SimulatedServer { arrival_gap_ms: 20.0, prefill_ms: 0, ..HEALTHY }] {
            let simulation = SimulatedServer { seed, freeze_share: 0.1, ..freezing }.run();
            assert_eq!(simulation.message(FindingKind::PrefillStalls), None, "{seed}");
        }
    }
    let one_at_a_time = SimulatedServer { slots: 1, ..SLOW_PREFILL };
    assert_eq!(one_at_a_time.run().message(FindingKind::PrefillStalls), None);
}
