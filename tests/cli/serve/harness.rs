//! Starts `inferlab serve` in a sandbox, and sends it raw HTTP requests.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, ChildStderr, Stdio},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::{Sandbox, repository_path};

pub const JSON_CONTENT_TYPE: &str = "content-type: application/json";
const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Returns a sandbox whose `models/` folder holds the Llama `tiny` and the RWKV model `rwkv.st`.
pub fn sandbox_with_models() -> Sandbox {
    let sandbox = Sandbox::new().with_tiny_llama();
    sandbox.write("models/rwkv.st", std::fs::read(repository_path("tests/fixtures/rwkv/v7-random.st")).unwrap());
    std::fs::rename(sandbox.path("model"), sandbox.path("models/tiny")).unwrap();
    sandbox
}

/// Returns the body of a request to load a model on the CPU.
pub fn load_request(model: &str) -> Value {
    json!({"model_path": model, "tokenizer_path": "bytes", "adapter": "cpu", "threads": 1})
}

pub fn read_to_end(mut stream: BufReader<TcpStream>) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

pub struct ServerReply<Body> {
    pub status: u16,
    pub body: Body,
}

/// A running `inferlab serve`, which is killed when this is dropped.
pub struct ServeProcess {
    pub sandbox: Sandbox,
    pub process: Child,
    /// The pipe stays open, so that the server can go on writing to it.
    _stderr: BufReader<ChildStderr>,
    pub http_address: String,
    pub grpc_address: String,
}

impl ServeProcess {
    /// Starts a server with one of the models of `sandbox_with_models`.
    pub fn start(model: &str, flags: &[&str]) -> Self {
        Self::start_in(sandbox_with_models(), model, flags)
    }

    pub fn start_in(sandbox: Sandbox, model: &str, flags: &[&str]) -> Self {
        let model = format!("--model=models/{model}");
        let arguments =
            ["serve", "--port=0", "--grpc-port=0", "--tokenizer-path=bytes", "--adapter=cpu", "--threads=1", &model];
        let mut process = sandbox.command(&[&arguments, flags].concat()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(process.stderr.take().unwrap());
        let grpc_address = read_next_address(&mut stderr);
        let http_address = read_next_address(&mut stderr);
        Self { sandbox, process, _stderr: stderr, http_address, grpc_address }
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.http_address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream
    }

    /// Sends a request and returns its connection. It uses HTTP/1.0, so the reply is not chunked and ends at EOF.
    pub fn send(&self, method_and_path: &str, headers: &[&str], body: &str) -> BufReader<TcpStream> {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let request = format!("{method_and_path} HTTP/1.0\r\n{headers}content-length: {}\r\n\r\n{body}", body.len());
        let mut stream = self.connect();
        stream.write_all(request.as_bytes()).unwrap();
        BufReader::new(stream)
    }

    pub fn request(&self, method_and_path: &str, headers: &[&str], body: &str) -> ServerReply<String> {
        let reply = read_to_end(self.send(method_and_path, headers, body));
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        ServerReply { status, body: body.into() }
    }

    pub fn get(&self, path: &str) -> ServerReply<String> {
        self.request(&format!("GET {path}"), &[], "")
    }

    pub fn post(&self, path: &str, body: &Value) -> ServerReply<Value> {
        let reply = self.request(&format!("POST {path}"), &[JSON_CONTENT_TYPE], &body.to_string());
        ServerReply { status: reply.status, body: serde_json::from_str(&reply.body).unwrap() }
    }

    pub fn complete(&self, body: &Value) -> ServerReply<Value> {
        self.post("/v1/completions", body)
    }

    pub fn load(&self, body: &Value) -> ServerReply<Value> {
        self.post("/admin/models/load", body)
    }

    /// Loads `rwkv.st` with one setting changed, and returns the status.
    pub fn load_with(&self, key: &str, value: Value) -> u16 {
        let mut request = load_request("rwkv.st");
        request[key] = value;
        self.load(&request).status
    }

    /// Requests a streamed completion, and reads none of it.
    pub fn open_stream(&self, max_tokens: usize) -> BufReader<TcpStream> {
        let body =
            json!({"prompt": "Hello", "max_tokens": max_tokens, "ignore_eos": true, "stream": true, "logprobs": 20});
        self.send("POST /v1/completions", &[], &body.to_string())
    }

    /// Requests a streamed completion, and reads up to its first token.
    pub fn start_stream(&self, max_tokens: usize) -> BufReader<TcpStream> {
        let mut stream = self.open_stream(max_tokens);
        assert!((&mut stream).lines().any(|line| line.unwrap().starts_with("data: {\"id\"")));
        stream
    }

    /// Waits until these metrics have these values.
    #[track_caller]
    pub fn wait_for_metrics(&self, expected: &[(&str, u64)]) {
        let started = Instant::now();
        loop {
            let text = self.get("/metrics").body;
            if expected.iter().all(|(name, value)| text.contains(&format!("\ninferlab_{name} {value}\n"))) {
                return;
            }
            assert!(started.elapsed() < TIMEOUT, "{expected:?} are not in:\n{text}");
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Waits until the server holds no request, page, batch or replaced model.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        self.wait_for_metrics(&[
            ("requests_running", 0),
            ("requests_waiting", 0),
            ("pages_held", 0),
            ("cached_batches", 0),
            ("models_resident", 1),
        ]);
    }
}

impl Drop for ServeProcess {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Reads the server's log up to the next address that it listens on.
fn read_next_address(stderr: &mut BufReader<ChildStderr>) -> String {
    for line in stderr.lines() {
        if let Some((_, address)) = line.unwrap().split_once(" is listening on http://") {
            return address.to_owned();
        }
    }
    panic!("the server ended before it listened");
}
