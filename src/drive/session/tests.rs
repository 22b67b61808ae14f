//! Tests of playing sessions against a target that keeps what it is sent.

use std::{
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{PlannedTurn, QueuedSession, SessionScript};
use crate::{
    case_key::CaseKey,
    drive::{
        arrivals::pace_by_thread,
        driver::{LoadDriver, PhaseRun},
        feed::FeedItem,
        phase::{PhaseId, PhaseLimits, ShardShare},
        reply::Reply,
        request_state::EntryInfo,
        to_record::RecordContext,
        turn_info::{ResentHistory, TurnCounts},
    },
    interrupt::Interrupt,
    record::{Outcome, Phase, Record},
    request::{Event, Failure, FailureKind, Finish, Message, Prompt, ReplyDetail, ToolCallPiece},
    spec::{Pace, Timeouts},
    target::{CacheResetOutcome, CacheResetRequest, SessionTurn, Sink, Target},
    text::Tokenizer,
    workload::{Entry, Session, Turn, TurnInput},
};

const AN_HOUR_MS: u64 = 3_600_000;

/// A target that answers with its request's last text in capitals. It fails `fail`, and has `meet` wait for another.
struct EchoTarget {
    conversations: Mutex<Vec<Vec<String>>>,
    meeting: tokio::sync::Barrier,
}

impl Target for EchoTarget {
    type Request = Vec<String>;

    const IS_REMOTE: bool = true;

    fn prepare(&self, entry: &Entry, _: usize, _: &CacheResetOutcome) -> crate::Result<Vec<String>> {
        Ok(entry.prompt.to_messages().iter().map(|message| message.text().into()).collect())
    }

    fn prepare_turn(&self, turn: &SessionTurn<Vec<String>>) -> crate::Result<Vec<String>> {
        Ok([turn.earlier.cloned().unwrap_or_default(), self.prepare(turn.entry, 0, turn.cache_reset)?].concat())
    }

    async fn clear_cache(&self, _: &CacheResetRequest) -> CacheResetOutcome {
        CacheResetOutcome::Absent
    }

    async fn send(&self, texts: &Vec<String>, sink: &impl Sink) {
        self.conversations.lock().unwrap().push(texts.clone());
        let _ = sink(Instant::now(), Event::Sent);
        let text = texts.last().unwrap();
        if text == "meet" {
            self.meeting.wait().await;
        }
        let end = match text.as_str() {
            "fail" => Event::Failed(Failure::new(FailureKind::Server, "no")),
            _ => Event::Finished(Finish::from_common_reason("stop")),
        };
        for event in [Event::Reasoning("hm".into()), Event::Text(text.to_uppercase()), end] {
            let _ = sink(Instant::now(), event);
        }
    }
}

fn delta(text: &str, waits_for: &[u32], think_ms: u64) -> Turn {
    Turn {
        input: TurnInput::Delta(vec![Message::new("user", text)]),
        input_length: text.len() as u32,
        output_length: 8,
        waits_for: waits_for.into(),
        think_time: Duration::from_millis(think_ms),
        extra: None,
        source_line: 0,
    }
}

fn whole(text: &str, waits_for: &[u32]) -> Turn {
    Turn { input: TurnInput::Whole(Prompt::Text(text.into())), ..delta(text, waits_for, 0) }
}

fn feed_item(index: usize, turns: Vec<Turn>) -> FeedItem<Vec<String>> {
    let plan = |turn: &Turn| {
        let mut entry = EntryInfo::default();
        entry.lengths.input_tokens = turn.input_length.into();
        PlannedTurn { entry, think_time: turn.think_time }
    };
    FeedItem::Session(Arc::new(QueuedSession::new(SessionScript {
        entry: Entry::new("", Prompt::Text(String::new()), 1, Default::default()),
        turns: turns.iter().map(plan).collect(),
        session: Arc::new(Session { turns }),
        index,
        name: index.to_string().into(),
        id: String::new(),
        routing_position: 0,
        cache_reset: CacheResetOutcome::Absent,
        salt: None,
        text_salter: None,
    })))
}

struct Played {
    /// The records, by session and then by turn.
    records: Vec<Record>,
    conversations: Vec<Vec<String>>,
}

/// Plays the sessions one at a time.
async fn play(sessions: Vec<Vec<Turn>>, duration: Option<Duration>, interrupt: Interrupt) -> Played {
    let target = Arc::new(EchoTarget { conversations: Mutex::default(), meeting: tokio::sync::Barrier::new(2) });
    let timeouts = Timeouts::default();
    let driver = Arc::new(LoadDriver { target: target.clone(), timeouts, seed: 0, interrupt, pacer: pace_by_thread });
    let tokenizer = &Tokenizer::bytes();
    let context = RecordContext { case: CaseKey::new("case", None), shard: 0, origin: Instant::now(), tokenizer };
    let (sender, ended_requests) = mpsc::channel();
    let phase = PhaseRun {
        id: PhaseId { repeat: 0, phase: Phase::Measured },
        pace: Pace::Closed { concurrency: 1 },
        limits: PhaseLimits { entries: sessions.len(), duration, timestamps_ms: Vec::new() },
        share: ShardShare::WHOLE,
        feed: Arc::new(sessions.into_iter().enumerate().map(|(index, turns)| feed_item(index, turns)).collect()),
        ended_requests: sender,
    };
    driver.drive(phase).await;

    let mut records: Vec<Record> = ended_requests.iter().map(|state| state.into_record(context).unwrap()).collect();
    records.sort_by_key(|record| (record.session.clone(), record.turn));
    let conversations = target.conversations.lock().unwrap().clone();
    Played { records, conversations }
}

fn outcomes(records: &[Record]) -> Vec<Outcome> {
    records.iter().map(|record| record.outcome).collect()
}

#[tokio::test]
async fn a_turn_resends_the_answers_and_is_due_its_think_time_after_the_reply() {
    let sessions = vec![vec![delta("a", &[], 0), delta("bb", &[0], 7), delta("c", &[1], 0)], vec![delta("d", &[], 0)]];
    let Played { records, conversations } = play(sessions, None, Interrupt::default()).await;
    assert_eq!(conversations[2], ["a", "A", "bb", "BB", "c"]);
    assert_eq!(records[1].due_ns, records[0].done_ns + 7_000_000);
    assert!(records[1].sent_ns >= Some(records[1].due_ns));
    assert_eq!(records[3].due_ns, records[2].done_ns);

    let lengths = |record: &Record| (record.requested.input_tokens, record.ideal_cached_tokens);
    assert_eq!(Vec::from_iter(records.iter().map(lengths)), [(1, None), (4, Some(2)), (7, Some(6)), (1, None)]);
}

#[tokio::test]
async fn sub_agents_run_beside_each_other_and_their_parent_waits_for_all() {
    let turns = vec![delta("a", &[], 0), whole("meet", &[0]), whole("meet", &[0]), delta("b", &[0, 1, 2], 0)];
    let Played { records, conversations } = play(vec![turns], None, Interrupt::default()).await;
    assert_eq!(conversations[1], ["meet"]);
    assert_eq!(conversations[3], ["a", "A", "b"]);
    assert_eq!(records[3].due_ns, records[1].done_ns.max(records[2].done_ns));
}

#[tokio::test]
async fn a_failed_turn_skips_the_turns_that_wait_or_think_and_the_next_session_starts() {
    let failing = vec![delta("a", &[], 0), delta("b", &[0], AN_HOUR_MS), whole("fail", &[0]), delta("c", &[2], 0)];
    let Played { records, .. } = play(vec![failing, vec![delta("d", &[], 0)]], None, Interrupt::default()).await;
    assert_eq!(outcomes(&records), [Outcome::Ok, Outcome::Skipped, Outcome::Failed, Outcome::Skipped, Outcome::Ok]);
    assert_eq!(records[4].due_ns, records[2].done_ns);
}

#[tokio::test]
async fn a_long_think_time_keeps_its_stream_until_the_duration_or_an_interrupt_ends_it() {
    let sessions = || vec![vec![delta("a", &[], 0), delta("b", &[0], AN_HOUR_MS)]; 2];
    let played = play(sessions(), Some(Duration::from_millis(200)), Interrupt::default()).await;
    assert_eq!(outcomes(&played.records), [Outcome::Ok, Outcome::CutOff]);
    assert_eq!(played.records[1].done_ns, played.records[0].due_ns + 200_000_000);

    let interrupt = Interrupt::default();
    let handle = interrupt.clone();
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_millis(50)).await;
        handle.request()
    });
    let played = play(sessions(), None, interrupt).await;
    assert!(played.records.iter().all(|record| record.turn == Some(1) && record.outcome == Outcome::Ok));
}

