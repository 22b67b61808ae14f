//! An HTTP server as a [`Target`]: it checks, prepares and sends the entries of a population.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    cache_reset, exchange,
    history::History,
    profiler,
    protocol::{EncodedRequest, RequestInput, ServerInfo},
    request::{HttpRequest, TurnParts},
    response_format::with_response_format,
    router::Router,
    server::HttpServer,
};
use crate::{
    error::{Error, Result},
    request::{Destination, Event},
    secrets,
    spec::{Endpoint, ModelChoice, RequestSettings, Settings},
    target::{
        cache_reset::{CacheResetOutcome, CacheResetRequest},
        check::{ContextLimits, check_all, check_sessions_fit},
        interface::{ProfilerAction, SessionTurn, Sink, Target},
        metrics::MetricsSource,
    },
    text::Tokenizer,
    wire,
    workload::{Entry, ImagePool},
};

/// The body fields with which a request controls the prefix cache.
const CACHE_FIELDS: [&str; 2] = ["cache_salt", "cache_prompt"];

pub(crate) struct HttpTarget {
    server: HttpServer,
    router: Router,
    settings: RequestSettings,
    /// The same with the default temperature. They differ only if some model of a mix refuses one.
    settings_with_temperature: RequestSettings,
    /// The seed from which each request's model is drawn.
    seed: u64,
    images: Option<Arc<ImagePool>>,
    /// The text of the token that the server puts in front of every text prompt.
    start_token: Option<String>,
    /// The name of the header that carries a session's id.
    session_header: String,
    /// Whether all turns of a session go to one replica.
    is_sticky: bool,
}

/// The body of a request, with the model that its record names.
struct EncodedEntry {
    request: EncodedRequest,
    recorded_model: Option<Arc<str>>,
}

impl HttpTarget {
    pub fn new(server: HttpServer, spec: &Settings, images: Option<Arc<ImagePool>>, tokenizer: &Tokenizer) -> Self {
        let endpoint = spec.target.endpoint();
        let routing = endpoint.and_then(|endpoint| endpoint.routing).unwrap_or_default();
        let session_header = endpoint.and_then(|endpoint| endpoint.session_header.as_deref());
        Self {
            router: Router::new(routing, server.replicas.len()),
            server,
            settings: spec.request.clone(),
            settings_with_temperature: RequestSettings {
                temperature: Some(spec.request.temperature_or_default()),
                ..spec.request.clone()
            },
            seed: spec.seed,
            images,
            start_token: tokenizer.bos_token_text(),
            session_header: session_header.unwrap_or(Endpoint::DEFAULT_SESSION_HEADER).into(),
            is_sticky: endpoint.and_then(|endpoint| endpoint.sticky).unwrap_or(true),
        }
    }

    fn settings_for(&self, model: Option<&str>) -> &RequestSettings {
        let dialect = self.server.replicas[0].info.dialect;
        let takes_temperature =
            dialect.zip(model).is_some_and(|(dialect, model)| dialect.profile().temperature.includes(model));
        if takes_temperature { &self.settings_with_temperature } else { &self.settings }
    }

    /// Refuses the run if the server could never take one of the entries.
    pub fn check_entries(&self, entries: &[Entry]) -> Result<()> {
        let infos = || self.server.replicas.iter().map(|replica| &replica.info);
        check_sessions_fit(entries, |entry| ContextLimits {
            total_tokens: infos().filter_map(|info| context_for(entry, info)).min(),
            input_tokens: infos().filter_map(|info| info.max_input_tokens).min(),
            settings: &self.settings,
            honours_ignore_eos: self.server.protocol().capabilities().honours_ignore_eos,
        })?;
        check_all(entries, |_, entry| {
            self.check_fields(entry)?;
            let protocol = self.server.protocol();
            protocol.check_entry(&*with_response_format(entry, &self.settings, protocol)?)?;
            self.server.replicas.iter().try_for_each(|replica| check_lengths(entry, &replica.info))
        })
    }

    fn encode(&self, entry: &Entry, index: usize, cache_reset: &CacheResetOutcome) -> Result<EncodedEntry> {
        let image_urls = self.images.as_ref().map(|images| images.data_urls(entry)).unwrap_or_default();
        let models = self.server.replicas[0].info.model.as_ref();
        let model = entry.details.model.as_deref().or_else(|| Some(models?.name_for_line(self.seed, index)));
        let input = RequestInput {
            entry: &*with_response_format(entry, &self.settings, self.server.protocol())?,
            model,
            settings: self.settings_for(model),
            image_urls: &image_urls,
            cache_reset,
            start_token: self.start_token.as_deref(),
        };
        let is_mix = self.server.has_entry_models || matches!(models, Some(ModelChoice::Mix(_)));
        let recorded_model = model.filter(|_| is_mix).map(|model| secrets::redact(model).into());
        Ok(EncodedEntry { request: self.server.protocol().encode(&input)?, recorded_model })
    }

    async fn send_to(&self, replica_index: usize, request: &HttpRequest, sink: &impl Sink) {
        let replica = &self.server.replicas[replica_index];
        let has_replicas = self.server.replicas.len() > 1;
        let destination =
            Destination { url: has_replicas.then(|| replica.label.clone()), model: request.model.clone() };
        let _ = sink(Instant::now(), Event::Routed(destination));
        exchange::send(replica, request, sink).await;
    }

