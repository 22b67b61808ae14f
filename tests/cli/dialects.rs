//! Tests how each kind of server is detected, what it is sent and how its cache is reset.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Request, Response, completion_response},
    support::{
        exit_code::{BAD_INPUT, CANNOT_RUN, FAILED, SUCCESS},
        sandbox_targeting,
    },
};

fn not_found() -> Response {
    Response::json(404, &json!({"detail": "Not Found"}))
}

/// Starts a server of `owner`'s dialect with a context of 64 tokens. A cache reset goes to `respond_to_reset`.
fn server_with_reset(
    owner: &'static str,
    respond_to_reset: impl Fn() -> Response + Send + Sync + 'static,
) -> MockServer {
    MockServer::start(move |request| match (&*request.method, &*request.path) {
        ("GET", "/v1/models") => {
            Response::json(200, &json!({"data": [{"id": "m", "owned_by": owner, "max_model_len": 64}]}))
        }
        ("POST", "/reset_prefix_cache?reset_external=true" | "/flush_cache") => respond_to_reset(),
        ("POST", _) => completion_response(request),
        _ => Response::json(200, &json!({})),
    })
}

/// A fixed JSON response at one path.
#[derive(Clone)]
struct Route {
    path: &'static str,
    status: u16,
    body: Value,
}

/// Starts a server of `owner`'s dialect that has only the model list, completions and `routes`.
fn server_with_routes(owner: &'static str, routes: Vec<Route>) -> MockServer {
    MockServer::start(move |request| match routes.iter().find(|route| route.path == request.path) {
        Some(route) => Response::json(route.status, &route.body),
        None if request.path == "/v1/models" => Response::model_list(owner),
        None if request.body.is_empty() => not_found(),
        None => completion_response(request),
    })
}

/// Of the POSTs that these tests cause, only a cache reset has no body.
fn is_reset(post: &Request) -> bool {
    post.body.is_empty()
}

/// Describes the POSTs in order, with `R` for a cache reset and the prompt's length for a completion.
fn post_sequence(server: &MockServer) -> String {
    let describe = |post: &Request| if is_reset(post) { "R".to_owned() } else { post.prompt().len().to_string() };
    server.posts().iter().map(describe).collect::<Vec<_>>().join(" ")
}

/// Counts the different values that a field has in the completion requests.
fn count_distinct(server: &MockServer, field: &str) -> usize {
    let completions = server.posts().into_iter().filter(|post| !is_reset(post));
    let values: HashSet<String> = completions.map(|post| post.json()[field].to_string()).collect();
    values.len()
}

#[test]
fn each_dialect_gets_the_fields_that_it_accepts() {
    const COMMON_FIELDS: [&str; 3] = ["model", "messages", "temperature"];
    let server = server_with_reset("someone", not_found);
    let sandbox = sandbox_targeting(&server.url);
    for (dialect, expected_fields) in [
        ("generic", "max_tokens ignore_eos stream stream_options"),
        ("vllm", "max_tokens ignore_eos stream stream_options repetition_penalty cache_salt"),
        ("sglang", "max_tokens ignore_eos stream stream_options repetition_penalty"),
        ("llama.cpp", "max_tokens ignore_eos stream stream_options cache_prompt"),
        ("tensorrt_llm", "max_tokens ignore_eos stream stream_options"),
        ("tgi", "max_tokens stream stream_options"),
        ("ollama", "max_tokens stream stream_options"),
        ("openai", "max_completion_tokens stream stream_options"),
        ("azure_openai", "max_completion_tokens stream stream_options"),
        ("ai00", "max_tokens stop stream"),
    ] {
        let overrides = [&format!("target.server={dialect}"), "prompt=server_chat", "load.requests=1"];
        let output = sandbox.run_spec(dialect, &overrides).assert_exit_code(SUCCESS);

        let body = server.posts().last().unwrap().json();
        let mut sent_fields: Vec<&str> = body.as_object().unwrap().keys().map(String::as_str).collect();
        sent_fields.retain(|field| !COMMON_FIELDS.contains(field));
        assert_eq!(sent_fields.join(" "), expected_fields);
        let has_warning = output.stderr.contains("has no `ignore_eos`");
        assert_eq!(has_warning, !expected_fields.contains("ignore_eos"), "{dialect}");
    }
    sandbox.run_spec("strict", &["target.server=openai", "request.top_k=3"]).assert_error(BAD_INPUT, &["top_k"]);
}

