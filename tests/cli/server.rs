//! A scripted HTTP server on loopback.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Request {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Default)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    /// Each is written after its pause.
    pub chunks: Vec<(Duration, Vec<u8>)>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Ending {
    #[default]
    KeepAlive,
    /// Close the connection without ending the body.
    Cut,
    /// End the body, and close a moment later without having said so.
    CloseAfter(Duration),
    /// Close without a byte.
    NoAnswer,
}

impl Response {
    pub fn whole(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: vec![("content-type", content_type.into())],
            chunks: vec![(Duration::ZERO, body.into())],
            ending: Ending::KeepAlive,
        }
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::whole(status, "application/json", body.to_string())
    }

    pub fn events(events: impl IntoIterator<Item = Value>) -> Self {
        let chunks = events.into_iter().map(|event| format!("data: {event}\n\n")).chain(["data: [DONE]\n\n".into()]);
        Self {
            chunks: chunks.map(|chunk| (Duration::from_millis(1), chunk.into())).collect(),
            ..Self::whole(200, "text/event-stream", "")
        }
    }
}

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let (respond, seen) = (Arc::new(respond), server.seen.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (respond, seen) = (respond.clone(), seen.clone());
                thread::spawn(move || converse(&stream, &*respond, &seen));
            }
        });
        server
    }

    /// Lists the model `m`, and gives its POSTs to `respond`.
    pub fn openai(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::start(move |request| match &*request.method {
            "POST" => respond(request),
            _ if request.path.ends_with("/v1/models") => Response::json(200, &json!({"data": [{"id": "m"}]})),
            _ => Response::whole(404, "text/plain", "not found"),
        })
    }

    /// The same server at an `https` address, and its certificate.
    pub fn behind_tls(self) -> (Self, String) {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "model.invalid".into()]).unwrap();
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "it is the provider that inferlab is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key)
            .unwrap();
        let (listener, inner) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.url.replace("http://", ""));
        let (url, acceptor) =
            (format!("https://{}", listener.local_addr().unwrap()), tokio_rustls::TlsAcceptor::from(Arc::new(config)));
        listener.set_nonblocking(true).unwrap();
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((outer, _)) = listener.accept().await {
                let (accepting, inner) = (acceptor.accept(outer), inner.clone());
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(
                        &mut accepting.await?,
                        &mut tokio::net::TcpStream::connect(inner).await?,
                    )
                    .await
                });
            }
        };
        thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(serve));
        (Self { url, ..self }, made.cert.pem())
    }

    /// The address of a proxy that tunnels every CONNECT to this server.
    pub fn tunnel(&self) -> String {
        let (listener, inner) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.url.replace("https://", ""));
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for mut outer in listener.incoming().flatten() {
                BufReader::new(&outer).lines().map_while(Result::ok).find(String::is_empty);
                outer.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                let inner = TcpStream::connect(&inner).unwrap();
                for (mut from, mut to) in [(outer.try_clone().unwrap(), inner.try_clone().unwrap()), (inner, outer)] {
                    thread::spawn(move || std::io::copy(&mut from, &mut to));
                }
            }
        });
        url
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }

    pub fn posts(&self) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.method == "POST").collect()
    }
}

/// A right answer: one chunk for each token asked for, on either route.
pub fn complete(request: &Request) -> Response {
    let body = request.json();
    let tokens = body["max_tokens"].as_u64().or(body["max_completion_tokens"].as_u64()).unwrap();
    let prompt = body["prompt"].as_str().or(body["messages"][0]["content"].as_str()).unwrap_or("");
    let usage = json!({"prompt_tokens": prompt.len(), "completion_tokens": tokens});
    if body["stream"] == false {
        return Response::json(
            200,
            &json!({"choices": [{"text": "x".repeat(tokens as usize), "finish_reason": "length"}], "usage": usage}),
        );
    }
    let token = if body["prompt"].is_null() {
        json!({"choices": [{"delta": {"content": "x"}}]})
    } else {
        json!({"choices": [{"text": "x"}]})
    };
    let end = [json!({"choices": [{"finish_reason": "length"}]}), json!({"choices": [], "usage": usage})];
    Response::events(vec![token; tokens as usize].into_iter().chain(end))
}

fn converse(mut stream: &TcpStream, respond: &dyn Fn(&Request) -> Response, seen: &Mutex<Vec<Request>>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut reader = BufReader::new(stream);
    loop {
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let start = lines.next()?;
        let headers: HashMap<_, _> = lines
            .filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned())))
            .collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let mut words = start.split(' ').map(String::from);
        let request =
            Request { method: words.next()?, path: words.next()?, headers, body: String::from_utf8(body).unwrap() };
        seen.lock().unwrap().push(request.clone());

        let response = respond(&request);
        if response.ending == Ending::NoAnswer {
            return None;
        }
        let headers: String = response.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        stream
            .write_all(
                format!("HTTP/1.1 {} X\r\n{headers}transfer-encoding: chunked\r\n\r\n", response.status).as_bytes(),
            )
            .ok()?;
        if request.method == "HEAD" {
            continue;
        }
        for (pause, bytes) in response.chunks {
            thread::sleep(pause);
            if !bytes.is_empty() {
                stream.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), &bytes, b"\r\n"].concat()).ok()?;
            }
        }
        if response.ending == Ending::Cut {
            return None;
        }
        stream.write_all(b"0\r\n\r\n").ok()?;
        if let Ending::CloseAfter(pause) = response.ending {
            thread::sleep(pause);
            return None;
        }
    }
}