fn messages_after(events: &[Event], new_messages: Value) -> Value {
    let mut reply = Reply::default();
    events.iter().for_each(|event| reply.add(event));
    json!(reply.followed_by(&serde_json::from_value::<Vec<Message>>(new_messages).unwrap(), 1))
}

fn call_piece(index: u64, id: &str, name: &str, arguments: &str) -> Event {
    let piece = ToolCallPiece { index: Some(index), id: id.into(), name: name.into(), arguments: arguments.into() };
    ReplyDetail::ToolCall(piece).into()
}

#[test]
fn reasoning_between_tags_is_not_resent_and_an_answer_is_never_empty() {
    let answer = |text: &str| messages_after(&[Event::Text(text.into())], json!([]))[0]["content"].clone();
    assert_eq!(answer("<think>hm</think>\n\nYes "), "Yes ");
    assert_eq!(answer(" Yes"), " Yes");
    assert_eq!(answer("<think>hm"), "...");
}

#[test]
fn each_tool_call_has_one_result_whatever_the_model_called() {
    let result = json!({"role": "tool", "tool_call_id": "recorded", "content": "42"});
    let two_calls =
        [call_piece(0, "x", "f", "{\"a\""), call_piece(1, "y", "g", "{\"cut"), call_piece(0, "", "", ":1}")];
    let messages = messages_after(&two_calls, json!([result, {"role": "user", "content": "go"}]));
    let calls = &messages[0]["tool_calls"];
    assert_eq!(calls[0], json!({"id": "x", "type": "function", "function": {"name": "f", "arguments": "{\"a\":1}"}}));
    assert_eq!(calls[1]["function"]["arguments"], r#"{"text":"{\"cut"}"#);
    assert_eq!(messages[1], json!({"role": "tool", "content": "42", "tool_call_id": "x"}));
    assert_eq!(messages[2], json!({"role": "tool", "content": "ok", "tool_call_id": "y"}));
    assert_eq!(messages[3]["content"], "go");

    let messages = messages_after(&[Event::Text("no call".into())], json!([result]));
    assert_eq!(messages[0]["content"], "no call");
    assert_eq!(messages[0]["tool_calls"][0]["id"], messages[1]["tool_call_id"]);
}

#[test]
fn a_prompt_that_the_server_cut_short_does_not_shorten_the_history() {
    let counts = TurnCounts { counted_prompt: 100, expected_prompt: 150, output: Some(4), ..TurnCounts::default() };
    let history =
        ResentHistory { earlier_counts: Arc::new(counts.into()), reply_text: "abcd".into(), has_same_tools: true };
    let length = history.length(10, Some(100), &Tokenizer::bytes()).unwrap();
    assert_eq!((length.expected, length.cacheable), (154, 104));
}
