//! Tests the Responses and Messages APIs: what they are sent, and what is refused before a run.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Request, Response},
    support::{
        Sandbox, assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN, FAILED, SUCCESS},
        sandbox_targeting,
    },
};

const RESPONSES: &str = "target.api=responses";
const MESSAGES: &str = "target.kind=anthropic";
const REPLAY: [&str; 2] = ["source={kind: replay, path: rows.jsonl}", "load={}"];

/// Returns the events of a reply with three tokens, to a prompt of 12 tokens of which 2 were cached.
fn reply_events(request: &Request) -> Vec<Value> {
    if request.path == "/v1/responses" {
        let usage = json!({"input_tokens": 12, "input_tokens_details": {"cached_tokens": 2}, "output_tokens": 3});
        let mut events = vec![json!({"type": "response.output_text.delta", "delta": "x"}); 3];
        events.push(json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}}));
        return events;
    }
    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 2, "output_tokens": 1});
    let mut events = vec![json!({"type": "message_start", "message": {"usage": usage}})];
    events.extend(vec![json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "x"}}); 3]);
    events
        .push(json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 3}}));
    events.push(json!({"type": "message_stop"}));
    events
}

/// Starts a server of `owner`'s dialect that has both APIs, and no route to reset its cache.
fn server(owner: &'static str) -> MockServer {
    MockServer::start(move |request| match &*request.path {
        "/v1/models" => Response::model_list(owner),
        "/v1/responses" | "/v1/messages" => Response::events(reply_events(request)),
        _ => Response::text(404, "not found"),
    })
}

fn last_body(server: &MockServer) -> Value {
    server.posts().last().unwrap().json()
}

fn sandbox_with_row(server: &MockServer, row: &Value) -> Sandbox {
    let sandbox = sandbox_targeting(&server.url);
    sandbox.write("rows.jsonl", row.to_string());
    sandbox
}

#[test]
fn each_api_is_measured_and_its_saved_spec_repeats_the_run() {
    for api in [RESPONSES, MESSAGES] {
        let server = server("someone");
        let sandbox = sandbox_targeting(&server.url);
        sandbox.run_spec("first", &[api]).assert_exit_code(SUCCESS);
        let summary = sandbox.summary("first");
        let metrics = &summary["cases"][0]["metrics"];
        assert_eq!(metrics["ttft_ms"]["count"], 4, "{api}");
        for (metric, mean) in [("input_tokens", 12.0), ("cached_tokens", 2.0), ("output_tokens", 3.0)] {
            assert_eq!(metrics[metric]["mean"], mean, "{api} {metric}");
        }
        assert_eq!(metrics["inputs_per_s"], Value::Null);

        sandbox.run(&["run", "first/spec.yaml", "--out", "second"]).assert_exit_code(SUCCESS);
        assert_eq!(sandbox.summary("second")["population"]["sha256"], summary["population"]["sha256"]);
    }
}

#[test]
fn a_stream_without_its_last_event_is_a_failed_request() {
    for api in [RESPONSES, MESSAGES] {
        let server = MockServer::openai(|request| {
            let mut events = reply_events(request);
            events.pop();
            Response::events(events)
        });
        let sandbox = sandbox_targeting(&server.url);
        sandbox.run_spec("out", &[api]).assert_exit_code(FAILED);
        assert_eq!(sandbox.records("out")[0]["error"]["kind"], "incomplete");
    }
}

#[test]
fn thinking_that_is_counted_and_not_sent_leaves_no_tpot() {
    let server = MockServer::openai(|request| {
        let mut events = reply_events(request);
        events[4]["usage"]["output_tokens"] = 6.into();
        events.insert(1, json!({"type": "content_block_start", "content_block": {"type": "redacted_thinking"}}));
        Response::events(events)
    });
    let sandbox = sandbox_targeting(&server.url);
    let output = sandbox.run_spec("out", &[MESSAGES, "source.output_tokens=6"]).assert_exit_code(SUCCESS);
    assert_not_contains(&output.stderr, "all at once");
    assert_eq!(sandbox.records("out")[0]["hidden_tokens"], 3);
    assert_eq!(sandbox.summary("out")["cases"][0]["metrics"]["tpot_ms"], Value::Null);
}

