//! Tests of reading a reply's body, with the scripted streams of `tests/fixtures/streams.json` cut at every byte.

use http::StatusCode;
use serde_json::Value;

use super::{
    protocol::{Decoder, openai::OpenAiDecoder, tgi::TgiDecoder},
    reader::BodyReader,
};
use crate::{
    request::{Event, Usage},
    testing,
};

fn decode(decoder: Box<dyn Decoder>, status: StatusCode, pieces: &[&[u8]]) -> Vec<Event> {
    let mut reader = BodyReader::new(status, "", decoder);
    let mut events = Vec::new();
    for piece in pieces {
        reader.push(piece, &mut |event| events.push(event)).unwrap();
    }
    reader.finish(&mut |event| events.push(event));
    // The tests of sessions cover the details.
    events.retain(|event| !matches!(event, Event::Detail(_)));
    events
}

fn decode_openai(pieces: &[&[u8]]) -> Vec<Event> {
    decode(Box::<OpenAiDecoder>::default(), StatusCode::OK, pieces)
}

struct ScriptedStream {
    body: Vec<u8>,
    status: StatusCode,
    is_tgi: bool,
}

impl ScriptedStream {
    fn all() -> Vec<Self> {
        let json = std::fs::read(testing::fixture("streams.json")).unwrap();
        let scripts: Vec<Value> = serde_json::from_slice(&json).unwrap();
        scripts.iter().map(Self::from_script).collect()
    }

    fn from_script(script: &Value) -> Self {
        let writes = script["writes"].as_array().unwrap();
        let body: String = writes.iter().map(|write| write[1].as_str().unwrap()).collect();
        let status = StatusCode::from_u16(script["status"].as_u64().unwrap_or(200) as u16).unwrap();
        Self { body: body.into_bytes(), status, is_tgi: script["route"] == "tgi" }
    }

    fn decode(&self, pieces: &[&[u8]]) -> Vec<Event> {
        match self.is_tgi {
            true => decode(Box::<TgiDecoder>::default(), self.status, pieces),
            false => decode(Box::<OpenAiDecoder>::default(), self.status, pieces),
        }
    }
}

#[test]
fn a_read_may_end_at_any_byte() {
    for stream in ScriptedStream::all() {
        let body = &stream.body;
        let expected = stream.decode(&[body]);
        assert_eq!(stream.decode(&body.chunks(1).collect::<Vec<_>>()), expected);
        for cut in 0..body.len() {
            assert_eq!(stream.decode(&[&body[..cut], &body[cut..]]), expected);
        }
    }
}

#[test]
fn a_stream_that_ends_at_any_byte_is_never_a_success_with_less_output() {
    let outputs = |events: &[Event]| -> Vec<Event> {
        events.iter().filter(|event| matches!(event, Event::Text(_) | Event::ToolCall(_))).cloned().collect()
    };
    let is_success = |events: &[Event]| {
        events.iter().any(|event| matches!(event, Event::Finished(_)))
            && !events.iter().any(|event| matches!(event, Event::Failed(_)))
    };
    for stream in ScriptedStream::all() {
        let whole = stream.decode(&[&stream.body]);
        for cut in 0..stream.body.len() {
            let truncated = stream.decode(&[&stream.body[..cut]]);
            if is_success(&truncated) {
                assert!(is_success(&whole) && outputs(&truncated) == outputs(&whole), "{truncated:?}");
            }
        }
    }
}

/// LiteLLM sends the usage with an empty choice. For a reply of one token, that looks like a running count.
#[test]
fn the_usage_after_the_finish_reason_is_not_another_token() {
    let events = decode_openai(&[
        b"data: {\"choices\":[{\"delta\":{\"content\":\"a\"},\"finish_reason\":\"length\"}]}\n\n",
        b"data: {\"choices\":[{\"delta\":{}}],\"usage\":{\"completion_tokens\":1}}\n\n",
    ]);
    let chunks: Vec<_> = events.iter().filter(|event| matches!(event, Event::Text(_) | Event::BlankChunk)).collect();
    assert_eq!(chunks, [&Event::Text("a".into())]);
}

