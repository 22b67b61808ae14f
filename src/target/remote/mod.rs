//! A server over HTTP, on OpenAI's routes or on TGI's own.
//!
//! reqwest makes the requests that are not measured. The measured ones are written whole to a socket
//! whose reads the kernel stamps, and their replies are parsed where they land. They are never
//! retried, redirected or compressed.

mod body;
mod connection;
mod control;
mod exchange;
mod pool;
mod probe;
mod reader;
mod reset;
mod socket;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT, CONTENT_TYPE, HOST, PROXY_AUTHORIZATION},
};
use serde_json::Value;
use url::Position;

use self::{control::ControlClient, exchange::exchange, pool::ConnectionPool, probe::ServerInfo};
use super::{CacheResetOutcome, CacheResetRequest, Sink, Target, check_all};
use crate::wire::Dialect;
use crate::{
    error::{Error, Result},
    progress::Progress,
    request::Prompt,
    spec::{self, Endpoint, PromptKind, RequestSettings, Settings},
    text::{Tokenizer, name_of},
    wire,
    workload::{Entry, ImagePool},
};

pub(crate) struct HttpTarget {
    control: ControlClient,
    pool: Arc<ConnectionPool>,
    facts: ServerInfo,
    settings: RequestSettings,
    patience: Duration,
    /// The start of a request, up to its length: for text, and for messages.
    heads: [Vec<u8>; 2],
    gallery: Option<Arc<ImagePool>>,
    /// The text of the token that the server puts in front of every text prompt.
    start_token: Option<String>,
}

impl HttpTarget {
    /// Checks that the server answers, and learns what the spec does not say of it.
    pub async fn connect(spec: &Settings, endpoint: &Endpoint, progress: &dyn Progress) -> Result<Self> {
        let (patience, settings) = (spec.timeouts.connect.0, spec.request.clone());
        let control = ControlClient::new(endpoint, patience)?;
        let (facts, paths) = match (&spec.target, settings.stream) {
            (spec::TargetSpec::Tgi(_), stream) => (
                probe::tgi(&control, endpoint, progress).await?,
                [if stream { "/generate_stream" } else { "/generate" }; 2],
            ),
            _ => (probe::openai(&control, endpoint, progress).await?, ["/v1/completions", "/v1/chat/completions"]),
        };
        check_dialect(facts.server, spec, progress)?;
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format!("cannot connect to {}: {cause}", control.base))
                .fix("check `target.url` and the proxy variables")
        };
        let pool = ConnectionPool::new(&control.url, facts.address, facts.server != Some(Dialect::LlamaCpp))
            .map_err(|error| unusable(&error))?;

        let host = HeaderValue::try_from(&control.url[Position::BeforeHost..Position::AfterPort])
            .map_err(|error| unusable(&error))?;
        let mut headers = HeaderMap::from_iter([
            (HOST, host),
            (CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (ACCEPT, HeaderValue::from_static("*/*")),
        ]);
        headers.extend(control.headers.clone());
        // A proxy reads a plain request itself, and needs the whole address. It only tunnels TLS.
        let reading_proxy = pool.proxy.as_ref().filter(|_| control.url.scheme() == "http");
        headers.extend(
            reading_proxy
                .and_then(|proxy| proxy.basic_auth())
                .map(|credentials| (PROXY_AUTHORIZATION, credentials.clone())),
        );
        let prefix = if reading_proxy.is_some() { &control.base } else { control.url.path().trim_end_matches('/') };
        let lines: Vec<u8> = headers
            .iter()
            .flat_map(|(name, value)| [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat())
            .collect();
        let heads = paths.map(|path| [format!("POST {prefix}{path} HTTP/1.1\r\n").as_bytes(), &lines].concat());
        Ok(Self { heads, control, pool: Arc::new(pool), facts, settings, patience, gallery: None, start_token: None })
    }

    pub fn model(&self) -> Option<&str> {
        self.facts.model.as_deref()
    }

    /// The endpoint, with what the server has said of itself.
    pub fn settled(&self, endpoint: &Endpoint) -> Endpoint {
        Endpoint { model: self.facts.model.clone(), server: self.facts.server, ..endpoint.clone() }
    }

    /// Refuses the run if the server could never take one of its entries.
    pub fn admit(&mut self, entries: &[Entry], gallery: Option<Arc<ImagePool>>, tokenizer: &Tokenizer) -> Result<()> {
        self.gallery = gallery;
        self.start_token = tokenizer.start_token_text();
        check_all(entries, |_, entry| {
            let (input, output) = (entry.facts.input_length, entry.output_length);
            let is_set = |field: &str| match (field, entry.extra_field(field)) {
                // In a body, `grammar` is a server's own field and not the spec's.
                ("grammar", _) | (_, None | Some(Value::Null)) => false,
                // A log often has the value that turns a field off.
                ("repetition_penalty" | "typical_p", Some(value)) => value.as_f64() != Some(1.0),
                (_, Some(value)) => value.as_f64() != Some(0.0),
            };
            if let Some(field) = wire::first_unsupported_field(
                self.facts.server.map_or(wire::tgi::OPTIONAL_FIELDS, Dialect::optional_fields),
                is_set,
            ) {
                let dialect = self.facts.server.map_or("tgi".into(), name_of);
                return Err(Error::input(format!(
                    "a server of dialect `{dialect}` is not known to honour this row's `{field}`"
                ))
                .fix("remove the field from the file, or set `target.server`"));
            }
            if let Some(longest) = self.facts.longest_prompt.filter(|&longest| u64::from(input) > longest) {
                return Err(Error::input(format!(
                    "a prompt of {input} tokens is over the server's limit of {longest}"
                ))
                .fix("use shorter prompts, or raise the server's `--max-input-tokens`"));
            }
            match (self.facts.context, &entry.prompt) {
                (_, Prompt::Chat(_)) if self.facts.server.is_none() => Err(no_chat_route()),
                (Some(context), _) if u64::from(input) + u64::from(output) > context => {
                    Err(Error::input(format!("{input} prompt and {output} output tokens do not fit the server's context of {context}"))
                        .fix("use shorter lengths, or a `dataset` source with `max_input_tokens`, or give the server a longer context"))
                }
                _ => Ok(()),
            }
        })
    }
}

