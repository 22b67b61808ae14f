//! Tests that a folder of agent traces is played, frozen and replayed.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Request, Response},
    support::{Sandbox, assert_matches_schema, exit_code::SUCCESS, sha256},
};

fn prompt(request: &Request) -> String {
    request.json()["messages"][0]["content"].as_str().unwrap().into()
}

fn chat_reply(request: &Request) -> Response {
    let usage = json!({"prompt_tokens": prompt(request).len(), "completion_tokens": 2});
    Response::events(vec![
        json!({"choices": [{"delta": {"content": "x"}}]}),
        json!({"choices": [{"delta": {"content": "y"}}]}),
        json!({"choices": [{"finish_reason": "length"}], "usage": usage}),
    ])
}

/// Creates a sandbox with a trace whose parent sends prompts of 20 and 36 tokens, and a sub-agent one of 28 between them.
fn sandbox_for(server: &MockServer) -> Sandbox {
    let request = |start: f64, ids: &[u8]| json!({"t": start, "in": ids.len() * 8 + 4, "out": 2, "hash_ids": ids});
    let subagent = json!({"t": 0.01, "type": "subagent", "requests": [request(0.01, &[7, 8, 9])]});
    let trace = json!({"block_size": 8, "requests": [request(0.0, &[1, 2]), subagent, request(0.02, &[1, 2, 3, 4])]});

    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("traces")).unwrap();
    sandbox.write("traces/a.json", trace.to_string());
    let spec = json!({
        "tokenizer": "bytes",
        "cache": "uncontrolled",
        "target": {"kind": "openai", "url": server.url},
        "source": {"kind": "replay", "path": "traces"},
    });
    sandbox.write("spec.yaml", spec.to_string());
    sandbox
}

#[test]
fn a_frozen_trace_sends_what_its_folder_sends() {
    let server = MockServer::openai(chat_reply);
    let sandbox = sandbox_for(&server);
    sandbox.run_spec("a", &[]).assert_exit_code(SUCCESS);
    // The second call must recognize the file as one that it may replace.
    for _ in 0..2 {
        sandbox.run(&["freeze", "spec.yaml", "-o", "frozen.jsonl"]).assert_exit_code(SUCCESS);
    }
    sandbox.run_spec("b", &["source.path=frozen.jsonl"]).assert_exit_code(SUCCESS);

    let prompts: Vec<String> = server.posts().iter().map(prompt).collect();
    assert_eq!(Vec::from_iter(prompts.iter().map(String::len)), [20, 28, 36, 20, 28, 36]);
    assert_eq!(prompts[0][..16], prompts[2][..16]);
    assert_eq!(prompts[..3], prompts[3..]);

    let population_of = |results: &str| -> Value { sandbox.summary(results)["population"].take() };
    let frozen_sha256 = sha256(sandbox.read("frozen.jsonl"));
    assert_eq!(population_of("a")["sha256"], frozen_sha256);
    assert_eq!(population_of("b")["sha256"], frozen_sha256);
    let listing = format!("{}  a.json\n", sha256(sandbox.read("traces/a.json")));
    assert_eq!(population_of("a")["source_sha256"], sha256(listing));
    for line in sandbox.read_json_lines("frozen.jsonl") {
        assert_matches_schema("population", &line);
    }

    let other_seed = sandbox.run_spec("c", &["source.path=frozen.jsonl", "seed=1"]);
    other_seed.assert_stderr_contains("was frozen with another `tokenizer`, `seed` or `prompt`");
    assert_ne!(population_of("c")["sha256"], frozen_sha256);
}