#[test]
fn unusual_spellings_of_messages_give_the_right_events() {
    let output = |text: &str| vec![Event::Text(text.into())];
    let counts = |output, reasoning| vec![Event::Usage(Usage { output, reasoning, ..Usage::default() })];
    for (data, expected) in [
        (
            &br#"{"choices":[{"delta":{"content":null,"tool_calls":[{"function":{"name":"f","arguments":"{"}}]}}]}"#[..],
            vec![Event::ToolCall("f{".into())],
        ),
        (br#"{"choices":[{"delta":{"reasoning":"a","reasoning_content":"a"}}]}"#, vec![Event::Reasoning("a".into())]),
        (
            br#"{"choices":[{"delta":{"content":[{"type":"thinking","thinking":[{"text":"a"}]}]}}]}"#,
            vec![Event::Reasoning("a".into())],
        ),
        (br#"{"choices":[{"delta":{"role":"assistant","content":""}}]}"#, vec![Event::Heartbeat]),
        (br#"{"choices":[{"delta":{"content":""}}]}"#, vec![Event::BlankChunk]),
        (br#"{"choices":[{"text":"","token_ids":[7]}]}"#, output("")),
        (
            br#"{"usage":{"prompt_tokens":9,"completion_tokens":2,"total_tokens":111,"cache_creation_input_tokens":100}}"#,
            vec![Event::Usage(Usage { input: Some(109), output: Some(2), ..Usage::default() })],
        ),
        (br#"{"usage":{"completion":8}}"#, counts(Some(8), None)),
        (br#"{"x_groq":{"usage":{"completion_tokens":8}}}"#, counts(Some(8), None)),
        (
            br#"{"usage":{"prompt_tokens":9,"completion_tokens":2,"total_tokens":17,"prompt_cache_hit_tokens":4}}"#,
            vec![Event::Usage(Usage { input: Some(9), output: Some(8), cached: Some(4), reasoning: Some(6) })],
        ),
        (br#"{"choices":[{"delta":{"content":[{"type":"text","text":"a"}]}}],"error":null}"#, output("a")),
        (br#"{"choices":[{"text":"\ud83d \ud83d\ude42 \\ud83d"}],"error":""}"#, output("\u{fffd} 🙂 \\ud83d")),
        (b"{\"choices\":[{\"text\":\"\xe6\x9d\"}]}", output("\u{fffd}")),
        (br#"{"choices":[{"index":0,"content_filter_results":{}}]}"#, vec![Event::Heartbeat]),
        (br#"{"choices":[{"index":1,"text":"a"}]}"#, output("a")),
        (br#"{"type":"ping"}"#, Vec::new()),
        (br#"{"choices":null,"usage":{"prompt_tokens":-1,"completion_tokens":4.0}}"#, counts(Some(4), None)),
        (
            br#"{"usage":{"completion_tokens":9,"completion_tokens_details":{"reasoning_tokens":5}}}"#,
            counts(Some(9), Some(5)),
        ),
    ] {
        assert_eq!(decode_openai(&[b"data: ", data, b"\n\n"]), expected);
    }
    for body in [
        "data: {\"object\":\"error\",\"message\":\"boom\"}\n\n",
        "data: {\"error\":\"boom\"}\n\n",
        "event: error\ndata: boom\n\n",
        "error: {\"message\":\"boom\"}\n\n",
        "data: boom\n\n",
        "\n{\"error\":{\"message\":\"boom\"}}",
        "<html>boom</html>",
        "Model went boom",
    ] {
        assert!(
            matches!(&decode_openai(&[body.as_bytes()])[..], [Event::Failed(failure)] if failure.message.contains("boom")),
            "{body}"
        );
    }
}

#[test]
fn a_compressed_stream_gives_each_event_as_it_arrives_and_an_unknown_encoding_is_named() {
    use std::io::Write;

    let mut reader = BodyReader::new(StatusCode::OK, "gzip", Box::<OpenAiDecoder>::default());
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    for text in ["a", "b"] {
        write!(gzip, "data: {{\"choices\":[{{\"text\":\"{text}\"}}]}}\n\n").and_then(|()| gzip.flush()).unwrap();
        let mut events = Vec::new();
        for byte in std::mem::take(gzip.get_mut()) {
            reader.push(&[byte], &mut |event| events.push(event)).unwrap();
        }
        assert_eq!(events, [Event::Text(text.into())]);
    }
    let mut reader = BodyReader::new(StatusCode::OK, "br", Box::<OpenAiDecoder>::default());
    assert!(reader.push(b"x", &mut |_| {}).unwrap_err().message.contains("`br`"));
}
