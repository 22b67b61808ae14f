//! A server with OpenAI's completions and chat routes.

use std::{collections::VecDeque, pin::Pin, time::Duration};

use bytes::Bytes;
use reqwest::{Response, StatusCode, header::CONTENT_TYPE};
use serde_json::{Map, Value, json};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};
use url::Url;

use super::{
    Reply, Target,
    http::{Http, StampedBody},
};
use crate::{
    error::{Error, Result, root_cause},
    request::{Event, Failure, FailureKind, Prompt},
    spec::{Endpoint, RequestSettings, Span},
    text::printable,
    wire::{openai, sse},
    workload::Entry,
};

/// How long the body may stay open after `[DONE]`. Reading it to its end keeps the connection.
const CLOSING: Duration = Duration::from_millis(250);

pub(crate) struct OpenAi {
    http: Http,
    pub model: String,
    completions: Url,
    chat: Url,
    /// Each entry's body, and whether it goes to the chat route.
    bodies: Vec<(Bytes, bool)>,
}

impl OpenAi {
    /// Checks with a GET that the server answers, and learns its model if the spec names none.
    pub async fn connect(endpoint: &Endpoint, patience: Span) -> Result<Self> {
        let base = endpoint.url.trim().trim_end_matches('/');
        let base = ["/chat/completions", "/completions", "/v1"]
            .iter()
            .fold(base, |base, tail| base.strip_suffix(tail).unwrap_or(base));
        let route = |path: &str| {
            Url::parse(&format!("{base}/v1/{path}")).map_err(|error| Error::input(format!("target.url: {error}")))
        };
        let models = route("models")?;
        let http = Http::new(endpoint, &models)?;
        let down = |cause: String| Error::unavailable(format!("GET {models}: {}", printable(&http.scrub(cause))));
        let asked = timeout(patience.0, async {
            let response = http.client.get(models.clone()).send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
        });
        let start_it = "check that the server is running, and that `target.url` is its address";
        let (status, body) = match asked.await {
            Ok(answer) => answer
                .map_err(|error| down(format!("the server cannot be reached: {}", root_cause(&error))).fix(start_it))?,
            Err(_) => return Err(down(format!("no answer in {patience}")).fix(start_it)),
        };
        let refusal = |fix| Err(down(format!("HTTP {status}: {}", openai::error_message(&body))).fix(fix));
        match status {
            StatusCode::UNAUTHORIZED => {
                return refusal("set `target.api_key_env` to a variable that holds a valid key");
            }
            _ if status.is_redirection() => return refusal("set `target.url` to the address that it redirects to"),
            StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => {
                return refusal("wait until the server is ready");
            }
            _ => {}
        }
        let listed = serde_json::from_slice::<Value>(&body)
            .ok()
            .and_then(|list| Some(list["data"][0]["id"].as_str()?.to_owned()));
        let model = endpoint.model.clone().or(listed).ok_or_else(|| {
            down(format!("no model is listed (HTTP {status})")).fix("set `target.model`, and check `target.url`")
        })?;
        Ok(Self {
            model,
            completions: route("completions")?,
            chat: route("chat/completions")?,
            http,
            bodies: Vec::new(),
        })
    }

    /// Serializes every entry's request.
    pub fn prepare(&mut self, settings: &RequestSettings, entries: &[Entry]) {
        let prepare = |entry: &Entry| {
            (
                Value::from(body(&self.model, settings, entry)).to_string().into(),
                matches!(entry.prompt, Prompt::Chat(_)),
            )
        };
        self.bodies = entries.iter().map(prepare).collect();
    }
}

fn body(model: &str, settings: &RequestSettings, entry: &Entry) -> Map<String, Value> {
    let prompt = match &entry.prompt {
        Prompt::Text(text) => ("prompt", json!(text)),
        Prompt::Chat(messages) => ("messages", json!(messages)),
    };
    let fields = [
        ("model", json!(model)),
        prompt,
        ("max_tokens", json!(entry.output_length)),
        ("temperature", json!(settings.temperature)),
        ("top_p", json!(settings.top_p)),
        ("top_k", json!(settings.top_k)),
        ("stop", json!(settings.stop())),
        // Left out when false, since a server that lacks it may reject it.
        ("ignore_eos", json!(settings.ignore_eos.then_some(true))),
        ("stream", json!(settings.stream)),
        ("stream_options", json!(settings.stream.then(|| json!({"include_usage": true})))),
    ];
    let mut body: Map<_, _> =
        fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect();
    merge(&mut body, &settings.extra_body);
    body
}

