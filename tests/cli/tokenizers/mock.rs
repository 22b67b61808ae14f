//! Mock servers that count tokens by words, with or without a tokenize route.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Request, Response},
    support::{Sandbox, sandbox_targeting},
};

/// The tokens that the mock's chat template adds.
pub const TEMPLATE_TOKENS: usize = 30;
const BOS: u64 = 1;

/// Gives each newline, and each word with the space before it, one token. A word of over six letters has two.
pub fn encode(text: &str) -> Vec<u64> {
    let mut starts: Vec<usize> = text.match_indices([' ', '\n']).map(|(position, _)| position).collect();
    starts.extend(text.match_indices('\n').map(|(position, _)| position + 1));
    starts.extend([0, text.len()]);
    starts.sort_unstable();
    starts.dedup();

    let mut ids = Vec::new();
    for piece in starts.windows(2).map(|ends| &text[ends[0]..ends[1]]) {
        let id = piece.bytes().fold(7, |hash, byte| (hash * 131 + u64::from(byte)) % 1_000_000_007);
        ids.extend(vec![id; if piece.trim().len() > 6 { 2 } else { 1 }]);
    }
    ids
}

pub fn count_words(text: &str) -> usize {
    encode(text).len()
}

/// The servers whose tokenize routes differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Vllm,
    Sglang,
    LlamaCpp,
    Tgi,
}

impl Route {
    pub const ALL: [Self; 4] = [Self::Vllm, Self::Sglang, Self::LlamaCpp, Self::Tgi];

    pub fn dialect(self) -> &'static str {
        match self {
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
            Self::LlamaCpp => "llama_cpp",
            Self::Tgi => "tgi",
        }
    }

    pub fn respond(self, body: &Value) -> Response {
        let with_bos = |text: &str| [vec![BOS], encode(text)].concat();
        let encode_prompt = |text: &Value| {
            let text = text.as_str().unwrap();
            if body["add_special_tokens"] == false { encode(text) } else { with_bos(text) }
        };
        let reply = match self {
            Self::Vllm | Self::Sglang if body["prompt"].is_string() => {
                json!({"tokens": encode_prompt(&body["prompt"])})
            }
            Self::Sglang if body["prompt"].is_array() => {
                json!({"tokens": body["prompt"].as_array().unwrap().iter().map(encode_prompt).collect::<Vec<_>>()})
            }
            Self::LlamaCpp => {
                let parts = body["content"].as_array().cloned().unwrap_or(vec![body["content"].clone()]);
                let ids_of = |part: &Value| part.as_str().map_or(Vec::from_iter(part.as_u64()), encode);
                json!({"tokens": parts.iter().flat_map(ids_of).collect::<Vec<_>>()})
            }
            Self::Tgi if body["inputs"].is_string() => {
                with_bos(body["inputs"].as_str().unwrap()).iter().map(|id| json!({"id": id, "text": ""})).collect()
            }
            _ => return Response::text(422, "a field is missing"),
        };
        Response::json(200, &reply)
    }
}

/// Returns the text of a request's prompt, or of each of its messages.
pub fn prompt_texts(request: &Request) -> Vec<String> {
    let body = request.json();
    match body["messages"].as_array() {
        Some(messages) => messages.iter().map(|message| message["content"].as_str().unwrap().into()).collect(),
        None => vec![request.prompt()],
    }
}

/// Returns the tokens of a request's prompt, with those of the chat template or BOS.
pub fn input_tokens(request: &Request, count: fn(&str) -> usize) -> usize {
    let added = if request.path.contains("chat") { TEMPLATE_TOKENS } else { 1 };
    added + prompt_texts(request).iter().map(|text| count(text)).sum::<usize>()
}

/// Streams the `chunks`, and then the `usage`.
pub fn reply(chunks: &[&str], usage: &Value) -> Response {
    let mut events: Vec<Value> = chunks.iter().map(|text| json!({"choices": [{"text": text}]})).collect();
    events.push(json!({"choices": [{"finish_reason": "length"}], "usage": usage}));
    Response::events(events)
}

/// Answers with one word for each token that is asked for, and reports this count for the prompt.
pub fn reply_counting(request: &Request, input_tokens: usize) -> Response {
    let limit = request.json()["max_tokens"].as_u64().unwrap() as usize;
    reply(&vec![" word"; limit], &json!({"prompt_tokens": input_tokens, "completion_tokens": limit}))
}

/// Starts a server that gives each completion to `complete`, and has a tokenize route if `route` says so.
pub fn server_with(
    route: Option<Route>,
    complete: impl Fn(&Request) -> Response + Send + Sync + 'static,
) -> MockServer {
    MockServer::openai(move |request| match route {
        Some(route) if request.path == "/tokenize" => route.respond(&request.json()),
        _ if request.path.ends_with("completions") => complete(request),
        _ => Response::text(404, "not found"),
    })
}

/// Starts a well-behaved server.
pub fn word_server(route: Option<Route>) -> MockServer {
    server_with(route, |request| reply_counting(request, input_tokens(request, count_words)))
}

pub fn completions(server: &MockServer) -> Vec<Request> {
    server.posts().into_iter().filter(|request| request.path.ends_with("completions")).collect()
}

/// Returns the number of calls to the tokenize route, and asserts that none came after the first completion.
#[track_caller]
pub fn tokenize_calls(server: &MockServer) -> usize {
    let posts = server.posts();
    let first_completion =
        posts.iter().position(|request| request.path.ends_with("completions")).unwrap_or(posts.len());
    let (before, after) = posts.split_at(first_completion);
    assert!(after.iter().all(|request| request.path != "/tokenize"));
    before.iter().filter(|request| request.path == "/tokenize").count()
}

/// Creates a sandbox whose spec sends 4 prompts of 200 tokens to `server`, counted by this `tokenizer`.
pub fn sandbox_with(tokenizer: &str, server: &MockServer) -> Sandbox {
    let sandbox = sandbox_targeting(&server.url);
    let spec = sandbox.read("spec.yaml").replace("bytes", tokenizer).replace("input_tokens: 12", "input_tokens: 200");
    sandbox.write("spec.yaml", spec);
    sandbox
}

/// Asserts that the spec saved in the folder `out` makes the same population again.
#[track_caller]
pub fn assert_repeats(sandbox: &Sandbox) {
    sandbox.run(&["run", "out/spec.yaml", "--out", "again"]).assert_exit_code(0);
    assert_eq!(sandbox.summary("again")["population"], sandbox.summary("out")["population"]);
}