#[test]
fn a_field_that_the_route_drops_is_not_sent_and_clears_no_cache() {
    for (owner, cache_field) in [("llamacpp", "cache_prompt"), ("vllm", "cache_salt")] {
        let server = server(owner);
        let sandbox = sandbox_targeting(&server.url);

        let output = sandbox.run_spec("responses", &[RESPONSES]).assert_exit_code(SUCCESS);
        assert_not_contains(&output.stderr, "has no `ignore_eos`");
        assert_eq!(last_body(&server)["ignore_eos"], true);
        assert!(last_body(&server).get(cache_field).is_some());
        assert_eq!(sandbox.summary("responses")["cache"]["cleared"], true);

        let output = sandbox.run_spec("messages", &[MESSAGES]).assert_exit_code(SUCCESS);
        assert_contains(&output.stderr, "has no `ignore_eos`");
        assert_eq!(last_body(&server).get("ignore_eos"), None);
        assert_eq!(last_body(&server).get(cache_field), None);
        assert_eq!(sandbox.summary("messages")["cache"]["cleared"], false);
        assert_eq!(sandbox.summary("messages")["cache"]["all_salted"], true);
        sandbox.run_spec("cold", &[MESSAGES, "cache=cold"]).assert_error(CANNOT_RUN, &["verified reset"]);
    }
}

fn logged_request() -> Value {
    let call = |id: &str| json!({"id": id, "type": "function", "function": {"name": "f", "arguments": "{\"x\":1}"}});
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    json!({
        "model": "other", "max_completion_tokens": 3, "top_p": 0.5, "presence_penalty": 0,
        "tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}],
        "tool_choice": {"type": "function", "function": {"name": "f"}}, "parallel_tool_calls": false,
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": {"type": "object"}}},
        "messages": [
            {"role": "system", "content": "s"},
            {"role": "user", "content": [{"type": "text", "text": "u"}, image]},
            {"role": "assistant", "content": null, "refusal": null, "tool_calls": [call("a"), call("b")]},
            {"role": "tool", "tool_call_id": "a", "content": "1"},
            {"role": "tool", "tool_call_id": "b", "content": "2"},
        ],
    })
}

#[test]
fn a_logged_chat_request_is_translated_for_responses() {
    let server = server("someone");
    let sandbox = sandbox_with_row(&server, &logged_request());
    sandbox.run_spec("out", &[RESPONSES, "target.server=openai", REPLAY[0], REPLAY[1]]).assert_exit_code(SUCCESS);

    let call = |id: &str| json!({"type": "function_call", "call_id": id, "name": "f", "arguments": "{\"x\":1}"});
    let image = json!({"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"});
    let expected = json!({
        "model": "m", "max_output_tokens": 3, "top_p": 0.5, "stream": true, "store": false,
        "tools": [{"type": "function", "name": "f", "parameters": {"type": "object"}, "strict": false}],
        "tool_choice": {"type": "function", "name": "f"}, "parallel_tool_calls": false,
        "text": {"format": {"type": "json_schema", "name": "s", "schema": {"type": "object"}}},
        "input": [
            {"type": "message", "role": "system", "content": "s"},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "u"}, image]},
            call("a"),
            call("b"),
            {"type": "function_call_output", "call_id": "a", "output": "1"},
            {"type": "function_call_output", "call_id": "b", "output": "2"},
        ],
    });
    assert_eq!(last_body(&server), expected);
}

