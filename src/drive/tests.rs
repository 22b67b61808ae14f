//! Tests of the load loops against a scripted target. They run on tokio's paused clock, so every time is exact.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use tokio::{
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::{Instant, sleep_until},
};

use super::{
    arrivals::{ArrivalSchedule, DueSession},
    *,
};
use crate::{
    analysis::{CaseLoad, CasePlan, CaseStats, CaseSummary, StatsOptions, summarize_case},
    case_key::CaseKey,
    interrupt::Interrupt,
    record::{Outcome, Phase, Record, RequestedLengths},
    request::{Event, FailureKind, Finish, Usage},
    spec::{Arrival, HumanDuration, Pace, Timeouts},
    target::{CacheResetOutcome, CacheResetRequest, Sink, Target},
    text::Tokenizer,
    workload::Entry,
};

const ONE_STREAM: Pace = Pace::Closed { concurrency: 1 };
const MEASURED: PhaseId = PhaseId { repeat: 0, phase: Phase::Measured };

/// A target that answers every request with these events, each at its number of milliseconds after the start.
struct ScriptedTarget(Vec<(u64, Event)>);

impl Target for ScriptedTarget {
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
        for (after_ms, event) in self.0.clone() {
            sleep_until(start + Duration::from_millis(after_ms)).await;
            if sink(Instant::now(), event).is_break() {
                break;
            }
        }
    }
}

/// A pacer that follows tokio's clock, which a test can pause.
pub(crate) fn pace_by_timer(schedule: ArrivalSchedule) -> UnboundedReceiver<DueSession> {
    let (sender, receiver) = unbounded_channel();
    let start = Instant::now();
    tokio::spawn(async move {
        for arrival in schedule {
            let due = start + arrival.offset;
            sleep_until(due).await;
            let _ = sender.send(DueSession { due, session: arrival.session });
        }
    });
    receiver
}

/// The results of one measured phase.
pub(crate) struct Measured {
    pub records: Vec<Record>,
    pub stats: CaseStats,
    pub case: CaseSummary,
    pub end: PhaseEnd,
}

/// Sends one measured phase, and summarizes it as a case of its own.
pub(crate) async fn measure<T: Target>(
    driver: &Arc<LoadDriver<T>>,
    pace: Pace,
    duration: Option<Duration>,
    feed: Vec<FeedItem<T::Request>>,
    options: StatsOptions,
) -> Measured {
    let (sender, ended_requests) = mpsc::channel();
    let context = RecordContext {
        case: CaseKey::new("case", None),
        shard: 0,
        origin: Instant::now(),
        tokenizer: &Tokenizer::bytes(),
    };
    let phase = PhaseRun {
        id: MEASURED,
        pace,
        limits: PhaseLimits { entries: feed.len(), duration, timestamps_ms: Vec::new() },
        share: ShardShare::WHOLE,
        feed: Arc::new(feed.into_iter().collect()),
        ended_requests: sender,
    };
    let end = driver.drive(phase).await;

    let records: Vec<_> = ended_requests.iter().map(|state| state.into_record(context).unwrap()).collect();
    let load = CaseLoad {
        pace,
        requests: None,
        duration_s: None,
        warmup: 0,
        repeats: 1,
        stream: true,
        grammar: false,
        counts_sessions: false,
        repeat_range: None,
    };
    let mut stats = CaseStats::new(load, options);
    for record in &records {
        stats.add(record);
    }
    let case = summarize_case(&CasePlan::new(context.case, load), &stats);
    Measured { records, stats, case, end }
}

fn output(text: &str) -> Event {
    Event::Text(text.into())
}

fn finished(reason: &str) -> Event {
    Event::Finished(Finish::from_common_reason(reason))
}

fn counted(tokens: u64) -> Event {
    Event::Usage(Usage { output: Some(tokens), ..Usage::default() })
}

fn driver(events: Vec<(u64, Event)>) -> LoadDriver<ScriptedTarget> {
    LoadDriver {
        target: Arc::new(ScriptedTarget(events)),
        timeouts: Timeouts::default(),
        seed: 0,
        interrupt: Interrupt::default(),
        pacer: pace_by_timer,
    }
}

