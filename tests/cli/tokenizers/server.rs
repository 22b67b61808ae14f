//! Tests of `tokenizer: server`.

use serde_json::json;

use super::mock::{
    Route, assert_repeats, completions, count_words, encode, input_tokens, prompt_texts, reply_counting, sandbox_with,
    tokenize_calls, word_server,
};
use crate::{
    mock_server::{MockServer, Response},
    support::{
        assert_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN},
    },
};

fn sent_lengths(server: &MockServer) -> Vec<usize> {
    let length_of = |request| prompt_texts(request).iter().map(|text| count_words(text)).sum();
    completions(server).iter().map(length_of).collect()
}

#[test]
fn each_route_gives_exact_lengths_in_a_few_calls_and_the_same_population() {
    let mut digests = Vec::new();
    for route in Route::ALL {
        for dialect in [route.dialect(), "generic"] {
            let server = word_server(Some(route));
            let sandbox = sandbox_with("server", &server);
            sandbox.run_spec("out", &[&format!("target.server={dialect}"), "load.requests=40"]).assert_exit_code(0);
            assert_eq!(sent_lengths(&server), [200; 40], "{route:?} as {dialect}");
            assert!(tokenize_calls(&server) <= 7, "{route:?} as {dialect}");
            digests.push(sandbox.summary("out")["population"]["sha256"].clone());
        }
    }
    assert!(digests.iter().all(|digest| *digest == digests[0]));
}

#[test]
fn salted_prompts_keep_their_lengths_and_shared_prefix_and_the_saved_spec_repeats_the_run() {
    let server = word_server(Some(Route::Vllm));
    let sandbox = sandbox_with("server", &server);
    sandbox
        .run_spec("out", &["source.prefix_sharing={shared_prefix_tokens: 50}", "load.concurrency=[1, 2]"])
        .assert_exit_code(0);
    assert_eq!(sandbox.summary("out")["cache"]["all_salted"], true);
    assert_eq!(sent_lengths(&server), [200; 8]);
    assert_eq!(tokenize_calls(&server), 4);

    let prompts: Vec<Vec<u64>> = completions(&server).iter().map(|request| encode(&request.prompt())).collect();
    assert_eq!(prompts[0].iter().zip(&prompts[1]).take_while(|(id, other)| id == other).count(), 50);
    assert_contains(&sandbox.read("out/spec.yaml"), "tokenizer: server\n");
    assert_repeats(&sandbox);
}

#[test]
fn the_primer_is_cut_before_the_run_from_generated_and_from_replayed_prompts() {
    let replay = "source={kind: replay, path: rows.jsonl, prefix_sharing: {shared_prefix_tokens: 5}}";
    for source in ["source.prefix_sharing={shared_prefix_tokens: 5}", replay] {
        let server = MockServer::openai(|request| match &*request.path {
            "/tokenize" => Route::Sglang.respond(&request.json()),
            path if path.starts_with("/flush_cache") => Response::text(200, "Cache flushed."),
            _ => reply_counting(request, input_tokens(request, count_words)),
        });
        let sandbox = sandbox_with("server", &server);
        let row = |index| json!({"text_input": format!("a lengthy shared start {index} of it"), "output_length": 2});
        sandbox.write("rows.jsonl", (0..8).map(|index| format!("{}\n", row(index))).collect::<String>());
        sandbox
            .run_spec("out", &[source, "cache=primed", "target.server=sglang", "load.repeats=2"])
            .assert_exit_code(0);
        assert_eq!(sent_lengths(&server)[0], 5);
        assert!(tokenize_calls(&server) <= 6);
    }
}

#[test]
fn a_trace_of_lengths_gets_exact_prompts() {
    let server = word_server(Some(Route::LlamaCpp));
    let sandbox = sandbox_with("server", &server);
    let row = |length, ids| json!({"timestamp": 0, "input_length": length, "output_length": 2, "hash_ids": ids});
    sandbox.write("trace.jsonl", format!("{}\n{}\n", row(600, [1, 2]), row(700, [1, 3])));
    sandbox.run_spec("out", &["source={kind: replay, path: trace.jsonl}", "load=null"]).assert_exit_code(0);
    assert_eq!(sent_lengths(&server), [600, 700]);
}

