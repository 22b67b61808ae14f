//! Tests of `tokenizer: approximate`.

use serde_json::{Value, json};

use super::mock::{
    TEMPLATE_TOKENS, assert_repeats, completions, count_words, input_tokens, prompt_texts, reply, reply_counting,
    sandbox_with, server_with, word_server,
};
use crate::{
    mock_server::{MockServer, Request, Response},
    support::{assert_contains, assert_not_contains, exit_code::CANNOT_RUN},
};

const CALIBRATION_REQUESTS: usize = 3;

/// Starts a server that counts the calibration's prompts truly, and changes its count of the others with `miscount`.
fn miscounting_server(miscount: fn(usize) -> usize) -> MockServer {
    server_with(None, move |request| {
        let count = input_tokens(request, count_words);
        reply_counting(request, if is_calibration(request) { count } else { miscount(count) })
    })
}

fn is_calibration(request: &Request) -> bool {
    prompt_texts(request)[0].starts_with("Note")
}

#[test]
fn lengths_are_within_three_percent_whatever_a_word_and_the_template_count_for() {
    let counts: [fn(&str) -> usize; 3] = [count_words, str::len, |text| text.len().div_ceil(3)];
    for count in counts {
        for form in ["prompt=flat", "prompt=server_chat", "source.shared_system_content={tokens: 60}"] {
            let server = server_with(None, move |request| reply_counting(request, input_tokens(request, count)));
            let sandbox = sandbox_with("approximate", &server);
            let output = sandbox.run_spec("out", &[form]).assert_exit_code(0);
            assert_not_contains(&output.stderr, "% off");

            let requests = completions(&server);
            let (calibration, measured) = requests.split_at(CALIBRATION_REQUESTS);
            assert!(calibration.iter().all(is_calibration));
            assert_eq!(measured.len(), 4);
            for request in measured {
                let length: usize = prompt_texts(request).iter().map(|text| count(text)).sum();
                assert!(length.abs_diff(200) <= 6 && !is_calibration(request), "{length} with {form}");
            }
            assert_repeats(&sandbox);
        }
    }
}

#[test]
fn every_report_says_that_lengths_are_approximate() {
    let sandbox = sandbox_with("approximate", &word_server(None));
    sandbox.run_spec("out", &["prompt=server_chat"]).assert_stdout_contains("approximate; the server counts");
    let lengths = &sandbox.summary("out")["population"]["approximate_lengths"];
    assert_eq!(*lengths, json!({"tokens_per_word": 1.0, "added_tokens": TEMPLATE_TOKENS}));
    for format in ["markdown", "html"] {
        let report = sandbox.run(&["report", "out", "--format", format]).stdout;
        assert_contains(&report, "approximate; the server counts");
    }
}

#[test]
fn counts_that_are_off_give_a_warning_and_truncated_prompts_a_doubt() {
    let sandbox = sandbox_with("approximate", &miscounting_server(|count| count + 10));
    let output = sandbox.run_spec("out", &["prompt=server_chat"]);
    output.assert_stderr_contains("more than 3% off for 4 of 4 requests, such as 210 tokens");
    assert_not_contains(&sandbox.read("out/summary.json"), "far shorter prompts");

    // The template's tokens would hide this loss if they were not taken out.
    let sandbox = sandbox_with("approximate", &miscounting_server(|count| count.min(200)));
    sandbox.run_spec("out", &["prompt=server_chat"]).assert_stderr_contains("far shorter prompts for 4 of 4");
}

#[test]
fn the_text_of_a_file_is_sent_as_it_is_and_not_taken_for_truncated() {
    let server = word_server(None);
    let sandbox = sandbox_with("approximate", &server);
    let text = "Several remarkable questions are asked of the machine ".repeat(20);
    sandbox.write("rows.jsonl", format!("{}\n", json!({"text_input": text, "output_length": 2})));
    let output = sandbox.run_spec("out", &["source={kind: replay, path: rows.jsonl}", "load=null"]).assert_exit_code(0);
    assert_not_contains(&output.stderr, "far shorter");
    assert_eq!(completions(&server)[CALIBRATION_REQUESTS].prompt(), text);
    assert_eq!(sandbox.records("out")[0]["input_tokens"], count_words(&text) + 1);
}

#[test]
fn a_server_that_cannot_calibrate_stops_the_run() {
    let without_usage = server_with(None, |_| reply(&["x"], &Value::Null));
    let truncating = server_with(None, |request| reply_counting(request, input_tokens(request, count_words).min(64)));
    let failing = server_with(None, |_| Response::text(500, "out of memory"));
    for (server, cause) in [(without_usage, "no count of input"), (truncating, "truncates"), (failing, "out of memory")]
    {
        let sandbox = sandbox_with("approximate", &server);
        sandbox.run_spec("out", &[]).assert_error(CANNOT_RUN, &[cause]);
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn an_api_that_refuses_a_limit_of_one_token_is_asked_for_more() {
    let server = server_with(None, |request| match request.json()["max_tokens"].as_u64() {
        Some(16..) => reply_counting(request, input_tokens(request, count_words)),
        _ => Response::text(400, "the limit must be at least 16"),
    });
    sandbox_with("approximate", &server).run_spec("out", &["source.output_tokens=16"]).assert_exit_code(0);
    assert_eq!(completions(&server).len(), 1 + CALIBRATION_REQUESTS + 4);
}

#[test]
fn embeddings_are_calibrated_with_batches_of_one_input() {
    let server = MockServer::openai(|request| {
        let inputs = request.json()["input"].as_array().unwrap().clone();
        let tokens: usize = inputs.iter().map(|text| count_words(text.as_str().unwrap()) + 2).sum();
        let data: Vec<Value> = (0..inputs.len()).map(|index| json!({"index": index, "embedding": [0.5]})).collect();
        Response::json(200, &json!({"data": data, "usage": {"prompt_tokens": tokens}}))
    });
    let sandbox = sandbox_with("approximate", &server);
    let overrides = ["target.api=embeddings", "request.batch_size=3", "source={kind: random, input_tokens: 20}"];
    assert_not_contains(&sandbox.run_spec("out", &overrides).assert_exit_code(0).stderr, "% off");
    assert_eq!(sandbox.records("out")[0]["input_tokens"], 3 * 22);
}
