//! Keeps out web pages of other origins, and pages whose own host name was pointed at this machine (DNS rebinding).

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{self, AsHeaderName},
};

use super::error::{ApiError, HttpResult};
use crate::{
    serve::{allow_list::AllowList, state::ServerState},
    text::excerpt,
};

/// The header in which a browser says where a request came from.
pub(super) const SEC_FETCH_SITE: &str = "sec-fetch-site";
const HOST_EXCERPT_LENGTH: usize = 80;

/// Rejects foreign origins and hosts, and gives an allowed origin the CORS headers that its browser needs.
pub(super) async fn enforce_allow_list(
    State(state): State<Arc<ServerState>>,
    request: Request,
    next: Next,
) -> HttpResult {
    check_host(&state.allow_list, request.headers())?;
    check_origin(&state.allow_list, request.headers())?;
    let Some(origin) = request.headers().get(header::ORIGIN).cloned() else {
        return Ok(next.run(request).await);
    };
    let is_preflight = request.method() == Method::OPTIONS;
    let mut response = if is_preflight { preflight_response(request.headers()) } else { next.run(request).await };
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("Origin"));
    Ok(response)
}

/// Returns a header's value if the header is present. A value that is not text counts as empty.
pub(super) fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn check_host(allow_list: &AllowList, headers: &HeaderMap) -> Result<(), ApiError> {
    if let Some(host) = header_text(headers, header::HOST)
        && !allow_list.is_allowed_host(host)
    {
        let host = excerpt(host, HOST_EXCERPT_LENGTH);
        let message = format!("this server does not answer as `{host}`; start it with --allow-host");
        return Err(ApiError::forbidden(message));
    }
    Ok(())
}

fn check_origin(allow_list: &AllowList, headers: &HeaderMap) -> Result<(), ApiError> {
    let is_allowed = match header_text(headers, header::ORIGIN) {
        Some(origin) => allow_list.is_allowed_origin(origin),
        // A browser sends `none` for an address that its user typed. Any other value marks the request of a page.
        None => header_text(headers, SEC_FETCH_SITE).is_none_or(|site| site == "none"),
    };
    if is_allowed {
        return Ok(());
    }
    Err(ApiError::forbidden("this server takes no requests from that web page; start it with --allow-origin"))
}

fn preflight_response(request_headers: &HeaderMap) -> Response {
    let mut headers = HeaderMap::new();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST"));
    if let Some(requested) = request_headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, requested.clone());
    }
    (StatusCode::NO_CONTENT, headers).into_response()
}