/// Returns a feed of requests for two input and four output tokens.
fn independent(count: usize) -> Vec<FeedItem<()>> {
    let lengths = RequestedLengths { input_tokens: 2, output_tokens: 4, ..RequestedLengths::default() };
    let prepared = |line| PreparedRequest { request: (), entry: EntryInfo { line, lengths, ..EntryInfo::default() } };
    (0..count).map(prepared).map(Box::new).map(FeedItem::Request).collect()
}

async fn send(driver: LoadDriver<ScriptedTarget>, pace: Pace, requests: usize) -> Measured {
    measure(&Arc::new(driver), pace, None, independent(requests), StatsOptions::default()).await
}

#[tokio::test(start_paused = true)]
async fn each_metric_is_its_definition() {
    let events = vec![
        (5, Event::Sent),
        (20, Event::Heartbeat),
        (55, output("a")),
        (65, output("bc")),
        (85, output("d")),
        (100, counted(4)),
        (100, finished("length")),
    ];
    let case = send(driver(events), Pace::Closed { concurrency: 2 }, 6).await.case;
    let metrics = case.pooled.metrics;
    let means = [
        metrics.send_delay_ms,
        metrics.ttft_ms,
        metrics.ttft_from_due_ms,
        metrics.tpot_ms,
        metrics.latency_ms,
        metrics.latency_from_due_ms,
    ];
    assert_eq!(means.map(|distribution| distribution.unwrap().mean), [5.0, 50.0, 55.0, 10.0, 80.0, 85.0]);
    let gaps = metrics.itl_ms.unwrap();
    assert_eq!((gaps.count, gaps.min, gaps.max), (12, 10.0, 20.0));
    assert_eq!(
        [case.pooled.duration_s, metrics.requests_per_s, metrics.output_tokens_per_s, metrics.total_tokens_per_s],
        [0.3, 20.0, 80.0, 120.0].map(Some)
    );
    assert_eq!((metrics.cached_tokens, metrics.cached_ratio, metrics.output_length_ratio), (None, None, Some(1.0)));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_max_concurrency_shows_in_the_latency_from_due() {
    let events = vec![(0, Event::Sent), (500, output("a")), (500, finished("stop"))];
    let case = send(driver(events), Pace::Open { rate: 10.0, arrival: Arrival::Constant, max_concurrency: Some(1) }, 8)
        .await
        .case;
    let metrics = case.pooled.metrics;
    assert_eq!(
        [metrics.latency_ms, metrics.latency_from_due_ms, metrics.send_delay_ms]
            .map(|distribution| distribution.unwrap().max),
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
    let case = send(driver(events), Pace::Open { rate: 10.0, arrival: Arrival::Constant, max_concurrency: None }, 11)
        .await
        .case;
    assert_eq!((case.pooled.metrics.send_delay_ms.unwrap().max, case.pooled.duration_s), (0.0, Some(10.0)));
}

#[tokio::test(start_paused = true)]
async fn a_duration_ends_the_sending_and_what_is_in_flight_drains() {
    let queued = Pace::Open { rate: 10.0, arrival: Arrival::Constant, max_concurrency: Some(1) };
    for (pace, entries, expected) in [
        (Pace::Closed { concurrency: 2 }, 99, (8, 1.2, PhaseEnd::Normal)),
        (ONE_STREAM, 3, (3, 0.9, PhaseEnd::OutOfEntries)),
        (queued, 99, (10, 3.0, PhaseEnd::Normal)),
    ] {
        let events = vec![(0, Event::Sent), (300, output("a")), (300, finished("stop"))];
        let driver = Arc::new(driver(events));
        let duration = Some(Duration::from_secs(1));
        let Measured { case, end, .. } =
            measure(&driver, pace, duration, independent(entries), StatsOptions::default()).await;
        assert_eq!((case.pooled.requests.ok, case.pooled.duration_s.unwrap(), end), expected);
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
    let metrics = send(driver(events), ONE_STREAM, 1).await.case.pooled.metrics;
    assert_eq!([metrics.tpot_ms, metrics.output_tokens].map(|distribution| distribution.unwrap().mean), [10.0, 103.0]);
}

#[tokio::test(start_paused = true)]
async fn an_end_token_that_was_counted_and_not_sent_is_no_step_and_the_answer_follows_the_thinking() {
    let texts = ["<think>", "hm", "</think>", "\n\n", "Yes"];
    let mut events = vec![(0, Event::Sent)];
    events.extend((100..).step_by(10).zip(texts.map(output)));
    events.extend([(150, counted(6)), (150, finished("stop"))]);
    let metrics = send(driver(events), ONE_STREAM, 1).await.case.pooled.metrics;
    let means =
        [metrics.ttft_ms, metrics.answer_ttft_ms, metrics.tpot_ms].map(|distribution| distribution.unwrap().mean);
    assert_eq!(means, [100.0, 140.0, 10.0]);
}

#[tokio::test(start_paused = true)]
async fn cached_tokens_are_never_more_than_the_prompt() {
    let usage = Event::Usage(Usage { input: Some(2), cached: Some(16), ..Usage::default() });
    let events = vec![(0, Event::Sent), (1, output("a")), (1, usage), (1, finished("length"))];
    assert_eq!(send(driver(events), ONE_STREAM, 1).await.case.pooled.metrics.cached_ratio, Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn a_count_that_both_the_chunks_and_the_text_contradict_gives_no_tpot_or_token_rate() {
    let mut events = vec![(0, Event::Sent)];
    events.extend((1..=32).map(|token| (20 * token, output("a"))));
    events.extend([(640, counted(64)), (640, finished("length"))]);
    let metrics = send(driver(events), ONE_STREAM, 1).await.case.pooled.metrics;
    assert_eq!((metrics.tpot_ms, metrics.output_tokens_per_s), (None, None));
}

#[test]
fn arrivals_have_exactly_their_rate_and_about_their_spread() {
    let times = |arrival, entries, seconds: Option<u64>| -> Vec<f64> {
        let limits = PhaseLimits { entries, duration: seconds.map(Duration::from_secs), timestamps_ms: Vec::new() };
        let pace = Pace::Open { rate: 50.0, arrival, max_concurrency: None };
        let schedule = arrival_schedule(pace, 3, MEASURED, &limits).unwrap();
        schedule.take(entries).map(|arrival| arrival.offset.as_secs_f64()).collect()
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
        let Measured { records, case, .. } =
            send(driver([Event::Sent].into_iter().chain(events).map(|event| (1, event)).collect()), ONE_STREAM, 1)
                .await;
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
        ([(500, Event::Sent)].into_iter().chain(trickle(Event::Heartbeat)).collect(), "first_token", 4500),
        (vec![(0, Event::Sent), (100, output("a")), (1900, output("b")), (99_000, output("c"))], "stall", 3900),
        ([(0, Event::Sent)].into_iter().chain(trickle(output("a"))).collect(), "request", 9000),
    ] {
        let Measured { records, .. } = send(
            LoadDriver { timeouts: Timeouts { connect, first_token, stall, request }, ..driver(events) },
            ONE_STREAM,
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
        let Measured { records, case, .. } = send(driver, ONE_STREAM, 5).await;
        assert_eq!((records.len(), records[0].outcome, case.pooled.requests.attempted), (1, outcome, attempted));
    }
}

#[tokio::test(start_paused = true)]
async fn a_feed_gives_an_item_once_it_is_added_and_none_once_it_is_closed() {
    let feed = Feed::new(2);
    let add_late = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        feed.add(0, independent(1).remove(0));
        tokio::time::sleep(Duration::from_secs(1)).await;
        feed.close();
    };
    let (first, second, ()) = tokio::join!(feed.take(0), feed.take(1), add_late);
    assert!(first.is_some() && second.is_none());
    assert_eq!(feed.ready_count(), 0);
    assert_eq!(feed.late_count(), 2);
}
