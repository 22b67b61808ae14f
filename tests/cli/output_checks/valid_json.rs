//! Tests the `valid_json` check.

use serde_json::json;

use super::harness::{question, reply, sandbox_asking, write_rows};
use crate::{
    mock_server::{MockServer, Response},
    support::{
        exit_code::{BAD_INPUT, FAILED, SUCCESS},
        pluck,
    },
};

const CHECK: &str = "checks=[valid_json]";

#[test]
fn a_reply_must_fit_the_schema_of_its_row_or_else_of_the_spec() {
    let server = MockServer::openai(|request| match question(request).strip_prefix("call ") {
        Some(arguments) => {
            let call = json!({"index": 0, "function": {"name": "f", "arguments": arguments}});
            reply(request, json!({"tool_calls": [call]}), "tool_calls")
        }
        None => reply(request, json!({"content": question(request)}), "stop"),
    });
    let sandbox = sandbox_asking(&server.url, &["any"; 6]);
    let row =
        |text, extra| json!({"messages": [{"role": "user", "content": text}], "output_length": 9, "extra": extra});
    let format_of =
        |kind| json!({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": kind}}}});
    let tools = json!({"tools": [{"type": "function", "function": {"name": "f", "parameters": {"required": ["a"]}}}]});
    write_rows(
        &sandbox,
        [
            row("{}", json!({})),
            row("[]", json!({})),
            row("[]", format_of("array")),
            row("```json\n{}\n```", json!({})),
            row(r#"call {"a": 1}"#, tools.clone()),
            row("call {}", tools),
        ],
    );
    let format = format!("request.extra_body={}", format_of("object"));
    let gate = "gates=[{metric: valid_json_ratio, at_least: 0.6}]";
    sandbox.run_spec("out", &[CHECK, "source.kind=replay", &format, gate]).assert_exit_code(FAILED);
    let outcomes = pluck(&sandbox.records("out").into(), "/checks/valid_json");
    assert_eq!(outcomes, json!(["passed", "wrong", "passed", "wrong", "passed", "wrong"]));

    let invalid = format!("request.extra_body={}", format_of("text"));
    let posts = server.posts().len();
    sandbox.run_spec("b", &[CHECK, &invalid]).assert_error(BAD_INPUT, &["response_format.json_schema.schema"]);
    write_rows(&sandbox, [row("{}", format_of("text"))]);
    sandbox.run_spec("b", &[CHECK, "load.requests=1"]).assert_error(BAD_INPUT, &["from line 1", "at /type"]);
    assert_eq!(server.posts().len(), posts);
}

#[test]
fn the_turns_that_a_failure_cost_count_against_the_share() {
    let server = MockServer::openai_indexed(|index, request| match index {
        0 => Response::text(500, "no"),
        _ => reply(request, json!({"content": "{}"}), "stop"),
    });
    let sandbox = sandbox_asking(&server.url, &[]);
    let source = "source={kind: random, turns: 3, input_tokens: 9, output_tokens: 500}";
    let gate = "gates=[{metric: error_rate, at_most: 1}]";
    sandbox.run_spec("out", &[CHECK, source, "load={sessions: 2, warmup: 0}", gate]).assert_exit_code(SUCCESS);
    let case = &sandbox.summary("out")["cases"][0];
    assert_eq!(case["metrics"]["valid_json_ratio"], 0.5);
    assert_eq!(pluck(&case["breakdowns"]["turn"], "/metrics/valid_json_ratio"), json!([0.5, 0.5, 0.5]));
}
