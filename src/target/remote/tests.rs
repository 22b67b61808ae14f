//! The scripted streams of `tests/fixtures/streams.json`, cut at every byte.

use http::StatusCode;
use serde_json::Value;

use super::reader::BodyReader;
use crate::{
    request::{Event, Usage},
    testing,
    wire::{Decoder, openai, tgi},
};

fn decode<D: Decoder>(status: u16, pieces: &[&[u8]]) -> Vec<Event> {
    let (mut reader, mut events) = (BodyReader::<D>::new(StatusCode::from_u16(status).unwrap()), Vec::new());
    pieces.iter().for_each(|piece| reader.push(piece, &mut |event| events.push(event)).unwrap());
    reader.finish(&mut |event| events.push(event));
    events
}

type Decode = dyn Fn(&[&[u8]]) -> Vec<Event>;

/// Each case's body, and the events that its pieces give.
fn cases() -> Vec<(Vec<u8>, Box<Decode>)> {
    let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(testing::fixture("streams.json")).unwrap()).unwrap();
    let case = |case: Value| {
        let body: String = case["writes"].as_array().unwrap().iter().map(|write| write[1].as_str().unwrap()).collect();
        let (status, is_tgi) = (case["status"].as_u64().unwrap_or(200) as u16, case["route"] == "tgi");
        let decode = if is_tgi { decode::<tgi::TgiDecoder> } else { decode::<openai::OpenAiDecoder> };
        (body.into_bytes(), Box::new(move |pieces: &[&[u8]]| decode(status, pieces)) as Box<Decode>)
    };
    cases.into_iter().map(case).collect()
}

#[test]
fn a_read_may_end_at_any_byte() {
    for (body, events) in cases() {
        let whole = events(&[&body]);
        assert_eq!(events(&body.chunks(1).collect::<Vec<_>>()), whole);
        (0..body.len()).for_each(|cut| assert_eq!(events(&[&body[..cut], &body[cut..]]), whole));
    }
}

#[test]
fn a_stream_that_ends_at_any_byte_is_never_a_success_with_less_output() {
    let outputs =
        |events: &[Event]| events.iter().filter(|event| matches!(event, Event::Output(_))).cloned().collect::<Vec<_>>();
    let succeeds = |events: &[Event]| {
        events.iter().any(|event| matches!(event, Event::Finished(_)))
            && !events.iter().any(|event| matches!(event, Event::Failed(_)))
    };
    for (body, events) in cases() {
        let whole = events(&[&body]);
        for short in (0..body.len()).map(|cut| events(&[&body[..cut]])).filter(|short| succeeds(short)) {
            assert!(succeeds(&whole) && outputs(&short) == outputs(&whole), "{short:?}");
        }
    }
}

#[test]
fn other_odd_messages_mean_what_they_should() {
    let output = |text: &str| vec![Event::Output(text.into())];
    let counts = |output, reasoning| vec![Event::Usage(Usage { output, reasoning, ..Usage::default() })];
    for (data, expected) in [
        (
            &br#"{"choices":[{"delta":{"content":null,"tool_calls":[{"function":{"name":"f","arguments":"{"}}]}}]}"#[..],
            output("f{"),
        ),
        (br#"{"choices":[{"delta":{"reasoning":"a","reasoning_content":"a"}}]}"#, vec![Event::Reasoning("a".into())]),
        (
            br#"{"choices":[{"delta":{"content":[{"type":"thinking","thinking":[{"text":"a"}]}]}}]}"#,
            vec![Event::Reasoning("a".into())],
        ),
        (br#"{"choices":[{"delta":{"role":"assistant","content":""}}]}"#, vec![Event::Alive]),
        (br#"{"choices":[{"delta":{"content":""}}]}"#, vec![Event::Blank]),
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
        (br#"{"choices":[{"index":0,"content_filter_results":{}}]}"#, vec![Event::Alive]),
        (br#"{"choices":[{"index":1,"text":"a"}]}"#, output("a")),
        (br#"{"type":"ping"}"#, Vec::new()),
        (br#"{"choices":null,"usage":{"prompt_tokens":-1,"completion_tokens":4.0}}"#, counts(Some(4), None)),
        (
            br#"{"usage":{"completion_tokens":9,"completion_tokens_details":{"reasoning_tokens":5}}}"#,
            counts(Some(9), Some(5)),
        ),
    ] {
        assert_eq!(decode::<openai::OpenAiDecoder>(200, &[b"data: ", data, b"\n\n"]), expected);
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
            matches!(&decode::<openai::OpenAiDecoder>(200, &[body.as_bytes()])[..], [Event::Failed(failure)] if failure.message.contains("boom")),
            "{body}"
        );
    }
}

#[test]
fn a_compressed_stream_gives_each_event_as_it_arrives_and_an_unknown_encoding_is_named() {
    use std::io::Write;

    let mut reader = BodyReader::<openai::OpenAiDecoder>::new(StatusCode::OK).with_encoding("gzip");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    for text in ["a", "b"] {
        write!(gzip, "data: {{\"choices\":[{{\"text\":\"{text}\"}}]}}\n\n").and_then(|()| gzip.flush()).unwrap();
        let mut events = Vec::new();
        for byte in std::mem::take(gzip.get_mut()) {
            reader.push(&[byte], &mut |event| events.push(event)).unwrap();
        }
        assert_eq!(events, [Event::Output(text.into())]);
    }
    let mut reader = BodyReader::<openai::OpenAiDecoder>::new(StatusCode::OK).with_encoding("br");
    assert!(reader.push(b"x", &mut |_| {}).unwrap_err().message.contains("`br`"));
}