#[test]
fn the_dialect_is_detected_with_get_requests_alone() {
    let ollama = MockServer::start(|request| match &*request.path {
        "/" => Response::text(200, "Ollama is running"),
        "/v1/completions" => completion_response(request),
        _ => Response::json(200, &json!({"data": [{"id": "m"}]})),
    });
    for (server, dialect) in [
        (server_with_reset("llamacpp", not_found), "llama_cpp"),
        (server_with_reset("acme", not_found), "generic"),
        (ollama, "ollama"),
    ] {
        let summary =
            sandbox_targeting(&server.url).run(&["run", "spec.yaml", "--json"]).assert_exit_code(SUCCESS).json();
        assert_eq!(summary["target"]["server"], dialect);
        assert_eq!(server.posts().len(), 4);
    }
}

#[test]
fn the_context_length_is_detected_with_get_requests_alone() {
    let server = server_with_reset("vllm", not_found);
    let sandbox = sandbox_targeting(&server.url);
    let trace = "{\"input_length\": 9, \"output_length\": 1}\n\n{\"input_length\": 64, \"output_length\": 1}";
    sandbox.write("trace.jsonl", trace);
    sandbox
        .run_spec("out", &["source={kind: replay, path: trace.jsonl}", "load=null"])
        .assert_error(BAD_INPUT, &["line 3", "context of 64"]);
    assert!(server.posts().is_empty());
}

#[test]
fn a_rejected_field_is_reported_with_the_setting_that_drops_it() {
    let server =
        MockServer::openai(|_| Response::json(400, &json!({"error": {"message": "Unknown parameter: 'ignore_eos'"}})));
    sandbox_targeting(&server.url)
        .run_spec("out", &[])
        .assert_exit_code(FAILED)
        .assert_stdout_contains("set `request.ignore_eos: false`");
}

#[test]
fn tgi_has_its_own_route_and_body() {
    let reply = json!({"generated_text": "abc", "details": {"finish_reason": "length", "generated_tokens": 3}});
    let server = MockServer::openai(move |_| Response::json(200, &reply));
    let sandbox = sandbox_targeting(&server.url);
    let request = "request={stream: false, ignore_eos: false, temperature: 0.5, top_p: 1}";
    sandbox
        .run_spec("out", &["target.kind=tgi", "cache=uncontrolled", "load.requests=1", request])
        .assert_exit_code(SUCCESS);

    let post = &server.posts()[0];
    let expected_body = json!({
        "inputs": sandbox.read_json_lines("out/population.jsonl")[0]["text_input"],
        "parameters": {"max_new_tokens": 3, "details": true, "do_sample": true, "temperature": 0.5},
    });
    assert_eq!(post.path, "/generate");
    assert_eq!(post.json(), expected_body);

    sandbox.run_spec("chat", &["target.kind=tgi", "prompt=server_chat"]).assert_error(BAD_INPUT, &["no chat route"]);
    sandbox
        .run_spec("gate", &["request.stream=false", "gates=[{metric: ttft_ms.p50, at_most: 1}]"])
        .assert_error(BAD_INPUT, &["without streaming"]);
}

