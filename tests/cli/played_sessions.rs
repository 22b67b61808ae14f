//! Tests how sessions are sent: their histories, ids, replicas, failures and limits.

use std::{
    collections::{HashMap, HashSet},
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Request, Response},
    support::{
        Sandbox, assert_contains,
        exit_code::{BAD_INPUT, FAILED, SUCCESS},
        pluck,
    },
};

const TEMPLATE_TOKENS_PER_MESSAGE: usize = 4;

/// Creates a sandbox whose spec plays two sessions of three turns, each of 12 new tokens and 3 output tokens.
fn sandbox_with_target(target: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let spec = format!(
        "tokenizer: bytes\n\
         target: {target}\n\
         source: {{kind: random, turns: 3, input_tokens: 12, output_tokens: 3}}\n\
         load: {{sessions: 2}}\n"
    );
    sandbox.write("spec.yaml", spec);
    sandbox
}

fn sandbox_for(server: &MockServer) -> Sandbox {
    sandbox_with_target(&format!("{{kind: openai, url: '{}'}}", server.url))
}

fn message_count(request: &Request) -> usize {
    request.json()["messages"].as_array().unwrap().len()
}

/// Counts a token for each byte, and a few for each message.
fn prompt_tokens(request: &Request) -> usize {
    let length = |message: &Value| message["content"].as_str().unwrap().len() + TEMPLATE_TOKENS_PER_MESSAGE;
    request.json()["messages"].as_array().unwrap().iter().map(length).sum()
}

/// Answers with one token of reasoning and then `xy`, and reports `usage`.
fn reply_with_usage(mut usage: Value) -> Response {
    usage["completion_tokens"] = 3.into();
    let deltas = [json!({"reasoning_content": "r"}), json!({"content": "x"}), json!({"content": "y"})];
    let mut events: Vec<Value> = deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect();
    events.push(json!({"choices": [{"finish_reason": "length"}], "usage": usage}));
    Response::events(events)
}

fn chat_reply(request: &Request) -> Response {
    reply_with_usage(json!({"prompt_tokens": prompt_tokens(request)}))
}

/// Starts a chat server whose model has these fields in `/v1/models`.
fn server_listing(listing: Value) -> MockServer {
    MockServer::start(move |request| match &*request.method {
        "POST" => chat_reply(request),
        _ => Response::json(200, &json!({"data": [listing]})),
    })
}

fn record_values(sandbox: &Sandbox, results: &str, pointer: &str) -> Value {
    let value = |record: &Value| record.pointer(pointer).cloned().unwrap_or_default();
    sandbox.records(results).iter().map(value).collect()
}

fn turns_by_id(server: &MockServer, header: &str) -> HashMap<String, Vec<Request>> {
    let mut sessions: HashMap<String, Vec<Request>> = HashMap::new();
    for request in server.posts() {
        sessions.entry(request.headers[header].clone()).or_default().push(request);
    }
    sessions
}