#[test]
fn a_logged_chat_request_is_translated_for_anthropic_with_no_other_field() {
    let server = server("someone");
    let mut row = logged_request();
    row["stop"] = "END".into();
    let sandbox = sandbox_with_row(&server, &row);
    sandbox.run_spec("out", &[MESSAGES, "target.server=anthropic", REPLAY[0], REPLAY[1]]).assert_exit_code(SUCCESS);

    let call = |id: &str| json!({"type": "tool_use", "id": id, "name": "f", "input": {"x": 1}});
    let result = |id: &str, text: &str| json!({"type": "tool_result", "tool_use_id": id, "content": text});
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}});
    let expected = json!({
        "model": "m", "max_tokens": 3, "top_p": 0.5, "stream": true, "stop_sequences": ["END"],
        "tools": [{"name": "f", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": true},
        "output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}},
        "system": "s",
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "u"}, image]},
            {"role": "assistant", "content": [call("a"), call("b")]},
            {"role": "user", "content": [result("a", "1"), result("b", "2")]},
        ],
    });
    assert_eq!(last_body(&server), expected);
    assert_eq!(server.posts()[0].headers["anthropic-version"], "2023-06-01");
}

#[test]
fn the_keys_of_request_and_a_sources_images_are_sent_under_the_apis_names() {
    let server = server("llamacpp");
    let sandbox = sandbox_targeting(&server.url);
    let settings = ["request={stop: END, top_k: 5}", "source.images={width: 8, height: 8}"];

    sandbox
        .run_spec("a", &[RESPONSES, settings[0], settings[1], "request.repetition_penalty=1.5"])
        .assert_exit_code(SUCCESS);
    let body = last_body(&server);
    assert_eq!([&body["stop"], &body["top_k"], &body["repeat_penalty"]], [&json!(["END"]), &json!(5), &json!(1.5)]);
    assert_eq!(body["input"][0]["content"][1]["type"], "input_image");

    sandbox.run_spec("b", &[MESSAGES, settings[0], settings[1]]).assert_exit_code(SUCCESS);
    let body = last_body(&server);
    assert_eq!([&body["stop_sequences"], &body["top_k"]], [&json!(["END"]), &json!(5)]);
    assert_eq!(body["messages"][0]["content"][1]["source"]["media_type"], "image/png");
}

#[test]
fn what_an_api_has_no_place_for_is_refused_by_name_before_the_run() {
    let server = server("someone");
    let user = json!({"role": "user", "content": "u"});
    let audio = json!({"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "AAAA"}}]});
    for (api, mut row, name) in [
        (RESPONSES, json!({"messages": [user], "stop": "END"}), "`stop`"),
        (RESPONSES, json!({"messages": [user], "extra": {"input": "other"}}), "`input`"),
        (RESPONSES, json!({"messages": [{"role": "user", "content": "u", "name": "Ann"}]}), "`name`"),
        (RESPONSES, json!({"messages": [audio]}), "`input_audio`"),
        (MESSAGES, json!({"messages": [user], "reasoning_effort": "low"}), "`reasoning_effort`"),
        (MESSAGES, json!({"messages": [user], "ignore_eos": true}), "`ignore_eos`"),
        (MESSAGES, json!({"messages": [user, {"role": "system", "content": "s"}]}), "a system message"),
        (MESSAGES, json!({"messages": [user, {"role": "tool", "content": "1"}]}), "`tool_call_id`"),
    ] {
        row["output_length"] = 3.into();
        let sandbox = sandbox_with_row(&server, &row);
        sandbox.run_spec("out", &[api, REPLAY[0], REPLAY[1]]).assert_error(BAD_INPUT, &[name, "line 1"]);
    }
    let sandbox = sandbox_targeting(&server.url);
    for (api, setting, words) in [
        (RESPONSES, "request.stop=END", "`request.stop`"),
        (RESPONSES, "request.top_k=5", "`request.top_k`"),
        (RESPONSES, "request.extra_body={max_output_tokens: 9}", "cannot set `max_output_tokens`"),
        (MESSAGES, "request.presence_penalty=1", "`request.presence_penalty`"),
        (MESSAGES, "request.extra_body={system: s}", "cannot set `system`"),
    ] {
        sandbox.run_spec("out", &[api, setting]).assert_error(BAD_INPUT, &[words]);
    }
    assert!(server.posts().is_empty());
}
