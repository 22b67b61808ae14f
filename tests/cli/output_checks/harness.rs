//! A server whose replies follow from its questions, and a sandbox that asks it those questions.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Request, Response},
    support::Sandbox,
};

/// Answers a chat request with one delta, whether it asks for a stream or not.
pub fn reply(request: &Request, delta: Value, finish_reason: &str) -> Response {
    let usage = json!({"completion_tokens": 2});
    if request.json()["stream"] == false {
        let choice = json!({"message": delta, "finish_reason": finish_reason});
        return Response::json(200, &json!({"choices": [choice], "usage": usage}));
    }
    let last = json!({"choices": [{"finish_reason": finish_reason}], "usage": usage});
    Response::events([json!({"choices": [{"delta": delta}]}), last])
}

/// Returns the last message of a chat request.
pub fn question(request: &Request) -> String {
    request.json()["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap().into()
}

/// Starts a server that does what the first word of each question says. With `broken` in the body, it is always wrong.
pub fn scripted_server() -> MockServer {
    MockServer::openai(|request| match question(request).split(' ').next().unwrap() {
        _ if request.json()["broken"] == true => reply(request, json!({"content": "It is 7."}), "stop"),
        "right" => reply(request, json!({"content": "It is $1,000.00."}), "stop"),
        "cut" => reply(request, json!({"content": "First take 1000"}), "length"),
        "muse" => reply(request, json!({"reasoning_content": "Maybe 1000", "content": "No idea."}), "stop"),
        "fail" => Response::text(500, "no"),
        _ => reply(request, json!({"content": "It is 7."}), "stop"),
    })
}

/// Creates a sandbox whose spec checks the accuracy on one question in GSM8K's form for each word.
pub fn sandbox_asking(url: &str, words: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let row = |(index, word)| json!({"question": format!("{word} {index}"), "answer": "2 * 500\n#### 1,000"});
    write_rows(&sandbox, words.iter().enumerate().map(row));
    let spec = format!(
        "tokenizer: bytes\n\
         target: {{kind: openai, url: '{url}', server: vllm}}\n\
         source: {{kind: dataset, path: rows.jsonl}}\n\
         load: {{requests: {}, warmup: 0}}\n\
         cache: uncontrolled\n\
         checks: [accuracy]\n",
        words.len()
    );
    sandbox.write("spec.yaml", spec);
    sandbox
}

pub fn write_rows(sandbox: &Sandbox, rows: impl IntoIterator<Item = Value>) {
    sandbox.write("rows.jsonl", String::from_iter(rows.into_iter().map(|row| format!("{row}\n"))));
}