#[test]
fn each_turn_resends_the_history_with_the_real_answers_and_its_record_counts_that() {
    let server = MockServer::openai(chat_reply);
    let sandbox = sandbox_for(&server);
    let overrides = ["source.think_time=5ms", "source.shared_system_content={tokens: 20}"];
    sandbox.run_spec("a", &overrides).assert_exit_code(SUCCESS);

    let posts = server.posts();
    let messages = &posts[2].json()["messages"];
    assert_eq!(pluck(messages, "/role"), json!(["system", "user", "assistant", "user", "assistant", "user"]));
    assert_eq!(messages[2], json!({"role": "assistant", "content": "xy"}));
    assert_eq!(messages.as_array().unwrap()[..4], posts[1].json()["messages"].as_array().unwrap()[..]);
    assert_eq!(messages[0], posts[3].json()["messages"][0]);

    assert_eq!(record_values(&sandbox, "a", "/entry"), json!([0, 1, 2, 3, 4, 5]));
    assert_eq!(record_values(&sandbox, "a", "/turn"), json!([1, 2, 3, 1, 2, 3]));
    let records = sandbox.records("a");
    assert_eq!(records[1]["due_ns"], records[0]["done_ns"].as_u64().unwrap() + 5_000_000);
    assert_eq!(records[1]["think_ns"], 5_000_000);
    assert_eq!(records[0]["input_tokens"], 40);
    assert_eq!(records[1]["ideal_cached_tokens"], 42);
    assert_eq!(records[1]["asked"]["input_tokens"], 54);
    assert_eq!(records[2]["asked"]["messages"], 6);

    sandbox.run(&["run", "a/spec.yaml", "--out", "b"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.read("a/population.jsonl"), sandbox.read("b/population.jsonl"));
    assert_ne!(server.posts()[6].json()["messages"], posts[0].json()["messages"], "the second run must be salted");
}

#[test]
fn a_server_that_truncates_histories_or_had_them_cached_is_noticed_and_a_sound_one_is_not() {
    let case_with = |usage: fn(usize) -> Value| {
        let sandbox = sandbox_for(&MockServer::openai(move |request| reply_with_usage(usage(prompt_tokens(request)))));
        sandbox.run_spec("a", &["source.turns=16", "source.input_tokens=100", "load.sessions=1"]);
        sandbox.summary("a")["cases"][0].to_string()
    };
    let sound = case_with(|tokens| json!({"prompt_tokens": tokens, "prompt_cache_hit_tokens": tokens.max(108) - 108}));
    assert!(!sound.contains("the server counted") && !sound.contains("declared sharing"), "{sound}");
    assert_contains(&case_with(|tokens| json!({"prompt_tokens": tokens.min(1300)})), "far shorter prompts");
    assert_contains(
        &case_with(|tokens| json!({"prompt_tokens": tokens, "prompt_cache_hit_tokens": tokens})),
        "declared sharing",
    );
}

#[test]
fn a_session_has_one_id_one_replica_and_one_model_and_no_id_is_used_twice() {
    let servers = [(); 2].map(|()| MockServer::openai(chat_reply));
    let urls = json!([servers[0].url, servers[1].url]);
    let sandbox = sandbox_with_target(&format!("{{kind: openai, url: {urls}, model: [{{name: m}}, {{name: n}}]}}"));
    let load = "load={concurrency: [2, 3], sessions: 4, repeats: 2, warmup: 1}";
    sandbox.run_spec("a", &[load, "cache=uncontrolled", "target.routing=least_in_flight"]).assert_exit_code(SUCCESS);
    let sessions: Vec<_> =
        servers.iter().flat_map(|server| turns_by_id(server, "x-session-id").into_values()).collect();
    assert_eq!(sessions.len(), 4 * (4 + 1));
    for turns in sessions {
        assert_eq!(turns.len(), 3);
        assert!(turns.iter().all(|turn| turn.json()["model"] == turns[0].json()["model"]));
    }

    sandbox.run_spec("b", &["target.sticky=false", "target.session_header=X-User"]).assert_exit_code(SUCCESS);
    let urls = record_values(&sandbox, "b", "/url");
    assert_ne!(urls[0], urls[1]);
    let headers = servers[0].posts().pop().unwrap().headers;
    assert!(headers["x-user"].starts_with("s0-m1-") && !headers.contains_key("x-session-id"));
}

#[test]
fn a_turn_that_outgrows_the_context_is_counted_as_that_and_the_rest_are_skipped() {
    let error = json!({"error": {"message": "request (30 tokens) exceeds the available context size (20 tokens)"}});
    let server = MockServer::openai(move |request| match message_count(request) {
        1 => chat_reply(request),
        _ => Response::json(400, &error),
    });
    let sandbox = sandbox_for(&server);
    sandbox.run_spec("a", &["load.sessions=1"]).assert_exit_code(FAILED);
    assert_eq!(record_values(&sandbox, "a", "/outcome"), json!(["ok", "failed", "skipped"]));
    assert_eq!(record_values(&sandbox, "a", "/error/kind"), json!([null, "context_exceeded", null]));
    assert_eq!(server.posts().len(), 2);
}

#[test]
fn a_client_that_leaves_ends_its_session() {
    let server = MockServer::openai(|request| {
        std::thread::sleep(std::time::Duration::from_secs(60));
        chat_reply(request)
    });
    let sandbox = sandbox_for(&server);
    sandbox.run_spec("a", &["load.sessions=1", "request.cancel={ratio: 1, after: 5ms}"]);
    assert_eq!(record_values(&sandbox, "a", "/outcome"), json!(["abandoned", "skipped", "skipped"]));
}

#[test]
fn a_session_that_must_outgrow_the_context_is_named_before_the_run() {
    let server = server_listing(json!({"id": "m", "max_model_len": 44}));
    let sandbox = sandbox_for(&server);
    let fragments = ["entry s0-m0", "turn 3 of 3", "42 prompt and 3 output tokens", "context of 44"];
    sandbox.run_spec("a", &[]).assert_error(BAD_INPUT, &fragments);
    assert_eq!(server.posts().len(), 0);
    sandbox.run_spec("b", &["request.ignore_eos=false"]).assert_exit_code(SUCCESS);
}

#[test]
fn the_cache_of_llama_cpp_stays_on_under_every_policy() {
    let server = server_listing(json!({"id": "m", "owned_by": "llamacpp"}));
    let sandbox = sandbox_for(&server);
    sandbox.run_spec("a", &[]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("a")["target"]["server"], "llama_cpp");
    assert_contains(&sandbox.run_spec("b", &["cache=cold"]).stderr, "cache: fresh");
    assert!(server.posts().iter().all(|request| request.json()["cache_prompt"].is_null()));
}

/// Plays a question and a tool's recorded result against a server that always gives `reply`, and returns the second body.
fn body_after_tool_call(target: &str, reply: &[Value]) -> Value {
    let reply = reply.to_vec();
    let server = MockServer::openai(move |_| match &reply[..] {
        [whole] => Response::json(200, whole),
        events => Response::events(events.to_vec()),
    });
    let sandbox = sandbox_with_target(&format!("{{{target}, url: '{}'}}", server.url));
    let row =
        |messages| json!({"session_id": "a b\n", "message_mode": "delta", "output_length": 9, "messages": messages});
    let question = row(json!([{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]));
    let result = row(json!([{"role": "tool", "tool_call_id": "recorded", "content": "42"}]));
    sandbox.write("rows.jsonl", format!("{question}\n{result}\n"));
    sandbox
        .run_spec("a", &["source=null", "source={kind: replay, path: rows.jsonl}", "load=null"])
        .assert_exit_code(SUCCESS);
    server.posts()[1].json()
}

#[test]
fn a_tool_call_stays_one_on_the_chat_route() {
    let call = json!({"id": "real", "type": "function", "function": {"name": "f", "arguments": "{\"a\":1}"}});
    let chunk = |delta: Value| json!({"choices": [{"delta": delta}]});
    let streamed = [
        chunk(json!({"reasoning": "hm", "content": "so"})),
        chunk(json!({"tool_calls": [{"index": 0, "id": "real", "function": {"name": "f", "arguments": "{\"a\""}}]})),
        chunk(json!({"tool_calls": [{"index": 0, "function": {"arguments": ":1}"}}]})),
        json!({"choices": [{"finish_reason": "tool_calls"}]}),
    ];
    let message = json!({"reasoning": "hm", "content": "so", "tool_calls": [call]});
    let whole = [json!({"choices": [{"message": message, "finish_reason": "tool_calls"}]})];
    for reply in [&streamed[..], &whole] {
        let messages = &body_after_tool_call("kind: openai", reply)["messages"];
        assert_eq!(messages[2], json!({"role": "assistant", "content": "so", "tool_calls": [call]}));
        assert_eq!(messages[3], json!({"role": "tool", "content": "42", "tool_call_id": "real"}));
    }
}

#[test]
fn a_tool_call_stays_one_on_the_responses_api() {
    let call = json!({"type": "function_call", "call_id": "real", "name": "f", "arguments": "{\"a\":1}"});
    let streamed = [
        json!({"type": "response.reasoning_text.delta", "delta": "hm"}),
        json!({"type": "response.output_text.delta", "delta": "so"}),
        json!({"type": "response.output_item.added", "output_index": 2, "item": {"call_id": "real", "name": "f"}}),
        json!({"type": "response.function_call_arguments.delta", "output_index": 2, "delta": "{\"a\":1}"}),
        json!({"type": "response.completed", "response": {"status": "completed"}}),
    ];
    let reasoning = json!({"type": "reasoning", "content": [{"text": "hm"}]});
    let output = json!([reasoning, {"type": "message", "content": [{"text": "so"}]}, call]);
    for reply in [&streamed[..], &[json!({"status": "completed", "output": output})]] {
        let input = &body_after_tool_call("kind: openai, api: responses", reply)["input"];
        assert_eq!(input[2], json!({"type": "message", "role": "assistant", "content": "so"}));
        assert_eq!(input[3], call);
        assert_eq!(input[4], json!({"type": "function_call_output", "call_id": "real", "output": "42"}));
    }
}

#[test]
fn a_tool_call_stays_one_on_the_messages_api() {
    let call = json!({"type": "tool_use", "id": "real", "name": "f", "input": {"a": 1}});
    let delta = |delta: Value| json!({"type": "content_block_delta", "delta": delta});
    let streamed = [
        delta(json!({"thinking": "hm"})),
        delta(json!({"text": "so"})),
        json!({"type": "content_block_start", "content_block": {"type": "tool_use", "id": "real", "name": "f", "input": {}}}),
        delta(json!({"partial_json": "{\"a\":1}"})),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}),
        json!({"type": "message_stop"}),
    ];
    let content = json!([{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "so"}, call]);
    for reply in [&streamed[..], &[json!({"content": content, "stop_reason": "tool_use"})]] {
        let body = body_after_tool_call("kind: anthropic", reply);
        assert_eq!(body["system"], "s");
        assert_eq!(body["messages"][1]["content"], json!([{"type": "text", "text": "so"}, call]));
        assert_eq!(body["messages"][2]["content"][0]["tool_use_id"], "real");
    }
}