#[test]
fn each_cache_policy_sends_its_own_sequence_of_resets_and_prompts() {
    for (policy, expected_sequence, distinct_prompt_count) in [
        ("fresh", "R 12 12 12 R 12 12 12", 6),
        ("cold", "R 12 R 12 12 R 12 R 12 12", 3),
        ("primed", "R 12 R 5 12 12 R 12 R 5 12 12", 4),
        ("uncontrolled", "12 12 12 12 12 12", 3),
    ] {
        let server = server_with_reset("vllm", || Response::text(200, ""));
        let sandbox = sandbox_targeting(&server.url);
        let overrides = [
            &format!("cache={policy}"),
            "load={concurrency: [1, 2], requests: 2, warmup: 1}",
            "source.prefix_sharing.shared_prefix_tokens=5",
        ];
        sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);

        assert_eq!(post_sequence(&server), expected_sequence);
        assert_eq!(count_distinct(&server, "prompt"), distinct_prompt_count, "{policy}");
        let summary = sandbox.summary("out");
        assert_eq!(summary["cache"]["cleared"], policy != "uncontrolled");
        assert_eq!(summary["cases"][1]["requests"]["ok"], 2);
    }
}

#[test]
fn a_reset_counts_only_when_the_server_confirms_it() {
    let reset_count = AtomicUsize::new(0);
    let busy_server = server_with_reset("sglang", move || {
        let is_busy = reset_count.fetch_add(1, SeqCst) < 2;
        Response::text(if is_busy { 400 } else { 200 }, "")
    });
    sandbox_targeting(&busy_server.url).run_spec("out", &["cache=cold", "load.requests=1"]).assert_exit_code(SUCCESS);
    assert_eq!(post_sequence(&busy_server), "R R R 12");

    // A vLLM server whose reset fails or is missing gets a `cache_salt` instead.
    let refusing_vllm = server_with_reset("vllm", || Response::json(200, &json!({"success": false})));
    sandbox_targeting(&refusing_vllm.url).run_spec("out", &["cache=cold", "load.requests=1"]).assert_exit_code(SUCCESS);
    assert!(refusing_vllm.posts().last().unwrap().json()["cache_salt"].is_string());
    let vllm_without_reset = server_with_reset("vllm", not_found);
    sandbox_targeting(&vllm_without_reset.url)
        .run_spec("out", &["cache=cold", "load={requests: 2, repeats: 3}"])
        .assert_exit_code(SUCCESS);
    assert_eq!(count_distinct(&vllm_without_reset, "cache_salt"), 3);
    assert_eq!(count_distinct(&vllm_without_reset, "prompt"), 2);

    let generic_server = server_with_reset("acme", not_found);
    let sandbox = sandbox_targeting(&generic_server.url);
    sandbox.run_spec("out", &["cache=cold"]).assert_error(CANNOT_RUN, &["needs a verified reset"]);
    assert!(generic_server.posts().is_empty());

    // When the spec names no policy, the choice depends on what the server offers.
    sandbox.write("one.jsonl", r#"{"text_input": "a", "output_length": 1}"#);
    for (server, policy) in [(&generic_server, "uncontrolled"), (&vllm_without_reset, "cold")] {
        let target = format!("target.url={}", server.url);
        let overrides = [&target, "source={kind: replay, path: one.jsonl}", "load={concurrency: [1, 2]}"];
        let output = sandbox.run_spec(policy, &overrides).assert_exit_code(SUCCESS);
        assert_eq!(sandbox.summary(policy)["cache"]["policy"], policy);
        assert_eq!(output.stderr.contains("the cache is uncontrolled"), policy == "uncontrolled");
    }
}

#[test]
fn a_run_can_wait_for_its_server_to_be_ready() {
    let health_check_count = AtomicUsize::new(0);
    let server = MockServer::start(move |request| match &*request.path {
        "/health" => {
            let is_loading = health_check_count.fetch_add(1, SeqCst) < 3;
            Response::json(if is_loading { 503 } else { 200 }, &json!({"error": "Loading model"}))
        }
        "/v1/completions" => completion_response(request),
        _ => Response::json(200, &json!({"data": [{"id": "m"}]})),
    });
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &[]).assert_error(CANNOT_RUN, &["Loading model", "wait_ready"]);
    sandbox.run_spec("out", &["target.wait_ready=1m"]).assert_exit_code(SUCCESS);
}