    fn check_fields(&self, entry: &Entry) -> Result<()> {
        let protocol = self.server.protocol();
        let supported = protocol.capabilities().optional_fields;
        let Some(field) = wire::first_unsupported_field(supported, |field| sets_field(entry, field)) else {
            return Ok(());
        };
        let server = protocol.describe_server();
        Err(Error::input(format!("{server} is not known to honour this row's `{field}`"))
            .fix("remove the field from the file, or set `target.server`"))
    }
}

/// Returns the context of the model that an entry asks for, if the server states it.
fn context_for(entry: &Entry, info: &ServerInfo) -> Option<u64> {
    let own_context = entry.details.model.as_deref().and_then(|model| info.listings.context_of(model));
    own_context.or(info.max_total_tokens)
}

fn check_lengths(entry: &Entry, info: &ServerInfo) -> Result<()> {
    // Each text of a batch has the whole context to itself.
    let input = u64::from(entry.metadata.longest_batch_input.map_or(entry.metadata.input_length, u32::from));
    let output = u64::from(entry.output_length);
    if let Some(limit) = info.max_input_tokens
        && input > limit
    {
        return Err(Error::input(format!("a prompt of {input} tokens is over the server's limit of {limit}"))
            .fix("use shorter prompts, or raise the server's `--max-input-tokens`"));
    }
    if let Some(context) = context_for(entry, info)
        && input + output > context
    {
        let cause = match output {
            0 => format!("an input of {input} tokens does not fit the server's context of {context}"),
            _ => format!("{input} prompt and {output} output tokens do not fit the server's context of {context}"),
        };
        return Err(Error::input(cause).fix(
            "use shorter lengths, or `max_input_tokens` in a `dataset` or `replay` source, or give the server a longer context",
        ));
    }
    Ok(())
}

/// Returns whether the entry gives an optional field a value that has an effect.
/// A logged request often holds the value that turns a field off.
fn sets_field(entry: &Entry, field: &str) -> bool {
    // In an entry, `grammar` is some server's own field, and not the spec's `request.grammar`.
    if field == "grammar" {
        return false;
    }
    let neutral = if matches!(field, "repetition_penalty" | "typical_p") { 1.0 } else { 0.0 };
    match entry.extra_field(field) {
        None | Some(Value::Null) => false,
        Some(value) => value.as_f64() != Some(neutral),
    }
}

impl Target for HttpTarget {
    type Request = HttpRequest;

    const IS_REMOTE: bool = true;

    fn prepare(&self, entry: &Entry, index: usize, cache_reset: &CacheResetOutcome) -> Result<HttpRequest> {
        let EncodedEntry { request, recorded_model } = self.encode(entry, index, cache_reset)?;
        Ok(HttpRequest::new(request, recorded_model))
    }

    fn prepare_turn(&self, turn: &SessionTurn<HttpRequest>) -> Result<HttpRequest> {
        let EncodedEntry { mut request, recorded_model } =
            self.encode(turn.entry, turn.session_index, turn.cache_reset)?;
        let earlier_history = turn.earlier.and_then(HttpRequest::history);
        let history = History::take_from(&mut request, earlier_history);
        if turn.earlier.is_some() && (earlier_history.is_none() || history.is_none()) {
            return Err(Error::input("a conversation cannot go on over a route that takes text").fix("use `api: chat`"));
        }
        let header = format!("{}: {}\r\n", self.session_header, turn.session_id);
        let parts = TurnParts { session_index: turn.session_index, history };
        let mut request = HttpRequest::for_turn(request, recorded_model, &header, parts);
        request.routing_position = turn.routing_position + if self.is_sticky { 0 } else { turn.turn_index };
        Ok(request)
    }

    fn end_session(&self, index: usize) {
        self.router.end_session(index);
    }

    fn set_routing_position(&self, request: &mut HttpRequest, position: usize) {
        request.routing_position = position;
    }

    async fn clear_cache(&self, request: &CacheResetRequest) -> CacheResetOutcome {
        if let Some(field) = CACHE_FIELDS.iter().find(|field| self.settings.extra_body.contains_key(**field)) {
            return CacheResetOutcome::Untouched(format!("`extra_body` sets `{field}` itself"));
        }
        // An idle connection may hold the only thread that could answer.
        self.close_idle_connections();
        cache_reset::clear_all(&self.server.replicas, request).await
    }

    fn metrics_sources(&self) -> Vec<MetricsSource> {
        self.server.metrics_sources.clone()
    }

    async fn control_profiler(&self, action: ProfilerAction, timeout: Duration) -> Result<()> {
        match action {
            ProfilerAction::Start => profiler::start(&self.server.replicas, timeout).await,
            ProfilerAction::Stop => profiler::stop(&self.server.replicas, timeout).await,
        }
    }

    async fn open_connections(&self, count: usize) {
        let replicas = &self.server.replicas;
        let count_each = count.div_ceil(replicas.len());
        join_all(replicas.iter().map(|replica| replica.pool.open_idle(count_each, self.server.connect_timeout))).await;
    }

    fn close_idle_connections(&self) {
        for replica in &self.server.replicas {
            replica.pool.close_idle();
        }
    }

    async fn send(&self, request: &HttpRequest, sink: &impl Sink) {
        if let Some(turn) = request.turn.as_ref().filter(|_| self.is_sticky) {
            let replica = self.router.replica_of_session(turn.session_index, request.routing_position);
            return self.send_to(replica, request, sink).await;
        }
        let assignment = self.router.assign(request.routing_position);
        self.send_to(assignment.replica, request, sink).await;
    }
}
