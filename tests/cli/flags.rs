//! Tests runs without a spec, the flags that are short for `--set`, and the hints for a first command.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        CommandOutput, Sandbox, assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, SUCCESS},
        pluck, sandbox_targeting,
    },
};

/// Nothing is sent to this address, as the commands that name it end before they connect.
const UNUSED_URL: &str = "http://127.0.0.1:1";

/// Runs a command line whose arguments have no spaces.
fn run(sandbox: &Sandbox, command_line: &str) -> CommandOutput {
    sandbox.run(&command_line.split_whitespace().collect::<Vec<_>>())
}

/// Runs the spec that the results folder `out` has saved from another working folder, and compares the populations.
fn assert_repeats_elsewhere(sandbox: &Sandbox, out: &str) {
    let saved_spec = sandbox.path(&format!("{out}/spec.yaml"));
    let rerun = Sandbox::new().run(&["run", saved_spec.to_str().unwrap(), "--json"]).assert_exit_code(SUCCESS).json();
    let summary = sandbox.summary(out);
    assert_eq!(rerun["population"], summary["population"]);
    assert_eq!(rerun["name"], summary["name"]);
}

#[test]
fn a_url_alone_runs_a_chat_benchmark_that_its_saved_spec_repeats() {
    let server = MockServer::openai(completion_response);
    let sandbox = Sandbox::new();
    let heading = format!("measuring {}/v1/chat/completions, model m, tokenizer bytes\n", server.url);
    run(&sandbox, &format!("run --url {} --tokenizer bytes --out a", server.url))
        .assert_exit_code(SUCCESS)
        .assert_stderr_contains(&heading);

    assert_eq!(pluck(&sandbox.summary("a")["cases"], "/name"), json!(["c1", "c4", "c16"]));
    for post in server.posts() {
        assert_eq!(post.path, "/v1/chat/completions");
        assert_eq!(post.json()["messages"][0]["content"].as_str().unwrap().len(), 256);
        assert_eq!(post.json()["max_tokens"], 128);
    }
    assert_repeats_elsewhere(&sandbox, "a");
}

#[test]
fn replicas_take_the_route_of_their_addresses_and_the_heading_hides_their_keys() {
    let servers = [MockServer::openai(completion_response), MockServer::openai(completion_response)];
    let [first, second] = [&servers[0].url, &servers[1].url];
    let urls = format!("--url {first}/v1/completions?key=made-up,$KEY --url {second}/v1/completions --model m");
    let sandbox = Sandbox::new();
    let output =
        run(&sandbox, &format!("run {urls} --tokenizer bytes --output-tokens 2 --rate 50 --requests 4 --out a"))
            .assert_exit_code(SUCCESS)
            .assert_stderr_contains(&format!("measuring {first}/v1/completions (and its replicas {second}), model m"));
    assert_not_contains(&(output.stderr + &output.stdout + &sandbox.read("a/spec.yaml")), "made-up");
    assert_eq!(servers[0].posts()[0].path, "/v1/completions?key=made-up,$KEY");
    assert_eq!(servers[1].posts()[0].prompt().len(), 256);
}

#[test]
fn the_value_of_a_flag_is_literal_text() {
    let server = MockServer::start(|request| match &*request.method {
        "POST" => completion_response(request),
        _ => Response::json(200, &json!({"data": []})),
    });
    let sandbox = sandbox_targeting(&server.url);
    for (index, model) in ["1.50", "a: b", "null", "[x", "${HOME}"].into_iter().enumerate() {
        let out = index.to_string();
        sandbox.run_spec_with_flags(&["--model", model, "--out", &out], &[]).assert_exit_code(SUCCESS);
        assert_repeats_elsewhere(&sandbox, &out);
        assert_eq!(server.posts().last().unwrap().json()["model"], model);
    }
}

#[test]
fn the_path_of_a_flag_is_relative_to_the_working_folder() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.write("specs/spec.yaml", sandbox.read("spec.yaml"));
    sandbox.write("prompts.jsonl", "{\"prompt\": \"one\"}\n{\"prompt\": \"two\"}\n");
    let flags = "specs/spec.yaml --dataset prompts.jsonl --output-tokens 2 --requests 2";
    run(&sandbox, &format!("run {flags} --out a")).assert_exit_code(SUCCESS);
    assert_repeats_elsewhere(&sandbox, "a");

    run(&sandbox, &format!("validate {flags}")).assert_exit_code(SUCCESS);
    run(&sandbox, &format!("freeze {flags} -o frozen.jsonl")).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.read("frozen.jsonl"), sandbox.read("a/population.jsonl"));
}

#[test]
fn a_server_without_ignore_eos_gives_a_result_that_says_its_outputs_were_short() {
    let server = MockServer::start(|request| match &*request.method {
        "POST" => Response::events([
            json!({"choices": [{"delta": {"content": "x"}}]}),
            json!({"choices": [{"delta": {"content": "y"}, "finish_reason": "stop"}]}),
            json!({"choices": [], "usage": {"prompt_tokens": 256, "completion_tokens": 2}}),
        ]),
        _ => Response::model_list("library"),
    });
    let sandbox = Sandbox::new();
    let flags = "--tokenizer bytes --concurrency 1 --set target.server=ollama --out a";
    run(&sandbox, &format!("run --url {} {flags}", server.url))
        .assert_exit_code(SUCCESS)
        .assert_stderr_contains("outputs were shorter than asked, with 1% of the tokens")
        .assert_stderr_contains("`--set request.ignore_eos=false`");
    assert_contains(&sandbox.summary("a")["cases"][0]["doubts"].to_string(), "shorter than asked");
}

