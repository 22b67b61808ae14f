//! `inferlab serve`. What the protocols' own clients see is tested in `tests/clients`.

mod guards;
mod lifetime;
mod targets;

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, ChildStderr, Stdio},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::{Sandbox, repository};

/// A running server whose models folder is the sandbox's `models/`, with `tiny` and `rwkv.st` in it.
struct Serving {
    sandbox: Sandbox,
    process: Child,
    _stderr: BufReader<ChildStderr>,
    http: String,
    grpc: String,
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new().with_model();
    sandbox.write("models/rwkv.st", std::fs::read(repository("tests/fixtures/rwkv/v7-random.st")).unwrap());
    std::fs::rename(sandbox.path("model"), sandbox.path("models/tiny")).unwrap();
    sandbox
}

fn reload(model: &str) -> Value {
    json!({"model_path": model, "tokenizer_path": "bytes", "adapter": "cpu", "threads": 1})
}

impl Serving {
    fn start(sandbox: Sandbox, model: &str, flags: &[&str]) -> Self {
        let model = format!("--model=models/{model}");
        let common =
            ["serve", "--port=0", "--grpc-port=0", "--tokenizer-path=bytes", "--adapter=cpu", "--threads=1", &model];
        let mut process = sandbox.command(&[&common, flags].concat()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(process.stderr.take().unwrap());
        let mut addresses = (&mut stderr)
            .lines()
            .filter_map(|line| Some(line.unwrap().split_once(" is listening on http://")?.1.to_owned()));
        let (grpc, http) = (addresses.next().unwrap(), addresses.next().unwrap());
        Self { sandbox, process, _stderr: stderr, http, grpc }
    }

    /// Sends a request in HTTP/1.0, whose reply has no framing but the end of its connection.
    fn open(&self, method_and_path: &str, headers: &[&str], body: &str) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(&self.http).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        stream
            .write_all(
                format!("{method_and_path} HTTP/1.0\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
                    .as_bytes(),
            )
            .unwrap();
        BufReader::new(stream)
    }

    fn ask(&self, method_and_path: &str, headers: &[&str], body: &str) -> (u16, String) {
        let reply = rest(self.open(method_and_path, headers, body));
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        let (status, reply) = self.ask(&format!("POST {path}"), &["content-type: application/json"], &body.to_string());
        (status, serde_json::from_str(&reply).unwrap())
    }

    fn stream(&self, tokens: usize) -> BufReader<TcpStream> {
        let body = json!({"prompt": "Hello", "max_tokens": tokens, "ignore_eos": true, "stream": true, "logprobs": 20});
        self.open("POST /v1/completions", &[], &body.to_string())
    }

    /// A stream that has had its first token.
    fn running(&self, tokens: usize) -> BufReader<TcpStream> {
        let mut stream = self.stream(tokens);
        assert!((&mut stream).lines().any(|line| line.unwrap().starts_with("data: {\"id\"")));
        stream
    }

    /// Waits until these metrics have these values.
    #[track_caller]
    fn reaches(&self, metrics: &[(&str, u64)]) {
        let (started, wanted) = (Instant::now(), |text: &str| {
            metrics.iter().all(|(name, value)| text.contains(&format!("\ninferlab_{name} {value}\n")))
        });
        while let (_, text) = self.ask("GET /metrics", &[], "")
            && !wanted(&text)
        {
            assert!(started.elapsed() < Duration::from_secs(60), "{metrics:?} are not in:\n{text}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    fn holds_nothing(&self) {
        self.reaches(&[
            ("requests_running", 0),
            ("requests_waiting", 0),
            ("pages_held", 0),
            ("cached_batches", 0),
            ("models_resident", 1),
        ]);
    }
}

fn rest(mut stream: BufReader<TcpStream>) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
