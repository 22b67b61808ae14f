//! Tests of the replies of embeddings and rerank.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::decode;
use crate::{
    request::{BatchResults, Event, Failure, FailureKind},
    target::http::protocol::batch::{BatchDecoder, embeddings_decoder, rerank_decoder},
    wire::sse::MAX_EVENT_BYTES,
};

fn results(decoder: &BatchDecoder, body: &[u8]) -> Result<BatchResults, Failure> {
    match &decode(decoder.clone(), &[body])[..] {
        [Event::BatchReply(reply)] => reply.parse(),
        [Event::Failed(failure)] => Err(failure.clone()),
        events => panic!("{events:?}"),
    }
}

fn base64(numbers: &[f32]) -> String {
    STANDARD.encode(numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<u8>>())
}

fn with_second_vector(index: i64, vector: Value) -> String {
    let data = json!([{"index": 1, "embedding": [0.5, -1]}, {"index": index, "embedding": vector}]);
    json!({"data": data, "usage": {"prompt_tokens": 7, "total_tokens": 7}}).to_string()
}

#[test]
fn each_form_of_reply_is_counted_and_fails_if_it_is_cut() {
    let embeddings = embeddings_decoder();
    let rerank = rerank_decoder();
    let scores = json!([{"index": 1, "relevance_score": 0.9}, {"index": 0, "relevance_score": -2}]);
    for (decoder, body, input_tokens) in [
        (&embeddings, with_second_vector(0, json!([1e-9, 2])), Some(7)),
        (&embeddings, with_second_vector(0, base64(&[0.5, 2.0]).into()), Some(7)),
        (&embeddings, json!({"data": [{"embedding": [1]}, {"embedding": [2]}]}).to_string(), None),
        (&rerank, json!({"results": scores, "usage": {"total_tokens": 7}}).to_string(), Some(7)),
        (&rerank, json!({"data": scores}).to_string(), None),
        (&rerank, json!([{"index": 0, "score": 1, "document": "a"}, {"index": 1, "score": 0}]).to_string(), None),
    ] {
        let whole = results(decoder, body.as_bytes()).unwrap();
        assert_eq!((whole.count, whole.usage.input, whole.usage.output), (2, input_tokens, None), "{body}");
        for cut in 1..body.len() {
            assert!(results(decoder, &body.as_bytes()[..cut]).is_err(), "{body} cut at {cut}");
        }
    }
}

#[test]
fn a_bad_vector_or_index_is_a_failure() {
    for (body, words) in [
        (with_second_vector(0, json!([])), "empty"),
        (with_second_vector(0, json!("")), "empty"),
        (with_second_vector(0, json!([1])), "differ in length"),
        (with_second_vector(0, json!([1, null])), "null"),
        (with_second_vector(0, json!([[1, 2], [3, 4]])), "sequence"),
        (with_second_vector(0, json!([1, 77])).replace("77", "NaN"), "expected value"),
        (with_second_vector(0, json!([1, 77])).replace("77", "1e999"), "out of range"),
        (with_second_vector(0, base64(&[1.0, f32::NAN]).into()), "finite"),
        (with_second_vector(0, json!("AAAAAAAAAAAA")), "32-bit"),
        (with_second_vector(0, json!("?")), "Base64"),
        (with_second_vector(1, json!([1, 2])), "two results have the index 1"),
        (with_second_vector(2, json!([1, 2])), "one of 2 results has the index 2"),
        (with_second_vector(-1, json!([1, 2])), "-1"),
        ("data: {}\n\n".into(), "no stream"),
    ] {
        let failure = results(&embeddings_decoder(), body.as_bytes()).unwrap_err();
        assert!(failure.message.contains(words), "{body} gave {failure:?}");
    }
}

#[test]
fn a_bad_score_is_a_failure() {
    for score in [json!({"index": 0}), json!({"index": 0, "relevance_score": null}), json!({"relevance_score": 1})] {
        let body = json!({"results": [score]}).to_string();
        assert_eq!(results(&rerank_decoder(), body.as_bytes()).unwrap_err().kind, FailureKind::Protocol);
    }
}

#[test]
fn an_error_inside_a_200_is_the_servers_failure() {
    for decoder in [embeddings_decoder(), rerank_decoder()] {
        for body in [r#"{"data":[],"error":{"message":"boom"}}"#, r#"{"object":"error","message":"boom"}"#] {
            assert_eq!(results(&decoder, body.as_bytes()), Err(Failure::new(FailureKind::Server, "boom")));
        }
    }
}

#[test]
fn a_reply_may_be_larger_than_an_event() {
    let body = format!(r#"{{"data":[{{"embedding":[1]}}]{}}}"#, " ".repeat(MAX_EVENT_BYTES));
    assert_eq!(results(&embeddings_decoder(), body.as_bytes()).unwrap().count, 1);
}