#[test]
fn the_texts_of_a_file_are_counted_exactly_and_together_where_the_route_allows() {
    for route in Route::ALL {
        for kind in ["dataset", "replay"] {
            let server = word_server(Some(route));
            let sandbox = sandbox_with("server", &server);
            let row =
                |index| json!({"text_input": format!("Question {index}:{}", " why".repeat(index)), "output_length": 2});
            sandbox.write("rows.jsonl", (0..30).map(|index| format!("{}\n", row(index))).collect::<String>());
            let source = format!("source={{kind: {kind}, path: rows.jsonl}}");
            let dialect = format!("target.server={}", route.dialect());
            sandbox.run_spec("out", &[&source, &dialect, "load.requests=30"]).assert_exit_code(0);

            let records = sandbox.records("out");
            let counted: Vec<usize> =
                records.iter().map(|record| record["asked"]["input_tokens"].as_u64().unwrap() as usize).collect();
            assert_eq!(counted, sent_lengths(&server), "{route:?}");
            let expected_calls = match route {
                Route::Sglang | Route::LlamaCpp => 2,
                Route::Vllm => 31,
                Route::Tgi => 32,
            };
            assert_eq!(tokenize_calls(&server), expected_calls, "{route:?}");
        }
    }
}

#[test]
fn a_route_that_is_missing_or_answers_nonsense_is_an_error() {
    let server = word_server(None);
    sandbox_with("server", &server).run_spec("out", &[]).assert_error(CANNOT_RUN, &["/tokenize", "404", "approximate"]);
    assert!(completions(&server).is_empty());

    let server = MockServer::openai(|_| Response::json(200, &json!({"tokens": ["a"]})));
    sandbox_with("server", &server).run_spec("out", &[]).assert_error(CANNOT_RUN, &["without token ids"]);
    let server = MockServer::openai(|_| Response::json(200, &json!({"tokens": [1, 2]})));
    sandbox_with("server", &server).run_spec("out", &[]).assert_error(BAD_INPUT, &["one token each"]);
}

#[test]
fn a_spec_that_needs_a_local_tokenizer_is_refused_without_a_request() {
    let server = word_server(Some(Route::Vllm));
    for tokenizer in ["server", "approximate"] {
        let sandbox = sandbox_with(tokenizer, &server);
        sandbox.write("book.txt", "some text");
        sandbox.run(&["validate", "spec.yaml"]).assert_exit_code(0);
        for (change, cause) in [
            ("prompt=rendered_chat", "chat template"),
            ("source.corpus={path: book.txt}", "`corpus`"),
            ("target.kind=tgi_grpc", "`kind: tgi_grpc`"),
            ("target={kind: embedded, model_path: 'random:tiny'}", "`kind: embedded`"),
        ] {
            let output = sandbox.run(&["validate", "spec.yaml", "--set", change]);
            output.assert_exit_code(BAD_INPUT).assert_stderr_contains(cause);
        }
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_dry_run_asks_nothing_and_shows_no_digest_while_freeze_makes_the_runs_population() {
    let server = word_server(Some(Route::Vllm));
    let sandbox = sandbox_with("server", &server);
    sandbox.run_spec_with_flags(&["--dry-run"], &[]).assert_stdout_contains("not known until the server is asked");
    for choice in ["tokenizer=server", "tokenizer=approximate", "tokenizer=null"] {
        let plan = sandbox.run_spec_with_flags(&["--dry-run", "--json"], &[choice]).assert_exit_code(0).json();
        assert_eq!(plan["population"]["entries"], 4);
        assert!(plan["population"]["sha256"].is_null() && plan["population"]["slices"][0]["sha256"].is_null());
    }
    assert!(server.requests().is_empty());

    sandbox.run(&["freeze", "spec.yaml", "-o", "frozen.jsonl"]).assert_exit_code(0);
    assert!(completions(&server).is_empty());
    sandbox.run_spec("out", &[]).assert_exit_code(0);
    assert_eq!(sandbox.read("frozen.jsonl"), sandbox.read("out/population.jsonl"));
}

#[test]
fn the_first_variants_server_counts_for_all() {
    let first = word_server(Some(Route::Vllm));
    let second = word_server(None);
    let variants = format!("variants={{a: {{}}, b: {{target.url: '{}'}}}}", second.url);
    sandbox_with("server", &first).run_spec("out", &[&variants]).assert_exit_code(0);
    assert_eq!(sent_lengths(&second), [200; 4]);
    assert_eq!(tokenize_calls(&second), 0);
}