#[test]
fn an_embedded_model_without_a_chat_template_gets_plain_text_unless_chat_was_asked_for() {
    let sandbox = Sandbox::new().with_tiny_llama();
    let flags = "--embedded model --set target.tokenizer_path=bytes --set target.adapter=cpu \
                 --input-tokens 8 --output-tokens 2 --concurrency 1 --requests 2";
    run(&sandbox, &format!("run {flags} --out a"))
        .assert_exit_code(SUCCESS)
        .assert_stderr_contains("no chat template")
        .assert_stderr_contains("measuring the embedded engine, model ");
    assert_eq!(sandbox.summary("a")["name"], "model");
    assert_repeats_elsewhere(&sandbox, "a");

    let plan: Value = run(&sandbox, &format!("run {flags} --dry-run --json")).assert_exit_code(SUCCESS).json();
    assert_eq!(plan["population"], sandbox.summary("a")["population"]);
    run(&sandbox, &format!("run {flags} --set prompt=server_chat")).assert_error(BAD_INPUT, &["no chat template"]);
}

#[test]
fn an_error_names_the_flag_that_was_typed() {
    let sandbox = sandbox_targeting(UNUSED_URL);
    for (flags, expected) in [
        ("--concurrency 1,0", "--> --concurrency"),
        ("--concurrency 2,2", "--> --concurrency"),
        ("--concurrency 1 --rate 1", "`--concurrency` and `--rate`"),
        ("--rate inf", "use `--concurrency N`"),
        ("--duration 30", "`--duration` is \"30\""),
        ("--requests 1,2", "`--requests` lists 2 numbers"),
        ("--requests 1 --set load.requests=2", "`--requests` and `--set` both"),
        ("--input-tokens 0", "`--input-tokens` is 0"),
        ("--model=", "`--model` is empty"),
        ("--dataset gsm9k", "--> --dataset"),
        ("--dataset missing.jsonl", "`--dataset`: there is no file"),
        ("--tokenizer missing.json", "--tokenizer: "),
        ("--url localhost:8000", "`--url http://localhost:8000`"),
        ("--url http://a,http://b", "`--url A --url B`"),
        ("--url http://a --embedded b", "`--url` and `--embedded`"),
    ] {
        run(&sandbox, &format!("run spec.yaml --dry-run {flags}")).assert_error(BAD_INPUT, &[expected]);
    }
}

#[test]
fn an_error_shows_no_secret_of_the_command_line() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for arguments in [
        "run spec.yaml --api-key-env sk-SECRET123",
        "run spec.yaml --api-key-env SECRET123",
        "run spec.yaml --api-key SECRET123",
        "run spec.yaml --api-key=SECRET123",
        "validate --url http://me:SECRET123@host",
        "validate --url http://host#SECRET123",
        "validate --url host:1?key=SECRET123",
        "run http://host?key=SECRET123",
        "run spec.yaml http://host?key=SECRET123",
        "http://me:SECRET123@host",
    ] {
        let output = run(&sandbox, arguments);
        assert_not_contains(&output.stderr, "SECRET123");
        output.assert_error(BAD_INPUT, &[if arguments.contains("--api-key") { "--api-key-env" } else { "--url" }]);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_first_command_that_is_wrong_is_told_the_right_one() {
    let sandbox = Sandbox::new().with_tiny_llama();
    for (arguments, expected) in [
        ("run", &["--url URL", "--embedded MODEL"][..]),
        ("run --model org/name", &["--url URL", "--embedded MODEL"]),
        ("run http://host:1/v1", &["`--url http://host:1/v1`"]),
        ("run localhost:8000", &["`--url http://localhost:8000`"]),
        ("http://host:1", &["`inferlab run --url http://host:1`"]),
        ("--url=http://host:1", &["`inferlab run --url URL`"]),
        ("run org/name-1.5B", &["`--embedded org/name-1.5B`"]),
        ("run model", &["`--embedded model`"]),
        ("run specs/missing.yaml", &["it does not exist"]),
        ("run --concurrency 1 4", &["`--concurrency 1,4`"]),
        ("run --embedded missing", &["--embedded: cannot read"]),
        ("run --base-url http://host", &["use `--url`"]),
        ("run --max-concurrency=4", &["use `--concurrency`"]),
        ("run --num_prompts 4", &["use `--requests`"]),
        ("freeze --isl 4", &["use `--input-tokens`"]),
    ] {
        run(&sandbox, arguments).assert_error(BAD_INPUT, expected);
    }
}

#[test]
fn a_peers_name_for_a_metric_is_told_ours() {
    let sandbox = sandbox_targeting(UNUSED_URL);
    for (assignment, expected) in [
        ("gates=[{metric: p99_e2el_ms, at_most: 1}]", "did you mean `latency_ms.p99`"),
        ("slo.e2el_ms=1", "did you mean `latency_ms`"),
        ("slo.inter_token_latency=1", "did you mean `tpot_ms`"),
        ("slo.p99_ttft_ms=1", "`ttft_ms` limits each request here"),
        ("slo.request_throughput=1", "in `gates`: did you mean `requests_per_s`"),
        ("slo.ttft_ms=0", "use a value above 0"),
    ] {
        sandbox.run(&["validate", "spec.yaml", "--set", assignment]).assert_error(BAD_INPUT, &[expected]);
    }
}
