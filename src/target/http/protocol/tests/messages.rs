//! Tests of the Messages API's replies.

use serde_json::{Value, json};

use super::{assert_fails, assert_only_the_whole_body_succeeds, decode, finished, may_succeed, stream};
use crate::{
    request::{Event, FailureKind, FinishKind, Usage},
    target::MessagesDecoder,
};

const PROMPT_USAGE: Usage = Usage { input: Some(123), output: None, cached: Some(100), reasoning: None };

fn events_of(body: &str) -> Vec<Event> {
    decode(MessagesDecoder::default(), &[body.as_bytes()])
}

fn usage(output_tokens: u64) -> Value {
    json!({
        "input_tokens": 3, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20,
        "output_tokens": output_tokens,
    })
}

fn start() -> Value {
    json!({"type": "message_start", "message": {"content": [], "stop_reason": null, "usage": usage(1)}})
}

fn delta(delta: Value) -> Value {
    json!({"type": "content_block_delta", "index": 0, "delta": delta})
}

/// Returns a stream of one token, which ends with this reason and these counts.
fn ending_with(reason: Value, usage: Value) -> String {
    stream(&[
        start(),
        delta(json!({"type": "text_delta", "text": "a"})),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

#[test]
fn a_stream_gives_each_delta_and_succeeds_only_with_its_stop_event() {
    let body = stream(&[
        start(),
        json!({"type": "content_block_start", "content_block": {"type": "thinking", "thinking": ""}}),
        json!({"type": "ping"}),
        delta(json!({"type": "thinking_delta", "thinking": "hm"})),
        delta(json!({"type": "signature_delta", "signature": "abc"})),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "content_block_start", "content_block": {"type": "text", "text": ""}}),
        delta(json!({"type": "text_delta", "text": "東京"})),
        json!({"type": "content_block_start", "content_block": {"type": "tool_use", "name": "f", "input": {}}}),
        delta(json!({"type": "input_json_delta", "partial_json": ""})),
        delta(json!({"type": "input_json_delta", "partial_json": "{}"})),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}}),
        json!({"type": "message_stop"}),
    ]);
    let expected = [
        Event::Usage(PROMPT_USAGE),
        Event::Reasoning("hm".into()),
        Event::Text("東京".into()),
        Event::ToolCall("f".into()),
        Event::ToolCall("{}".into()),
        Event::Usage(Usage { output: Some(9), ..PROMPT_USAGE }),
        finished("tool_use", FinishKind::Natural),
    ];
    assert_eq!(events_of(&body), expected);
    assert_only_the_whole_body_succeeds::<MessagesDecoder>(&body);
}

#[test]
fn a_whole_reply_has_all_its_blocks() {
    let content = json!([
        {"type": "thinking", "thinking": "hm"},
        {"type": "text", "text": "a"},
        {"type": "tool_use", "name": "f", "input": {"x": 1}},
    ]);
    let body =
        json!({"type": "message", "content": content, "stop_reason": "max_tokens", "usage": usage(9)}).to_string();
    let expected = [
        Event::WholeReply(r#"hmaf{"x":1}"#.into()),
        Event::Usage(Usage { output: Some(9), ..PROMPT_USAGE }),
        finished("max_tokens", FinishKind::AtLimit),
    ];
    assert_eq!(events_of(&body), expected);
    assert_only_the_whole_body_succeeds::<MessagesDecoder>(&body);
}

#[test]
fn later_counts_of_the_prompt_replace_the_first_unless_they_are_zeros() {
    for (last_usage, input, cached) in [
        (usage(5), 123, 100),
        (json!({"input_tokens": 0, "cache_read_input_tokens": 0, "output_tokens": 5}), 123, 100),
        (json!({"input_tokens": 0, "cache_read_input_tokens": 110, "output_tokens": 5}), 130, 110),
    ] {
        let expected = Usage { input: Some(input), output: Some(5), cached: Some(cached), reasoning: None };
        assert_eq!(events_of(&ending_with(json!("end_turn"), last_usage))[2], Event::Usage(expected));
    }
}

#[test]
fn a_refusal_or_a_missing_stop_reason_is_no_success() {
    for reason in [json!("refusal"), Value::Null] {
        assert!(!may_succeed(&events_of(&ending_with(reason, usage(5)))));
    }
}

#[test]
fn errors_and_malformed_events_inside_a_200_are_failures() {
    let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "boom"}});
    for body in [stream(&[start(), error.clone()]), format!("data: {error}\n\n"), error.to_string()] {
        assert_fails::<MessagesDecoder>(&body, FailureKind::Server, "boom");
    }
    for (body, words) in [
        (&*stream(&[delta(json!({"type": "text_delta", "text": 7}))]), "not one of this protocol"),
        ("data: {\"type\":\"content_block_delta\"}\n\n", "lacks"),
        ("data: {\"choices\":[{\"text\":\"a\"}]}\n\n", "choices"),
        ("<html>boom</html>", "boom"),
    ] {
        assert_fails::<MessagesDecoder>(body, FailureKind::Protocol, words);
    }
}