fn no_chat_route() -> Error {
    Error::input("a `tgi` target has no chat route for messages").fix("use `kind: openai`, which TGI serves too")
}

/// Refuses what the server would reject, and says what it would silently do otherwise.
fn check_dialect(server: Option<Dialect>, spec: &Settings, progress: &dyn Progress) -> Result<()> {
    if let Some(key) =
        spec.request.first_unsupported_field(server.map_or(wire::tgi::OPTIONAL_FIELDS, Dialect::optional_fields))
    {
        let dialect = server.map_or("tgi".into(), name_of);
        return Err(Error::input(format!("a server of dialect `{dialect}` is not known to honour `request.{key}`"))
            .fix("remove it, set `target.server`, or send the server's own field with `request.extra_body`"));
    }
    let name = server.map_or("tgi".into(), name_of);
    if spec.request.ignore_eos && !server.is_some_and(Dialect::honours_ignore_eos) {
        progress.warning(&format!(
            "`{name}` has no `ignore_eos`, so outputs may end early; set `request.ignore_eos: false` to accept that"
        ));
    }
    if server == Some(Dialect::Ollama) && spec.prompt.is_some_and(|kind| kind != PromptKind::ServerChat) {
        progress.warning(
            "Ollama applies its chat template on the completions route too, so prompts grow; use `prompt: server_chat`",
        );
    }
    Ok(())
}

impl Target for HttpTarget {
    /// The bytes to write.
    type Request = Box<[u8]>;

    const IS_REMOTE: bool = true;

    fn prepare(&self, entry: &Entry, _: usize, clearing: &CacheResetOutcome) -> Result<Box<[u8]>> {
        let mut body = match (self.facts.server, &entry.prompt) {
            (Some(server), _) => {
                let images = self.gallery.as_ref().map(|gallery| gallery.urls(entry)).unwrap_or_default();
                body::openai(server, self.model().unwrap_or_default(), &self.settings, entry, &images, clearing)
            }
            (None, Prompt::Text(text)) => body::tgi(&self.settings, entry, text),
            (None, Prompt::Chat(_)) => return Err(no_chat_route()),
        };
        if let Some(start_token) = &self.start_token {
            body::keep_one_start_token(&mut body, self.facts.server, start_token);
        }
        let body = serde_json::to_vec(&body).expect("a body is plain data");
        let head = &self.heads[usize::from(matches!(entry.prompt, Prompt::Chat(_)))];
        Ok([head, format!("content-length: {}\r\n\r\n", body.len()).as_bytes(), &body].concat().into())
    }

    async fn clear_cache(&self, order: &CacheResetRequest) -> CacheResetOutcome {
        if let Some(field) =
            ["cache_salt", "cache_prompt"].iter().find(|field| self.settings.extra_body.contains_key(**field))
        {
            return CacheResetOutcome::Untouched(format!("`extra_body` sets `{field}` itself"));
        }
        // An idle connection may hold the only thread that could answer.
        self.pool.close_idle();
        reset::clear(&self.control, self.facts.server, order).await
    }

    async fn open(&self, streams: usize) {
        self.pool.fill(streams, self.patience).await;
    }

    fn rest(&self) {
        self.pool.close_idle();
    }

    async fn send(&self, request: &Self::Request, sink: &impl Sink) {
        match self.facts.server {
            Some(_) => exchange::<wire::openai::OpenAiDecoder>(&self.pool, request, sink).await,
            None => exchange::<wire::tgi::TgiDecoder>(&self.pool, request, sink).await,
        }
    }
}
