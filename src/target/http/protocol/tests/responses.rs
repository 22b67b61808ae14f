//! Tests of the Responses API's replies.

use serde_json::{Value, json};

use super::{assert_fails, assert_only_the_whole_body_succeeds, decode, finished, may_succeed, stream};
use crate::{
    request::{Event, FailureKind, FinishKind, Usage},
    target::ResponsesDecoder,
};

const USAGE: Usage = Usage { input: Some(20), output: Some(9), cached: Some(16), reasoning: Some(4) };

fn events_of(body: &str) -> Vec<Event> {
    decode(ResponsesDecoder::default(), &[body.as_bytes()])
}

fn completed_response() -> Value {
    json!({
        "status": "completed", "error": null, "incomplete_details": null,
        "output": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]},
            {"type": "message", "content": [{"type": "output_text", "text": "東京"}, {"type": "refusal", "refusal": "no"}]},
            {"type": "function_call", "name": "f", "arguments": "{}"},
        ],
        "usage": {
            "input_tokens": 20, "input_tokens_details": {"cached_tokens": 16},
            "output_tokens": 9, "output_tokens_details": {"reasoning_tokens": 4},
        },
    })
}

fn text_delta() -> Value {
    json!({"type": "response.output_text.delta", "delta": "東京"})
}

#[test]
fn a_stream_gives_each_delta_once_and_succeeds_only_whole() {
    let body = stream(&[
        json!({"type": "response.created", "response": {"status": "in_progress", "output": [], "usage": null}}),
        json!({"type": "response.reasoning_summary_text.delta", "delta": "hm"}),
        json!({"type": "keepalive"}),
        json!({"type": "response.output_item.added", "item": {"type": "message", "content": []}}),
        text_delta(),
        json!({"type": "response.output_text.delta", "delta": ""}),
        json!({"type": "response.output_text.done", "text": "東京"}),
        json!({"type": "response.of_a_later_version.delta", "delta": {"stdout": "x"}}),
        json!({"delta": "no", "type": "response.refusal.delta"}),
        json!({"type": "response.output_item.added", "item": {"type": "function_call", "name": "f"}}),
        json!({"type": "response.function_call_arguments.delta", "delta": "{}"}),
        json!({"type": "response.output_item.done", "item": {"type": "function_call", "name": "f", "arguments": "{}"}}),
        json!({"type": "response.completed", "response": completed_response()}),
    ]);
    let expected = [
        Event::Reasoning("hm".into()),
        Event::Text("東京".into()),
        Event::BlankChunk,
        Event::Text("no".into()),
        Event::ToolCall("f".into()),
        Event::ToolCall("{}".into()),
        Event::Usage(USAGE),
        finished("completed", FinishKind::Natural),
    ];
    assert_eq!(events_of(&body), expected);
    assert_only_the_whole_body_succeeds::<ResponsesDecoder>(&body);
}

#[test]
fn output_that_came_in_no_delta_is_a_whole_reply() {
    let expected =
        [Event::WholeReply("hm東京nof{}".into()), Event::Usage(USAGE), finished("completed", FinishKind::Natural)];
    let last_event = json!({"type": "response.completed", "response": completed_response()});
    for body in [completed_response().to_string(), stream(&[last_event])] {
        assert_eq!(events_of(&body), expected);
        assert_only_the_whole_body_succeeds::<ResponsesDecoder>(&body);
    }
}

#[test]
fn only_the_limit_makes_an_incomplete_response_a_success() {
    let incomplete = |reason: &str| json!({"status": "incomplete", "incomplete_details": {"reason": reason}});
    for (event_type, response, expected) in [
        ("response.incomplete", incomplete("max_output_tokens"), finished("max_output_tokens", FinishKind::AtLimit)),
        ("response.completed", incomplete("max_output_tokens"), finished("max_output_tokens", FinishKind::AtLimit)),
        ("response.incomplete", incomplete("content_filter"), finished("content_filter", FinishKind::Failure)),
        ("response.completed", incomplete("other"), finished("other", FinishKind::Failure)),
        ("response.incomplete", json!({}), finished("incomplete", FinishKind::Unknown)),
        ("response.completed", json!({"status": "cancelled"}), finished("cancelled", FinishKind::Failure)),
        ("response.failed", json!({"status": "completed"}), finished("failed", FinishKind::Failure)),
    ] {
        let body = stream(&[text_delta(), json!({"type": event_type, "response": response})]);
        assert_eq!(events_of(&body).last(), Some(&expected), "{body}");
    }
    assert!(!may_succeed(&events_of(r#"{"status":"queued","output":[]}"#)));
    assert!(!may_succeed(&events_of(&(stream(&[text_delta()]) + "data: [DONE]\n\n"))));
}

#[test]
fn errors_and_malformed_events_inside_a_200_are_failures() {
    let failed = json!({"type": "response.failed", "response": {"status": "failed", "error": {"message": "boom"}}});
    for body in [
        &*stream(&[text_delta(), failed]),
        "data: {\"type\":\"error\",\"code\":\"server_error\",\"message\":\"boom\"}\n\n",
        "data: {\"error\":{\"message\":\"boom\"}}\n\n",
        r#"{"error":{"message":"boom"}}"#,
        r#"{"status":"completed","output":[],"error":{"message":"boom"}}"#,
    ] {
        assert_fails::<ResponsesDecoder>(body, FailureKind::Server, "boom");
    }
    for (body, words) in [
        ("data: {\"type\":\"response.output_text.delta\",\"delta\":7}\n\n", "not one of this protocol"),
        ("data: {\"type\":\"response.output_text.delta\"}\n\n", "no `delta`"),
        ("data: {\"type\":\"response.output_text.done\",\"text\":\n\n", "not one of this protocol"),
        ("data: {\"type\":\"response.completed\"}\n\n", "no `response`"),
        ("data: {\"choices\":[{\"text\":\"a\"}]}\n\n", "choices"),
        ("<html>boom</html>", "boom"),
    ] {
        assert_fails::<ResponsesDecoder>(body, FailureKind::Protocol, words);
    }
}