#[test]
fn shards_play_each_session_of_an_open_loop_once() {
    let server = MockServer::openai(chat_reply);
    let sandbox = sandbox_for(&server);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
    let run_shard = |shard: &str, load: &str| {
        sandbox.run_spec_with_flags(&["--out", "s{shard}", "--shard", shard, "--start-at", &now], &[load])
    };
    run_shard("0/2", "load={rate: [50, 99], sessions: 4}").assert_error(BAD_INPUT, &["`load.duration`"]);
    let mut lines = HashSet::new();
    for index in 0..2 {
        run_shard(&format!("{index}/2"), "load={rate: 99, sessions: 4}");
        lines.extend(sandbox.records(&format!("s{index}")).iter().map(|record| record["entry"].as_u64().unwrap()));
    }
    assert_eq!(lines, HashSet::from_iter(0..12));
    assert_eq!(turns_by_id(&server, "x-session-id").len(), 4);
}

#[test]
fn the_embedded_engine_finds_each_history_in_its_cache() {
    let sandbox = sandbox_with_target("{kind: embedded, model_path: model, tokenizer_path: bytes, adapter: cpu}")
        .with_tiny_llama();
    sandbox.write(
        "model/chat_template.jinja",
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>",
    );
    let overrides = ["tokenizer=null", "source.input_tokens=40", "load.sessions=1"];
    sandbox.run_spec("a", &overrides).assert_exit_code(SUCCESS);
    let records = sandbox.records("a");
    let count = |turn: usize, field: &str| records[turn][field].as_u64().unwrap();
    assert!(count(2, "input_tokens") > count(1, "input_tokens") + 40);
    assert!(count(2, "cached_tokens") > count(0, "input_tokens"), "{records:?}");

    let output = sandbox.run_spec("b", &[&overrides[..], &["source.turns=40"]].concat());
    output.assert_error(BAD_INPUT, &["of 40: the session grows too long"]);
}