#[test]
fn a_rendered_chat_reaches_the_model_with_one_bos_token() {
    let tokenizer_that_adds_bos = json!({
        "model": {"type": "BPE", "vocab": {"<s>": 0, "a": 1}, "merges": []},
        "added_tokens": [{
            "id": 0,
            "content": "<s>",
            "special": true,
            "single_word": false,
            "lstrip": false,
            "rstrip": false,
            "normalized": false,
        }],
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
            "pair": [],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
    });
    for (owner, prompt, add_special_tokens) in [("vllm", "<s>aa", json!(false)), ("llamacpp", "aa", Value::Null)] {
        let server = server_with_routes(owner, vec![]);
        let sandbox = sandbox_targeting(&server.url);
        sandbox.write("own/tokenizer.json", tokenizer_that_adds_bos.to_string());
        sandbox.write("rows.jsonl", r#"{"text_input": "<s>aa", "output_length": 2}"#);
        let overrides = ["tokenizer=./own", "source={kind: replay, path: rows.jsonl}", "load=null"];
        sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);

        let body = server.posts().last().unwrap().json();
        assert_eq!(body["prompt"], prompt);
        assert_eq!(body["add_special_tokens"], add_special_tokens);
    }
}

#[test]
fn tgi_and_ollama_get_only_what_they_support() {
    let info = json!({"router": "text-generation-router", "max_input_tokens": 12});
    let server = server_with_routes("x", vec![Route { path: "/info", status: 200, body: info }]);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("greedy", &["request.top_p=0.9"]).assert_exit_code(SUCCESS);
    assert!(server.posts().iter().all(|post| post.json()["top_p"].is_null()));

    for kind in ["target.kind=openai", "target.kind=tgi"] {
        sandbox.run_spec("long", &[kind, "source.input_tokens=13"]).assert_error(BAD_INPUT, &["limit of 12"]);
    }
    for dialect in ["target.server=tgi", "target.server=ollama"] {
        sandbox.run_spec("top_k", &[dialect, "request.top_k=5"]).assert_error(BAD_INPUT, &["top_k"]);
    }
}

#[test]
fn a_failing_health_check_stops_a_run_on_vllm_but_not_on_a_gateway() {
    let unhealthy = Route { path: "/health", status: 503, body: json!({"unhealthy": ["another-model"]}) };
    let gateway = server_with_routes("acme", vec![unhealthy.clone()]);
    sandbox_targeting(&gateway.url).run_spec("out", &[]).assert_exit_code(SUCCESS);
    let vllm = server_with_routes("vllm", vec![unhealthy]);
    sandbox_targeting(&vllm.url).run_spec("out", &[]).assert_error(CANNOT_RUN, &["/health"]);
}

#[test]
fn a_wrong_model_or_target_kind_is_named() {
    let llama_cpp = server_with_routes("llamacpp", vec![]);
    let sandbox = sandbox_targeting(&llama_cpp.url);
    sandbox
        .run_spec("out", &["target.model=big"])
        .assert_exit_code(SUCCESS)
        .assert_stderr_contains("has `m` and not `big`");
    assert_eq!(sandbox.summary("out")["target"]["model"], "m");

    let vllm = server_with_routes("vllm", vec![]);
    sandbox_targeting(&vllm.url).run_spec("out", &["target.model=big"]).assert_error(BAD_INPUT, &["`big`, only m"]);

    let openai_server = MockServer::openai(|_| not_found());
    sandbox_targeting(&openai_server.url)
        .run_spec("out", &["target.kind=tgi"])
        .assert_stderr_contains("`kind: openai`");
}
