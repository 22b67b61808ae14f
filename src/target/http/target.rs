//! An HTTP server as a [`Target`]: it checks, prepares and sends the entries of a population.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    cache_reset, exchange,
    protocol::{RequestInput, ServerInfo},
    request::HttpRequest,
    router::Router,
    server::HttpServer,
};
use crate::{
    error::{Error, Result},
    request::{Destination, Event},
    secrets,
    spec::{ModelChoice, RequestSettings, Settings},
    target::{
        cache_reset::{CacheResetOutcome, CacheResetRequest},
        check::check_all,
        interface::{Sink, Target},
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
}

impl HttpTarget {
    pub fn new(server: HttpServer, spec: &Settings, images: Option<Arc<ImagePool>>, tokenizer: &Tokenizer) -> Self {
        let routing = spec.target.endpoint().and_then(|endpoint| endpoint.routing).unwrap_or_default();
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
        check_all(entries, |_, entry| {
            self.check_fields(entry)?;
            self.server.protocol().check_entry(entry)?;
            self.server.replicas.iter().try_for_each(|replica| check_lengths(entry, &replica.info))
        })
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

fn check_lengths(entry: &Entry, info: &ServerInfo) -> Result<()> {
    // Each text of a batch has the whole context to itself.
    let input = u64::from(entry.metadata.longest_batch_input.unwrap_or(entry.metadata.input_length));
    let output = u64::from(entry.output_length);
    if let Some(limit) = info.max_input_tokens
        && input > limit
    {
        return Err(Error::input(format!("a prompt of {input} tokens is over the server's limit of {limit}"))
            .fix("use shorter prompts, or raise the server's `--max-input-tokens`"));
    }
    let own_context = entry.model.as_deref().and_then(|model| info.listings.context_of(model));
    if let Some(context) = own_context.or(info.max_total_tokens)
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

    fn prepare(&self, entry: &Entry, line: usize, cache_reset: &CacheResetOutcome) -> Result<HttpRequest> {
        let image_urls = self.images.as_ref().map(|images| images.data_urls(entry)).unwrap_or_default();
        let models = self.server.replicas[0].info.model.as_ref();
        let model = entry.model.as_deref().or_else(|| Some(models?.name_for_line(self.seed, line)));
        let input = RequestInput {
            entry,
            model,
            settings: self.settings_for(model),
            image_urls: &image_urls,
            cache_reset,
            start_token: self.start_token.as_deref(),
        };
        let is_mix = self.server.has_entry_models || matches!(models, Some(ModelChoice::Mix(_)));
        let recorded_model = model.filter(|_| is_mix).map(|model| secrets::redact(model).into());
        Ok(HttpRequest::new(self.server.protocol().encode(&input)?, recorded_model))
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
        let assignment = self.router.assign(request.routing_position);
        let replica = &self.server.replicas[assignment.replica];
        let has_replicas = self.server.replicas.len() > 1;
        let destination =
            Destination { url: has_replicas.then(|| replica.label.clone()), model: request.model.clone() };
        let _ = sink(Instant::now(), Event::Routed(destination));
        exchange::send(replica, request, sink).await;
    }
}
