//! Tests what a run records of a server's version and configuration, and how it compares that with its baseline's.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{assert_not_contains, exit_code::SUCCESS, sandbox_targeting},
};

/// Starts a server that answers each of these paths with its JSON.
fn start_server(routes: Value) -> MockServer {
    MockServer::start(move |request| match (&*request.path, routes.get(&request.path)) {
        (_, Some(reply)) => Response::json(200, reply),
        ("/v1/models", _) => Response::model_list("someone"),
        ("/v1/completions", _) => completion_response(request),
        _ => Response::text(404, "not found"),
    })
}

#[test]
fn each_dialect_is_asked_at_its_own_routes() {
    let vllm = json!({"/version": {"version": "1"}, "/server_info?config_format=json": {"vllm_config": {"a": 2}}});
    let version = json!({"version": "1"});
    for (dialect, routes, expected) in [
        ("vllm", vllm, json!({"version": "1", "vllm_config.a": 2})),
        ("sglang", json!({"/get_server_info": version}), version.clone()),
        ("llama_cpp", json!({"/props": {"total_slots": 4}}), json!({"total_slots": 4})),
        ("tgi", json!({"/info": version}), version.clone()),
        ("ollama", json!({"/api/version": version}), version.clone()),
        ("vllm", json!({}), Value::Null),
        ("generic", json!({"/version": version}), Value::Null),
    ] {
        let sandbox = sandbox_targeting(&start_server(routes).url);
        sandbox.run_spec("out", &[&format!("target.server={dialect}")]).assert_exit_code(SUCCESS);
        assert_eq!(sandbox.summary("out")["target"]["server_info"], expected, "{dialect}");
    }
}

#[test]
fn a_comparison_names_the_values_that_differ_but_no_port_seed_or_secret() {
    let start_sglang = |number: u32| {
        let info = json!({"tp_size": number, "dtype": "auto", "port": number, "random_seed": number, "api_key": format!("made-up-{number}")});
        start_server(json!({"/server_info": info}))
    };
    let sandbox = sandbox_targeting(&start_sglang(1).url);
    sandbox.run_spec("base", &["target.server=sglang"]).assert_exit_code(SUCCESS);
    let other_url = format!("target.url={}", start_sglang(2).url);
    let run =
        sandbox.run_spec_with_flags(&["--out", "new", "--baseline", "base"], &["target.server=sglang", &other_url]);
    run.assert_exit_code(SUCCESS).assert_stderr_contains("another configuration (`tp_size` was 1, and is 2)");

    let expected = json!([{"variant": null, "key": "tp_size", "baseline": 1, "value": 2}]);
    assert_eq!(sandbox.summary("new")["server_changes"], expected);
    assert_eq!(sandbox.run(&["compare", "base", "new", "--json"]).json()["server_changes"], expected);
    for file in ["new/run.json", "new/baseline.json", "new/summary.json"] {
        assert_not_contains(&sandbox.read(file), "made-up");
    }
}
