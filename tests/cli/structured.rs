//! Tests `request.response_format` and `request.min_p` on each kind of target, and rows with tools.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        Sandbox, assert_not_contains,
        exit_code::{BAD_INPUT, SUCCESS},
        pluck, repository_path, sandbox_targeting,
    },
};

const JSON_OBJECT: &str = "request.response_format={type: json_object}";

fn schema() -> Value {
    json!({"type": "object", "properties": {"a": {"const": null}}, "required": ["a"], "additionalProperties": false})
}

fn format_of(schema: Value) -> Value {
    json!({"type": "json_schema", "json_schema": {"schema": schema}})
}

fn set_format() -> String {
    format!("request.response_format={}", format_of(schema()))
}

fn embedded_sandbox() -> Sandbox {
    let sandbox = Sandbox::new().with_tiny_llama();
    let spec = "target: {kind: embedded, model_path: model, tokenizer_path: bytes, adapter: cpu, threads: 1}\n\
                source: {kind: random, input_tokens: 20, output_tokens: 200}\n\
                load: {requests: 6, warmup: 0}\n";
    sandbox.write("spec.yaml", spec);
    sandbox
}

/// Runs one request with these settings, and returns the body that the server got. Its reply does not matter.
fn sent_body(settings: &[&str]) -> Value {
    let server = MockServer::start(|request| match &*request.method {
        "GET" if request.path == "/v1/models" => Response::model_list("someone"),
        "GET" => Response::json(200, &json!({})),
        _ => Response::text(500, "no"),
    });
    let common = ["cache=uncontrolled", "load={requests: 1, warmup: 0}"];
    let output = sandbox_targeting(&server.url).run_spec("out", &[&common, settings].concat());
    server.posts().last().unwrap_or_else(|| panic!("{settings:?}: {}", output.stderr)).json()
}

#[test]
fn each_route_gets_the_schema_in_its_own_form_and_no_ignore_eos() {
    let named = json!({"name": "reply", "schema": schema(), "strict": true});
    let of_chat = json!({"type": "json_schema", "json_schema": named});
    let of_responses = json!({"type": "json_schema", "name": "reply", "schema": schema(), "strict": true});
    let of_messages = json!({"type": "json_schema", "schema": schema()});
    let of_tgi = json!({"type": "json", "value": schema()});
    for (target, pointer, expected) in [
        (&["target.server=vllm", "target.api=completions"][..], "/response_format", &of_chat),
        (&["target.server=ollama", "target.api=chat"], "/response_format", &of_chat),
        (&["target.server=llama_cpp", "target.api=completions"], "/json_schema", &schema()),
        (&["target.server=llama_cpp", "target.api=responses"], "/response_format", &of_chat),
        (&["target.server=vllm", "target.api=responses"], "/text/format", &of_responses),
        (&["target.kind=anthropic", "target.server=vllm"], "/output_config/format", &of_messages),
        (&["target.server=tgi", "target.api=chat"], "/response_format", &of_tgi),
        (&["target.kind=tgi"], "/parameters/grammar", &of_tgi),
    ] {
        let body = sent_body(&[target, &[&set_format()]].concat());
        assert_eq!(body.pointer(pointer), Some(expected), "{body}");
        assert_eq!(body.to_string().matches("additionalProperties").count(), 1, "{body}");
        assert_not_contains(&body.to_string(), "ignore_eos");
    }
    for api in ["target.api=chat", "target.api=responses"] {
        assert_eq!(
            sent_body(&["target.server=llama_cpp", api, "request={temperature: 1, min_p: 0.25}"])["min_p"],
            0.25
        );
    }
}

#[test]
fn llama_cpp_gets_any_object_as_a_schema() {
    for api in ["target.api=chat", "target.api=responses"] {
        let body = sent_body(&["target.server=llama_cpp", api, JSON_OBJECT]);
        assert_eq!(body["response_format"]["json_schema"]["schema"], json!({"type": "object"}), "{body}");
    }
}

