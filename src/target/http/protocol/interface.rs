//! What a wire API must provide: the route and body of a request, and a decoder for its reply.

use std::{borrow::Cow, net::SocketAddr};

use super::{body::JsonObject, listings::Listings};
use crate::{
    error::Result,
    request::{Event, Message},
    spec::{Api, ModelChoice, RequestSettings},
    target::cache_reset::CacheResetOutcome,
    text::serialized_name,
    wire::{
        Dialect, Route,
        dialect::{Capabilities, FormatSupport},
        sse::MAX_EVENT_BYTES,
    },
    workload::Entry,
};

/// One wire API, as one server speaks it.
pub(in crate::target::http) trait Protocol: Send + Sync {
    /// Returns the name that messages give to the server's dialect, such as `vllm`.
    fn dialect_name(&self) -> String;

    /// Returns the server as the subject of a sentence.
    fn describe_server(&self) -> String {
        format!("a server of dialect `{}`", self.dialect_name())
    }

    fn capabilities(&self) -> &Capabilities;

    /// Refuses a key of `request` that the API lacks. The optional fields of the capabilities are checked elsewhere.
    fn check_settings(&self, _settings: &RequestSettings) -> Result<()> {
        Ok(())
    }

    /// Returns the route that an entry goes to, and how that route takes a `response_format`.
    fn format_support(&self, entry: &Entry) -> RouteFormats;

    /// Refuses an entry that the API cannot carry whole.
    fn check_entry(&self, entry: &Entry) -> Result<()>;

    fn encode(&self, input: &RequestInput) -> Result<EncodedRequest>;

    /// Returns a decoder for one reply.
    fn decoder(&self) -> Box<dyn Decoder>;
}

pub(in crate::target::http) struct RouteFormats {
    pub route: Route,
    pub support: FormatSupport,
}

impl RouteFormats {
    pub(super) fn of(dialect: Dialect, route: Route) -> Self {
        Self { route, support: dialect.profile().json_formats.on(route) }
    }
}

/// Turns the messages of one reply into events. A reply counts as a success only after an [`Event::Finished`], so
/// the decoder decides what success is.
pub(crate) trait Decoder: Send {
    /// Decodes the data of one server-sent event.
    fn decode_event(&mut self, data: &[u8], emit: &mut dyn FnMut(Event)) -> StreamStatus;

    /// Decodes the body of a reply that was not streamed.
    /// It takes the body, so that a large one can be passed on without a copy.
    fn decode_whole(&mut self, body: Vec<u8>, emit: &mut dyn FnMut(Event));

    /// Returns the limit on the size of such a body.
    fn max_whole_bytes(&self) -> usize {
        MAX_EVENT_BYTES
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StreamStatus {
    Open,
    /// The server has marked the end of the stream, so whatever follows is ignored.
    Ended,
}

/// Everything that the body of a request is built from.
pub(in crate::target::http) struct RequestInput<'a> {
    pub entry: &'a Entry,
    /// The model to ask for. Only a TGI server may leave it unknown.
    pub model: Option<&'a str>,
    pub settings: &'a RequestSettings,
    /// The data URLs of the images that go with the entry.
    pub image_urls: &'a [String],
    pub cache_reset: &'a CacheResetOutcome,
    /// The text of the token that the server puts in front of every text prompt.
    pub start_token: Option<&'a str>,
}

impl RequestInput<'_> {
    /// Returns whether the request samples, at the temperature that it has after all overrides.
    pub fn is_sampled(&self) -> bool {
        let overridden = self.entry.extra_field("temperature").or(self.settings.extra_body.get("temperature"));
        let temperature = overridden.and_then(|value| value.as_f64()).or(self.settings.temperature);
        temperature.is_some_and(|temperature| temperature > 0.0)
    }

    /// Returns the prompt as a conversation. A text becomes one message of the user.
    pub fn messages(&self) -> Cow<'_, [Message]> {
        self.entry.prompt.to_messages()
    }
}

/// Returns the subject of a sentence about one route of a server, which can do less than the server's other routes.
pub(super) fn describe_route(dialect: Dialect, route: Route) -> String {
    format!("the `{}` route of a server of dialect `{}`", route.path(), serialized_name(dialect))
}

pub(in crate::target::http) struct EncodedRequest {
    pub route: Route,
    pub body: JsonObject,
}

/// What a server says of itself when it is probed.
pub(in crate::target::http) struct ServerInfo {
    pub model: Option<ModelChoice>,
    pub listings: Listings,
    /// The API that the models must be asked on, if they lack the one that a prompt would go to by default.
    pub required_api: Option<Api>,
    /// This is false if a model refuses a temperature, so that only one which the spec sets is sent.
    pub takes_temperature: bool,
    /// The value for `target.server` in the saved spec. TGI's own protocol has no dialects.
    pub dialect: Option<Dialect>,
    /// The limit on a prompt and its output together.
    pub max_total_tokens: Option<u64>,
    /// The limit on the prompt alone, where the server has one.
    pub max_input_tokens: Option<u64>,
    /// The address at which the server, or its proxy, answered.
    pub address: Option<SocketAddr>,
}
