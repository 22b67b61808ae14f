//! A simulated target on tokio's paused clock, so that the arithmetic is exact.

use std::time::Duration;

use tokio::time::sleep_until;

use super::*;
use crate::{
    analysis::{CaseLoad, CasePlan, CaseStats, CaseSummary, ClientLoad},
    record::{Outcome, Phase, Record, RequestedLengths},
    request::{Event, FailureKind, Usage},
    spec::{Arrival, HumanDuration},
    target::{CacheResetOutcome, CacheResetRequest, Sink},
    text::Tokenizer,
    workload::Entry,
};

/// Every request gets these events, at these milliseconds after it is started.
struct Script(Vec<(u64, Event)>);

impl Target for Script {
    type Request = ();

    const IS_REMOTE: bool = true;

    fn prepare(&self, _: &Entry, _: usize, _: &CacheResetOutcome) -> crate::Result<()> {
        Ok(())
    }

    async fn clear_cache(&self, _: &CacheResetRequest) -> CacheResetOutcome {
        CacheResetOutcome::Absent
    }

    async fn send(&self, (): &(), sink: &impl Sink) {
        let start = Instant::now();
        for (after, event) in self.0.clone() {
            sleep_until(start + Duration::from_millis(after)).await;
            if sink(Instant::now(), event).is_break() {
                break;
            }
        }
    }
}

pub(crate) fn pace_by_timer(
    schedule: arrivals::ArrivalSchedule,
) -> tokio::sync::mpsc::UnboundedReceiver<(Instant, usize)> {
    let ((sender, receiver), start) = (tokio::sync::mpsc::unbounded_channel(), Instant::now());
    tokio::spawn(async move {
        for (offset, index) in schedule {
            sleep_until(start + offset).await;
            let _ = sender.send((start + offset, index));
        }
    });
    receiver
}

fn output(text: &str) -> Event {
    Event::Output(text.into())
}

fn finished(reason: &str) -> Event {
    Event::Finished(reason.into())
}

fn counted(tokens: u64) -> Event {
    Event::Usage(Usage { output: Some(tokens), ..Usage::default() })
}

fn driver(events: Vec<(u64, Event)>) -> LoadDriver<Script> {
    LoadDriver {
        target: Script(events),
        timeouts: Timeouts::default(),
        seed: 0,
        interrupt: Interrupt::default(),
        pacer: pace_by_timer,
    }
}

async fn play(driver: LoadDriver<Script>, pace: Pace, requests: usize) -> (Vec<Record>, CaseSummary) {
    let (records, case, _) = play_for(driver, pace, requests, None).await;
    (records, case)
}

/// Also says whether the requests ran out.
async fn play_for(
    driver: LoadDriver<Script>,
    pace: Pace,
    count: usize,
    duration: Option<Duration>,
) -> (Vec<Record>, CaseSummary, bool) {
    let ((traces, received), origin, label) =
        (mpsc::channel(), Instant::now(), PhaseId { repeat: 0, phase: Phase::Measured });
    let ran_out = Arc::new(driver)
        .drive(PhaseRun {
            label,
            pace,
            extent: PhaseLimits { entries: count, duration, timestamps: Vec::new() },
            requests: vec![(); count],
            share: ShardShare::WHOLE,
            traces,
        })
        .await;
    let asked = RequestedLengths { input_tokens: 2, output_tokens: 4, ..RequestedLengths::default() };
    let records: Vec<_> =
        received.iter().map(|trace| trace.into_record("case", asked, origin, &Tokenizer::bytes()).unwrap()).collect();
    let mut account = CaseStats::new(&plan(pace), None);
    records.iter().for_each(|record| account.add(record));
    (records, account.summarize(&plan(pace)), ran_out)
}

fn plan(pace: Pace) -> CasePlan {
    let load = CaseLoad { pace, requests: None, duration_s: None, warmup: 0, repeats: 1, stream: true, grammar: false };
    CasePlan::new("case", None, load)
}

const ALONE: Pace = Pace::Closed { concurrency: 1 };