#[test]
fn a_format_or_a_forced_call_in_extra_body_is_sent_no_ignore_eos() {
    for field in ["response_format={type: json_object}", "tool_choice=required"] {
        let body = sent_body(&["target.server=vllm", &format!("request.extra_body.{field}")]);
        assert_not_contains(&body.to_string(), "ignore_eos");
    }
}

#[test]
fn the_format_of_a_row_replaces_that_in_extra_body() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let row = json!({"prompt": "a", "output_length": 9, "extra": {"response_format": format_of(schema())}});
    sandbox.write("rows.jsonl", format!("{row}\n"));
    let other = format!("request.extra_body.response_format={}", format_of(json!({"properties": {"other": {}}})));
    sandbox.run_spec("out", &["source={kind: replay, path: rows.jsonl}", "load={requests: 1, warmup: 0}", &other]);
    assert_eq!(server.posts().last().unwrap().json()["response_format"], format_of(schema()));
}

#[test]
fn a_completed_response_that_used_its_whole_limit_is_cut_off() {
    for (limit, expected) in [(2, "cut_off"), (3, "passed")] {
        let server = MockServer::openai(|_| {
            let message = json!({"type": "message", "content": [{"type": "output_text", "text": "{}"}]});
            let usage = json!({"input_tokens": 9, "output_tokens": 2});
            Response::json(200, &json!({"status": "completed", "output": [message], "usage": usage}))
        });
        let source = format!("source={{kind: random, input_tokens: 9, output_tokens: {limit}}}");
        let request = "request={stream: false, response_format: {type: json_object}}";
        let sandbox = sandbox_targeting(&server.url);
        let load = "load={requests: 1, warmup: 0}";
        sandbox.run_spec("out", &["target.api=responses", &source, request, "checks=[valid_json]", load]);
        assert_eq!(sandbox.records("out")[0]["checks"]["valid_json"], expected);
    }
}

#[test]
fn a_route_that_would_pass_over_a_key_refuses_it_before_any_request() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let format = set_format();
    let class =
        "{source: {kind: random, input_tokens: 9, output_tokens: 9}, request: {response_format: {type: json_object}}}";
    let classes = format!("source={{kind: classes, classes: {{a: {class}}}}}");
    for (settings, expected) in [
        (&["target.server=ollama", "target.api=completions", &format][..], "use `api: chat`"),
        (&["target.server=tensorrt_llm", "target.api=chat", &format], "honour `response_format`"),
        (&["target.server=sglang", "target.api=responses", &format], "honour `response_format`"),
        (&["target.kind=anthropic", "target.server=llama_cpp", &format], "honour `response_format`"),
        (&["target.server=vllm", "target.api=responses", JSON_OBJECT], "without a schema"),
        (&["target.server=ai00", &classes], "honour `response_format`"),
        (&["target.kind=tgi_grpc", JSON_OBJECT], "no such field"),
        (&["target.server=ollama", "request.min_p=0.1"], "`request.min_p`"),
        (&["target.server=ollama", "request.extra_body.tool_choice=required"], "honour `tool_choice`"),
        (&["target.kind=tgi", "request.min_p=0.1"], "no such field"),
        (&[JSON_OBJECT, "request.extra_body.response_format={type: text}"], "cannot go with"),
        (&["request.response_format={type: json_schema}"], "needs a `json_schema`"),
    ] {
        sandbox.run_spec("out", settings).assert_error(BAD_INPUT, &[expected]);
    }
    assert!(server.posts().is_empty());
}

