//! Tests runs of a user's own log: its models, and several speeds of a window.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        Sandbox, assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, SUCCESS},
        pluck,
    },
};

const LOG: &str = "at,model,in,out,status\n\
                   0,base,12,2,200\n10,lora,13,2,200\n20,base,14,,429\n30,base,40,2,200\n9000,lora,16,2,200\n9010,base,17,2,200\n";
const MODELS: &str = "source.columns.model=model";

fn start_server() -> MockServer {
    let models = json!({"data": [{"id": "other"}, {"id": "base"}, {"id": "lora", "max_model_len": 20}]});
    MockServer::start(move |request| match &*request.method {
        "POST" => completion_response(request),
        _ if request.path.ends_with("/v1/models") => Response::json(200, &models),
        _ => Response::text(404, "not found"),
    })
}

fn sandbox_with_log(server: &MockServer) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("log.csv", LOG);
    let columns = "{timestamp: at, input_tokens: in, output_tokens: out}";
    let source = format!("{{kind: replay, path: log.csv, timestamp_unit: ms, columns: {columns}}}");
    sandbox.write(
        "spec.yaml",
        format!("tokenizer: bytes\ntarget: {{kind: openai, url: '{}'}}\nsource: {source}\n", server.url),
    );
    sandbox
}

fn sent(server: &MockServer, field: &str) -> Vec<Value> {
    server.posts().iter().map(|request| request.json()[field].clone()).collect()
}

#[test]
fn each_row_asks_for_its_own_model_and_gates_can_select_one() {
    let server = start_server();
    let sandbox = sandbox_with_log(&server);
    let gate = "gates=[{metric: error_rate, at_most: 0, where: {model: lora}}]";
    sandbox.run_spec("out", &[MODELS, gate]).assert_exit_code(SUCCESS).assert_stderr_contains("model base, lora");
    assert_eq!(sent(&server, "model"), ["base", "lora", "base", "lora", "base"]);

    let summary = sandbox.summary("out");
    let groups = &summary["cases"][0]["breakdowns"]["model"];
    assert_eq!(pluck(groups, "/value"), json!(["base", "lora"]));
    assert_eq!(pluck(groups, "/requests/ok"), json!([3, 2]));
    assert_eq!(summary["cases"][0]["selections"].as_array().unwrap().len(), 1);
    assert_eq!(sandbox.run(&["report", "out", "--json"]).json(), summary);

    // The saved spec names the server's first model, which must not take the rows' place.
    let again = sandbox.run(&["run", "out/spec.yaml", "--out", "again"]).assert_exit_code(SUCCESS);
    again.assert_stderr_contains("5 of 5 entries name their own model");
    assert_eq!(sent(&server, "model")[5..], sent(&server, "model")[..5]);
}

#[test]
fn a_model_that_could_not_be_honoured_stops_the_run_before_any_request() {
    let server = start_server();
    let sandbox = sandbox_with_log(&server);
    for (setting, expected) in [
        ("target.model=[{name: base}, {name: lora}]", "`target.model` is a mix"),
        ("target.kind=tgi", "`kind: tgi` has only one"),
        ("gates=[{metric: error_rate, at_most: 0, where: {model: other}}]", "no request asks for `other`"),
    ] {
        sandbox.run_spec("out", &[MODELS, setting]).assert_error(BAD_INPUT, &[expected]);
    }
    sandbox.write("log.csv", LOG.replace("10,lora", "10,gone"));
    sandbox.run_spec("out", &[MODELS]).assert_error(BAD_INPUT, &["line 3", "does not list the model `gone`"]);
    sandbox.write("log.csv", LOG.replace("30,base", "30,lora"));
    sandbox.run_spec("out", &[MODELS]).assert_error(BAD_INPUT, &["line 5", "context of 20"]);
    assert!(server.posts().is_empty());
}

#[test]
fn each_speed_is_a_case_with_the_same_lengths_in_prompts_that_no_cache_has_seen() {
    let server = start_server();
    let sandbox = sandbox_with_log(&server);
    let overrides = [
        "load.trace={speed: [1, 2], from: 10ms, max_gap: 20ms}",
        "source.filter={status: 200}",
        "source.max_input_tokens=20",
        "source.too_long=clip",
    ];
    let output = sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);
    assert_contains(&output.stdout, "rows clipped");
    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["cases"], "/name"), json!(["x1", "x2"]));
    assert_eq!(summary["population"]["dropped"], json!({"filtered": 1}));
    assert_eq!(summary["population"]["clipped"], 1);

    // Due times follow from the schedule, and not from the clock.
    for (case, expected_ms) in [("x1", [0, 20, 40, 50]), ("x2", [0, 10, 20, 25])] {
        let records = sandbox.records("out").into_iter().filter(|record| record["case"] == case);
        let mut due_ns: Vec<u64> = records.map(|record| record["due_ns"].as_u64().unwrap()).collect();
        due_ns.sort_unstable();
        assert_eq!(Vec::from_iter(due_ns.iter().map(|due| (due - due_ns[0]) / 1_000_000)), expected_ms);
    }
    let prompts = sent(&server, "prompt");
    assert!(prompts[4..].iter().all(|prompt| !prompts[..4].contains(prompt)), "{prompts:?}");
}

#[test]
fn a_frozen_window_is_not_cut_a_second_time() {
    let sandbox = sandbox_with_log(&start_server());
    let trace = "load.trace={speed: [1, 2], from: 10ms, max_gap: 20ms}";
    let frozen = sandbox.run(&["freeze", "spec.yaml", "-o", "frozen.jsonl", "--set", trace, "--set", MODELS]);
    let advice = frozen.assert_exit_code(SUCCESS).stdout;
    let load = advice.lines().find_map(|line| line.strip_prefix("# load: ")).unwrap();
    assert_not_contains(load, "from");

    let replayed = ["source={kind: replay, path: frozen.jsonl}", &format!("load={load}")];
    sandbox.run_spec("out", &replayed).assert_exit_code(SUCCESS);
    assert_contains(&advice, sandbox.summary("out")["population"]["sha256"].as_str().unwrap());
}