#[test]
fn keys_that_do_not_go_with_the_source_are_refused() {
    let sandbox = sandbox_for(&MockServer::openai(chat_reply));
    for (overrides, expected) in [
        (&["load={requests: 4, sessions: null}"][..], "use `load.sessions`"),
        (&["load.requests=4"], "takes the place of"),
        (&["source.turns=null"], "the source has none"),
        (&["source.turns=null", "source.think_time=1s"], "add `turns`"),
        (&["source.turns=null", "load=null", "target.session_header=X-User"], "is for sessions"),
        (&["source.think_time={min: 2s, max: 1s}"], "swap them"),
        (&["source.shared_system_content={ratio: 0.5}"], "needs its own length"),
        (&["prompt=flat"], "`turns` needs messages"),
        (&["target.kind=tgi"], "no chat route"),
        (&["target.sticky=true"], "one address"),
        (&["target.session_header=Content-Length"], "another job"),
        (&["target.headers={x-session-id: fixed-value}"], "carries the id"),
    ] {
        let output = sandbox.run_spec("a", overrides).assert_exit_code(BAD_INPUT);
        assert_contains(&output.stderr, expected);
    }
    let output = sandbox.run_spec_with_flags(&["--requests", "4"], &[]);
    output.assert_error(BAD_INPUT, &["counts single requests"]);
}