/// As in a JSON merge patch: objects merge, and a null removes a field that is there.
fn merge(body: &mut Map<String, Value>, extra: &Map<String, Value>) {
    for (key, value) in extra {
        match (body.get_mut(key), value) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => merge(ours, theirs),
            (_, Value::Null) => _ = body.shift_remove(key),
            _ => _ = body.insert(key.clone(), value.clone()),
        }
    }
}

impl Target for OpenAi {
    fn send(&self, entry: usize) -> impl Reply {
        let (body, chat) = &self.bodies[entry];
        let (body, written) = StampedBody::wrap(body.clone());
        let request = self.http.client.post(if *chat { &self.chat } else { &self.completions }.clone()).body(body);
        Exchange { state: State::Sending(Box::pin(request.send()), Some(written)), ready: VecDeque::new() }
    }

    fn scrub(&self, text: String) -> String {
        self.http.scrub(text)
    }
}

struct Exchange {
    state: State,
    ready: VecDeque<(Instant, Event)>,
}

enum State {
    Sending(Pin<Box<dyn Future<Output = reqwest::Result<Response>> + Send>>, Option<oneshot::Receiver<Instant>>),
    Streaming(Response, sse::Parser),
    Whole(Response),
    /// `[DONE]` has arrived.
    Closing(Response),
    Ended,
}

impl Reply for Exchange {
    async fn next(&mut self) -> Option<(Instant, Event)> {
        while self.ready.is_empty() && !matches!(self.state, State::Ended) {
            let state = std::mem::replace(&mut self.state, State::Ended);
            match self.advance(state).await {
                Ok(state) => self.state = state,
                Err(failure) => self.ready.push_back((Instant::now(), Event::Failed(failure))),
            }
        }
        self.ready.pop_front()
    }
}

impl Exchange {
    async fn advance(&mut self, state: State) -> Result<State, Failure> {
        Ok(match state {
            State::Sending(mut pending, Some(mut written)) => tokio::select! {
                biased;
                stamp = &mut written => {
                    self.ready.extend(stamp.map(|at| (at, Event::Sent)));
                    State::Sending(pending, None)
                }
                response = &mut pending => {
                    self.ready.extend(written.try_recv().map(|at| (at, Event::Sent)));
                    opened(response.map_err(broken)?)
                }
            },
            State::Sending(pending, None) => opened(pending.await.map_err(broken)?),
            State::Streaming(mut response, mut parser) => {
                let bytes = response.chunk().await.map_err(broken)?;
                let (at, mut done) = (Instant::now(), false);
                let mut emit = |data: &[u8], is_error| match data {
                    _ if is_error => self
                        .ready
                        .push_back((at, Event::Failed(Failure::new(FailureKind::Server, openai::error_message(data))))),
                    b"[DONE]" => done = true,
                    _ => openai::read(data, false, &mut |event| self.ready.push_back((at, event))),
                };
                let Some(bytes) = bytes else {
                    parser.finish(&mut emit);
                    return Ok(State::Ended);
                };
                parser.push(&bytes, &mut emit).map_err(|sse::TooLarge| too_large())?;
                if done { State::Closing(response) } else { State::Streaming(response, parser) }
            }
            State::Whole(mut response) => {
                let mut body = Vec::new();
                while let Some(bytes) = response.chunk().await.map_err(broken)? {
                    body.extend(bytes);
                    if body.len() > sse::MAX_EVENT_BYTES {
                        return Err(too_large());
                    }
                }
                let (at, status) = (Instant::now(), response.status());
                if !status.is_success() {
                    return Err(Failure::new(
                        FailureKind::HttpStatus,
                        format!("HTTP {status}: {}", openai::error_message(&body)),
                    ));
                }
                openai::read(&body, true, &mut |event| self.ready.push_back((at, event)));
                State::Ended
            }
            State::Closing(mut response) => {
                let _ = timeout(CLOSING, async { while let Ok(Some(_)) = response.chunk().await {} }).await;
                State::Ended
            }
            State::Ended => State::Ended,
        })
    }
}

/// The reply's own type decides how it is read, whatever was asked for.
fn opened(response: Response) -> State {
    let is_json =
        response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    if is_json || !response.status().is_success() {
        State::Whole(response)
    } else {
        State::Streaming(response, sse::Parser::default())
    }
}

fn broken(error: reqwest::Error) -> Failure {
    Failure::new(if error.is_connect() { FailureKind::Connect } else { FailureKind::Transport }, root_cause(&error))
}

fn too_large() -> Failure {
    Failure::new(FailureKind::Protocol, format!("one message is larger than {} MiB", sse::MAX_EVENT_BYTES >> 20))
}
