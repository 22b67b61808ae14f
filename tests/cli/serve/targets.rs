//! One spec against the embedded engine, and against the server on both protocols.

use serde_json::Value;

use super::{Serving, sandbox};

fn serving(flags: &[&str]) -> (Serving, [String; 3]) {
    let mut sandbox = sandbox();
    sandbox.variables.push(("KEY", "secret-key".into()));
    sandbox.write("spec.yaml", "tokenizer: bytes\nsource: {kind: random, input_tokens: {min: 40, max: 90}, output_tokens: {min: 1, max: 30}}\n");
    let server = Serving::start(sandbox, "tiny", flags);
    let embedded = "target={kind: embedded, model_path: models/tiny, tokenizer_path: bytes, adapter: cpu}".into();
    let [http, grpc] = [("openai", &server.http), ("tgi_grpc", &server.grpc)]
        .map(|(kind, address)| format!("target={{kind: {kind}, url: 'http://{address}'}}"));
    (server, [embedded, http, grpc])
}

fn outputs(server: &Serving, run: &str) -> Vec<[Value; 3]> {
    let mut records = server.sandbox.lines(&format!("{run}/records.jsonl"));
    records.sort_by_key(|record| record["entry"].as_u64());
    records
        .iter()
        .map(|record| ["output_sha256", "input_tokens", "output_tokens"].map(|key| record[key].clone()))
        .collect()
}

#[test]
fn all_three_give_the_same_text_even_when_the_shard_has_too_little_room() {
    let (server, targets) = serving(&["--max-batch=3", "--cache-tokens=300"]);
    for (number, target) in targets.iter().enumerate() {
        server
            .sandbox
            .run_spec(
                &number.to_string(),
                &[target, "load={concurrency: [1, 9], requests: 18}", "cache=cold", "request.repetition_penalty=1.3"],
            )
            .exits(0);
        assert_eq!(outputs(&server, &number.to_string()), outputs(&server, "0"));
    }
    assert_eq!(server.sandbox.json("1/summary.json")["target"]["server"], "inferlab");
    assert!(server.sandbox.json("2/summary.json")["cases"][1]["metrics"]["itl_ms"]["p50"].is_f64());
    server.holds_nothing();
}

#[test]
fn a_grammar_goes_over_http_and_is_refused_over_grpc() {
    let (server, [_, http, grpc]) = serving(&[]);
    server.sandbox.write("one.kbnf", "start ::= 'x';");
    server.sandbox.run_spec("out", &[&http, "request.grammar=one.kbnf"]).exits(0);
    assert!(outputs(&server, "out").iter().all(|output| output[0] == crate::support::sha256("x")));
    server.sandbox.run_spec("no", &[&grpc, "request.grammar=one.kbnf"]).refuses(2, &["no such field"]);
    server
        .sandbox
        .run_spec("no", &[&http, "target.server=vllm", "request.grammar=one.kbnf"])
        .refuses(2, &["`request.grammar`"]);
}

#[test]
fn the_router_fails_only_the_requests_at_fault_and_leaves_nothing_behind() {
    let (server, [_, _, grpc]) = serving(&["--max-context=80"]);
    server.sandbox.run_spec("long", &[&grpc, "load={concurrency: 8, requests: 24}"]).exits(1);
    for record in server.sandbox.lines("long/records.jsonl") {
        let fits =
            ["input_tokens", "output_tokens"].map(|key| record["asked"][key].as_u64().unwrap()).iter().sum::<u64>()
                <= 80;
        assert_eq!(record["outcome"] == "ok", fits, "{record}");
    }
    server.holds_nothing();
}

#[test]
fn a_shard_that_wants_a_key_or_is_gone_stops_the_run() {
    let (mut server, [_, _, grpc]) = serving(&["--api-key-env=KEY"]);
    server.sandbox.run_spec("out", &[&grpc]).refuses(3, &["Unauthenticated", "api_key_env"]);
    server.sandbox.run_spec("out", &[&grpc, "target.api_key_env=KEY"]).exits(0);
    server.process.kill().unwrap();
    server.process.wait().unwrap();
    server.sandbox.run_spec("gone", &[&grpc]).refuses(3, &["Health on"]);
}