#[test]
fn a_run_without_a_spec_counts_sessions() {
    let server = MockServer::openai(chat_reply);
    let sandbox = Sandbox::new();
    let mut arguments = vec!["run", "--url", &server.url, "--tokenizer", "bytes", "--set", "source.turns=2"];
    arguments.extend(["--concurrency", "1", "--output-tokens", "3"]);
    sandbox.run(&[&arguments[..], &["--out", "a"]].concat()).assert_exit_code(SUCCESS);
    assert_contains(&sandbox.read("a/spec.yaml"), "sessions: 8");
    sandbox.run(&[&arguments[..], &["--out", "b", "--sessions", "3"]].concat()).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("b")["cases"][0]["requests"]["ok"], 6);
}

#[test]
fn the_speed_of_a_trace_divides_think_times() {
    let server = MockServer::openai(chat_reply);
    let sandbox = sandbox_for(&server);
    let first = json!({"session_id": "a", "text_input": "one", "output_length": 3, "timestamp": 0});
    let second = json!({"session_id": "a", "text_input": "two", "output_length": 3, "delay": 80});
    sandbox.write("turns.jsonl", format!("{first}\n{second}\n"));
    let overrides = ["source={kind: replay, path: turns.jsonl}", "load={trace: {speed: [2, 8]}, warmup: 0}"];
    sandbox.run_spec("a", &overrides).assert_exit_code(SUCCESS);
    assert_eq!(record_values(&sandbox, "a", "/think_ns"), json!([0, 40_000_000, 0, 10_000_000]));
}

#[test]
fn cached_tokens_do_not_make_up_for_a_history_that_the_server_cut_short() {
    let server = MockServer::openai(|request| {
        let cached = if message_count(request) == 1 { 0 } else { 180 };
        reply_with_usage(json!({"prompt_tokens": 200, "prompt_tokens_details": {"cached_tokens": cached}}))
    });
    let sandbox = sandbox_for(&server);
    let source =
        "source={kind: random, turns: 2, input_tokens: 100, output_tokens: 3, shared_system_content: {tokens: 100}}";
    let output = sandbox.run_spec("a", &[source, "load.sessions=1"]);
    assert_eq!(record_values(&sandbox, "a", "/input_tokens"), json!([200, 200]));
    assert_contains(&output.stderr, "truncat");
}