#[test]
fn the_engine_ends_a_reply_with_its_json_and_that_is_no_doubt() {
    let sandbox = embedded_sandbox();
    let output = sandbox.run_spec("short", &[&set_format()]).assert_exit_code(SUCCESS);
    assert_not_contains(&(output.stdout + &output.stderr), "shorter than asked");
    for record in sandbox.records("short") {
        assert_eq!(record["finish_reason"], "stop_sequence");
        assert_eq!(record["asked"]["fixed_length"], false);
    }

    sandbox.run_spec("checked", &[&set_format(), "checks=[valid_json]"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("checked")["cases"][0]["metrics"]["valid_json_ratio"], 1.0);
    sandbox.run(&["run", "checked/spec.yaml", "--out=again"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("again")["cases"][0]["metrics"]["valid_json_ratio"], 1.0);

    sandbox.run_spec("cut", &[&set_format(), "source.output_tokens=3"]).assert_exit_code(SUCCESS);
    assert!(sandbox.summary("cut").to_string().contains("6 of 6 structured outputs reached their limit"));

    let unsupported = format!("request.response_format={}", format_of(json!({"uniqueItems": true})));
    sandbox.run(&["validate", "spec.yaml", "--set", &unsupported]).assert_error(BAD_INPUT, &["`uniqueItems`"]);
}

#[test]
fn the_format_of_a_class_replaces_that_of_the_spec_in_the_request_and_in_the_check() {
    let server = MockServer::openai(|_| {
        Response::events([
            json!({"choices": [{"text": "[]", "finish_reason": "stop"}], "usage": {"completion_tokens": 1}}),
        ])
    });
    let source = json!({"kind": "random", "input_tokens": 9, "output_tokens": 9});
    let list =
        json!({"source": source, "request": {"response_format": format_of(json!({"type": "array"})), "min_p": 0.5}});
    let classes =
        format!("source={}", json!({"kind": "classes", "classes": {"list": list, "other": {"source": source}}}));
    let sandbox = sandbox_targeting(&server.url);
    let settings = [&*classes, &set_format(), "checks=[valid_json]", "load={requests: 12, warmup: 0}"];
    sandbox.run_spec("out", &settings).assert_exit_code(SUCCESS);
    for record in sandbox.records("out") {
        assert_eq!(record["checks"]["valid_json"], if record["class"] == "list" { "passed" } else { "wrong" });
    }
    let bodies: Vec<Value> = server.posts().iter().map(|request| request.json()).collect();
    assert!(bodies.iter().any(|body| body["min_p"] == 0.5));
    for body in bodies {
        let expected = if body["min_p"] == 0.5 { json!({"type": "array"}) } else { schema() };
        assert_eq!(body["response_format"]["json_schema"]["schema"], expected);
    }
}

#[test]
fn rows_with_tools_are_called_by_the_engine_or_refused() {
    let sandbox = embedded_sandbox();
    let tools = json!([{"type": "function", "function": {"name": "f", "description": "F.", "parameters": schema()}}]);
    let row = |choice: &str| {
        let extra = json!({"tools": tools, "tool_choice": choice, "parallel_tool_calls": false});
        format!(
            "{}\n",
            json!({"messages": [{"role": "user", "content": choice}], "output_length": 200, "extra": extra})
        )
    };
    sandbox.write("rows.jsonl", row("required") + &row("auto"));
    let replay = ["source={kind: replay, path: rows.jsonl}", "load.requests=2"];

    sandbox.write("model/chat_template.jinja", "{{ messages[0].content }}");
    sandbox.run_spec("out", &replay).assert_error(BAD_INPUT, &["leaves `tools` out of the prompt"]);

    let template = std::fs::read(repository_path("tests/fixtures/templates/mistral-list.jinja")).unwrap();
    sandbox.write("model/chat_template.jinja", template);
    sandbox.run_spec("out", &replay).assert_exit_code(SUCCESS);
    let records = Value::from(sandbox.records("out"));
    assert_eq!(pluck(&records, "/finish_reason"), json!(["tool_calls", "length"]));
    assert_eq!(pluck(&records, "/asked/fixed_length"), json!([false, true]));

    sandbox.run_spec("checked", &[replay[0], "load.requests=1", "checks=[valid_json]"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.records("checked")[0]["checks"]["valid_json"], "passed");
}
