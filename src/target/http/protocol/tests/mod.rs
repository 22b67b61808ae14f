//! Tests of the decoders with scripted replies, and the helpers that they share.

mod batches;
mod messages;
mod responses;

use http::StatusCode;
use serde_json::Value;

use super::Decoder;
use crate::{
    request::{Event, Failure, FailureKind, Finish, FinishKind},
    target::http::reader::BodyReader,
};

fn decode(decoder: impl Decoder + 'static, pieces: &[&[u8]]) -> Vec<Event> {
    let mut reader = BodyReader::new(StatusCode::OK, "", Box::new(decoder));
    let mut events = Vec::new();
    for piece in pieces {
        reader.push(piece, &mut |event| events.push(event)).unwrap();
    }
    reader.finish(&mut |event| events.push(event));
    // The tests of sessions cover the details.
    events.retain(|event| !matches!(event, Event::Detail(_)));
    events
}

/// Writes events as a stream, in which each is named after its `type`.
fn stream(events: &[Value]) -> String {
    events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())).collect()
}

fn finished(reason: &str, kind: FinishKind) -> Event {
    Event::Finished(Finish { reason: reason.into(), kind })
}

fn first_failure(events: &[Event]) -> Option<&Failure> {
    events.iter().find_map(|event| if let Event::Failed(failure) = event { Some(failure) } else { None })
}

fn may_succeed(events: &[Event]) -> bool {
    let is_good_finish = |event: &Event| matches!(event, Event::Finished(finish) if finish.kind != FinishKind::Failure);
    events.iter().any(is_good_finish) && first_failure(events).is_none()
}

/// Asserts that a body gives the same events however it is split into reads, and that no shorter body succeeds.
#[track_caller]
fn assert_only_the_whole_body_succeeds<D: Decoder + Default + 'static>(body: &str) {
    let body = body.as_bytes();
    let whole = decode(D::default(), &[body]);
    assert!(may_succeed(&whole), "{whole:?}");
    // The blank line after the last event holds nothing, and some servers leave it out.
    for cut in 0..body.trim_ascii_end().len() {
        assert_eq!(decode(D::default(), &[&body[..cut], &body[cut..]]), whole);
        assert!(!may_succeed(&decode(D::default(), &[&body[..cut]])), "cut at {cut}");
    }
}

#[track_caller]
fn assert_fails<D: Decoder + Default + 'static>(body: &str, kind: FailureKind, words: &str) {
    let events = decode(D::default(), &[body.as_bytes()]);
    let failure = first_failure(&events).unwrap_or_else(|| panic!("{body} gave {events:?}"));
    assert!(failure.kind == kind && failure.message.contains(words), "{body} gave {failure:?}");
}