#[tokio::test(start_paused = true)]
async fn each_metric_is_its_definition() {
    let events = vec![
        (5, Event::Sent),
        (20, Event::Alive),
        (55, output("a")),
        (65, output("bc")),
        (85, output("d")),
        (100, counted(4)),
        (100, finished("length")),
    ];
    let (_, case) = play(driver(events), Pace::Closed { concurrency: 2 }, 6).await;
    let metrics = case.pooled.metrics;
    let means = [
        metrics.send_delay_ms,
        metrics.ttft_ms,
        metrics.ttft_from_due_ms,
        metrics.tpot_ms,
        metrics.latency_ms,
        metrics.latency_from_due_ms,
    ];
    assert_eq!(means.map(|one| one.unwrap().mean), [5.0, 50.0, 55.0, 10.0, 80.0, 85.0]);
    let gaps = metrics.itl_ms.unwrap();
    assert_eq!((gaps.count, gaps.min, gaps.max), (12, 10.0, 20.0));
    assert_eq!(
        [case.pooled.duration_s, metrics.requests_per_s, metrics.output_tokens_per_s, metrics.total_tokens_per_s],
        [0.3, 20.0, 80.0, 120.0].map(Some)
    );
    assert_eq!((metrics.cached_tokens, metrics.cached_ratio, metrics.output_length_ratio), (None, None, Some(1.0)));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_turn_shows_in_the_latency_from_due() {
    let events = vec![(0, Event::Sent), (500, output("a")), (500, finished("stop"))];
    let (_, case) =
        play(driver(events), Pace::Open { rate: 10.0, arrival: Arrival::Constant, max_concurrency: Some(1) }, 8).await;
    let metrics = case.pooled.metrics;
    assert_eq!(
        [metrics.latency_ms, metrics.latency_from_due_ms, metrics.send_delay_ms].map(|one| one.unwrap().max),
        [500.0, 3300.0, 2800.0]
    );
    assert_eq!((metrics.tpot_ms, metrics.itl_ms), (None, None));
    assert_eq!(
        (metrics.offered_requests_per_s, metrics.sent_requests_per_s, metrics.peak_concurrency),
        (Some(10.0), Some(2.0), Some(1))
    );
}

#[tokio::test(start_paused = true)]
async fn an_open_loop_does_not_wait_for_a_slow_target() {
    let events = vec![(0, Event::Sent), (9000, output("a")), (9000, finished("stop"))];
    let (_, case) =
        play(driver(events), Pace::Open { rate: 10.0, arrival: Arrival::Constant, max_concurrency: None }, 11).await;
    assert_eq!((case.pooled.metrics.send_delay_ms.unwrap().max, case.pooled.duration_s), (0.0, Some(10.0)));
}

#[tokio::test(start_paused = true)]
async fn a_duration_ends_the_sending_and_what_is_in_flight_drains() {
    let queued = Pace::Open { rate: 10.0, arrival: Arrival::Constant, max_concurrency: Some(1) };
    for (pace, entries, expected) in [
        (Pace::Closed { concurrency: 2 }, 99, (8, 1.2, false)),
        (ALONE, 3, (3, 0.9, true)),
        (queued, 99, (10, 3.0, false)),
    ] {
        let events = vec![(0, Event::Sent), (300, output("a")), (300, finished("stop"))];
        let (_, case, ran_out) = play_for(driver(events), pace, entries, Some(Duration::from_secs(1))).await;
        assert_eq!((case.pooled.requests.ok, case.pooled.duration_s.unwrap(), ran_out), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn hidden_reasoning_is_output_but_does_not_shorten_tpot() {
    let usage = Event::Usage(Usage { output: Some(103), reasoning: Some(100), ..Usage::default() });
    let events = vec![
        (0, Event::Sent),
        (900, output("a")),
        (910, output("b")),
        (920, output("c")),
        (920, usage),
        (920, finished("stop")),
    ];
    let metrics = play(driver(events), ALONE, 1).await.1.pooled.metrics;
    assert_eq!([metrics.tpot_ms, metrics.output_tokens].map(|one| one.unwrap().mean), [10.0, 103.0]);
}

#[tokio::test(start_paused = true)]
async fn an_end_token_that_was_counted_and_not_sent_is_no_step_and_the_answer_follows_the_thinking() {
    let texts = ["<think>", "hm", "</think>", "\n\n", "Yes"];
    let mut events = vec![(0, Event::Sent)];
    events.extend((100..).step_by(10).zip(texts.map(output)));
    events.extend([(150, counted(6)), (150, finished("stop"))]);
    let metrics = play(driver(events), ALONE, 1).await.1.pooled.metrics;
    let means = [metrics.ttft_ms, metrics.answer_ttft_ms, metrics.tpot_ms].map(|one| one.unwrap().mean);
    assert_eq!(means, [100.0, 140.0, 10.0]);
}

#[tokio::test(start_paused = true)]
async fn cached_tokens_are_never_more_than_the_prompt() {
    let usage = Event::Usage(Usage { input: Some(2), cached: Some(16), ..Usage::default() });
    let events = vec![(0, Event::Sent), (1, output("a")), (1, usage), (1, finished("length"))];
    assert_eq!(play(driver(events), ALONE, 1).await.1.pooled.metrics.cached_ratio, Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn a_count_that_both_the_chunks_and_the_text_contradict_gives_no_tpot_or_token_rate() {
    let mut events = vec![(0, Event::Sent)];
    events.extend((1..=32).map(|token| (20 * token, output("a"))));
    events.extend([(640, counted(64)), (640, finished("length"))]);
    let metrics = play(driver(events), ALONE, 1).await.1.pooled.metrics;
    assert_eq!((metrics.tpot_ms, metrics.output_tokens_per_s), (None, None));
}

#[test]
fn a_client_is_doubted_for_stalls_or_a_full_core_and_not_for_a_hiccup() {
    for (seconds, cpu, stalled_ms, words) in
        [(60.0, 0.5, 200.0, None), (10.0, 0.5, 200.0, Some("lagged")), (10.0, 0.97, 0.0, Some("short of CPU"))]
    {
        let client = Some(ClientLoad { seconds, cpu_share: Some(cpu), max_lag_ms: stalled_ms, stalled_ms });
        let plan = CasePlan { client, ..plan(ALONE) };
        let case = CaseStats::new(&plan, None).summarize(&plan);
        assert_eq!(
            case.doubts.iter().map(|doubt| doubt.reason.contains(words.unwrap_or("?"))).collect::<Vec<_>>(),
            vec![true; words.iter().len()]
        );
    }
}

#[test]
fn arrivals_have_exactly_their_rate_and_about_their_spread() {
    let times = |arrival, entries, seconds: Option<u64>| -> Vec<f64> {
        let extent = PhaseLimits { entries, duration: seconds.map(Duration::from_secs), timestamps: Vec::new() };
        let (pace, label) =
            (Pace::Open { rate: 50.0, arrival, max_concurrency: None }, PhaseId { repeat: 0, phase: Phase::Measured });
        schedule(pace, 3, label, &extent).unwrap().take(entries).map(|(at, _)| at.as_secs_f64()).collect()
    };
    for (arrival, variation) in [(Arrival::Constant, 0.0), (Arrival::Poisson, 1.0), (Arrival::Burstiness(0.25), 2.0)] {
        assert_eq!([times(arrival, 101, None)[100], times(arrival, 999, Some(2))[100]], [2.0, 2.0]);
        assert_eq!(times(arrival, 1, None), [0.0]);
        let times = times(arrival, 50_001, None);
        let deviation =
            (times.windows(2).map(|pair| (pair[1] - pair[0] - 0.02).powi(2)).sum::<f64>() / 50_000.0).sqrt();
        assert!((deviation / 0.02 - variation).abs() < 0.05, "{arrival:?}: {deviation}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_succeeds_only_on_evidence() {
    for (events, expected) in [
        (vec![output("a")], Some(FailureKind::Incomplete)),
        (vec![finished("stop")], Some(FailureKind::Empty)),
        (vec![counted(0), finished("stop")], Some(FailureKind::Empty)),
        (vec![output("a"), finished("abort")], Some(FailureKind::Server)),
        (vec![output("a"), finished("insufficient_system_resource")], Some(FailureKind::Server)),
        (vec![output("a"), finished("content_filter")], Some(FailureKind::Server)),
        (vec![output("a"), finished("some_new_reason")], Some(FailureKind::Server)),
        (vec![output("abcd"), finished("some_new_reason")], None),
        (vec![counted(3), finished("length")], None),
    ] {
        let (records, case) =
            play(driver([Event::Sent].into_iter().chain(events).map(|event| (1, event)).collect()), ALONE, 1).await;
        assert_eq!(records[0].error.as_ref().map(|error| error.kind), expected);
        assert_eq!(
            (case.pooled.metrics.latency_ms.is_some(), case.pooled.metrics.error_rate),
            (expected.is_none(), Some(expected.map_or(0.0, |_| 1.0)))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_timeout_fires_at_its_time() {
    let [connect, first_token, stall, request] = [1, 4, 2, 9].map(HumanDuration::seconds);
    let trickle = |event: Event| (1..20).map(move |second| (second * 1000, event.clone()));
    for (events, name, at) in [
        (vec![(99_000, Event::Sent)], "connect", 1000),
        ([(500, Event::Sent)].into_iter().chain(trickle(Event::Alive)).collect(), "first_token", 4500),
        (vec![(0, Event::Sent), (100, output("a")), (1900, output("b")), (99_000, output("c"))], "stall", 3900),
        ([(0, Event::Sent)].into_iter().chain(trickle(output("a"))).collect(), "request", 9000),
    ] {
        let (records, _) = play(
            LoadDriver { timeouts: Timeouts { connect, first_token, stall, request }, ..driver(events) },
            ALONE,
            1,
        )
        .await;
        assert!(records[0].error.as_ref().unwrap().message.contains(name));
        assert_eq!(records[0].done_ns, at * 1_000_000, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_interrupt_drains_briefly_and_counts_only_what_ended() {
    for (service, outcome, attempted) in [(1500, Outcome::Ok, 1), (50_000, Outcome::Cancelled, 0)] {
        let driver = driver(vec![(0, Event::Sent), (service, output("a")), (service, finished("stop"))]);
        let interrupt = driver.interrupt.clone();
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            interrupt.request()
        });
        let (records, case) = play(driver, ALONE, 5).await;
        assert_eq!((records.len(), records[0].outcome, case.pooled.requests.attempted), (1, outcome, attempted));
    }
}
