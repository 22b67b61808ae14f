//! The bytes of a measured request, in two parts: what is prepared ahead, and what depends on the server's address.

use std::{io::IoSlice, sync::Arc};

use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT, CONTENT_TYPE, HOST, InvalidHeaderValue, PROXY_AUTHORIZATION},
};
use hyper_util::client::proxy::matcher::Intercept;
use url::Position;

use super::{control::ControlClient, history::History, protocol::EncodedRequest};
use crate::wire::Route;

/// The part of a request that is prepared before the clock starts. It names no host, so any replica could take it.
#[derive(Clone)]
pub(crate) struct HttpRequest {
    route: Route,
    /// The model that the body names, if the spec mixes several.
    pub(super) model: Option<Arc<str>>,
    /// The number by which the replicas take turns.
    pub(super) routing_position: usize,
    /// The request's own headers, the blank line and the body. The body of a turn goes on in its history.
    tail: Box<[u8]>,
    pub(super) turn: Option<Box<TurnParts>>,
}

/// What only the request of a session has.
#[derive(Clone)]
pub(super) struct TurnParts {
    /// The session's index in the population.
    pub session_index: usize,
    /// A turn on a route that takes plain text has none.
    pub history: Option<History>,
}

impl HttpRequest {
    pub(super) fn new(request: EncodedRequest, model: Option<Arc<str>>) -> Self {
        Self::with_parts(request, model, "", None)
    }

    /// `session_header` is a whole line, and the conversation has been moved from `request` to `turn`.
    pub(super) fn for_turn(
        request: EncodedRequest,
        model: Option<Arc<str>>,
        session_header: &str,
        turn: TurnParts,
    ) -> Self {
        Self::with_parts(request, model, session_header, Some(Box::new(turn)))
    }

    fn with_parts(
        request: EncodedRequest,
        model: Option<Arc<str>>,
        own_headers: &str,
        turn: Option<Box<TurnParts>>,
    ) -> Self {
        let mut body = serde_json::to_vec(&request.body).expect("a JSON object can always be written");
        let mut history_bytes = 0;
        if let Some(history) = turn.as_ref().and_then(|turn| turn.history.as_ref()) {
            // The object is opened again for the fields of the history.
            body.pop();
            if !request.body.is_empty() {
                body.push(b',');
            }
            history_bytes = history.pieces().map(<[u8]>::len).sum();
        }
        let headers = format!("{own_headers}content-length: {}\r\n\r\n", body.len() + history_bytes);
        Self {
            route: request.route,
            model,
            routing_position: 0,
            tail: [headers.as_bytes(), &body].concat().into(),
            turn,
        }
    }

    pub(super) fn history(&self) -> Option<&History> {
        self.turn.as_ref()?.history.as_ref()
    }
}

/// The request line and the headers that all requests to one address share.
pub(super) struct RequestHead {
    before_versioned_route: String,
    before_other_route: String,
    after_route: Vec<u8>,
}

impl RequestHead {
    pub fn new(control: &ControlClient, proxy: Option<&Intercept>) -> Result<Self, InvalidHeaderValue> {
        let address = &control.address;
        let url = &address.url;
        let mut headers = HeaderMap::from_iter([
            (HOST, HeaderValue::try_from(&url[Position::BeforeHost..Position::AfterPort])?),
            (CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (ACCEPT, HeaderValue::from_static("*/*")),
        ]);
        headers.extend(control.headers.clone());

        // A proxy reads a plain request itself, and needs the whole address. It only tunnels a TLS connection.
        let forwarding_proxy = proxy.filter(|_| url.scheme() == "http");
        if let Some(credentials) = forwarding_proxy.and_then(Intercept::basic_auth) {
            headers.insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        let origin = if forwarding_proxy.is_some() { address.origin() } else { "" };

        let query = address.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut after_route = format!("{query} HTTP/1.1\r\n").into_bytes();
        for (name, value) in &headers {
            after_route.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        Ok(Self {
            before_versioned_route: format!("POST {origin}{}", address.api_path),
            before_other_route: format!("POST {origin}{}", address.root_path),
            after_route,
        })
    }

    /// Returns the pieces of the whole request, for one vectored write.
    pub fn with<'a>(&'a self, request: &'a HttpRequest) -> Vec<IoSlice<'a>> {
        let route = request.route;
        let before_route = if route.is_versioned() { &self.before_versioned_route } else { &self.before_other_route };
        let pieces = [before_route.as_bytes(), route.path().as_bytes(), &self.after_route, &request.tail];
        pieces.into_iter().chain(request.history().into_iter().flat_map(History::pieces)).map(IoSlice::new).collect()
    }
}
