//! Turns an error into an HTTP response in OpenAI's format.

use axum::response::{IntoResponse, Response};
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde_json::{Value, json};

use crate::{
    error::{Error, ErrorKind},
    text::excerpt,
};

const PARAM_EXCERPT_LENGTH: usize = 80;

pub(super) type HttpResult = Result<Response, ApiError>;

pub(super) struct ApiError {
    status: StatusCode,
    message: String,
    /// The field of the request's body that is at fault.
    param: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string(), param: None }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    /// Reports that a field of the body is not what it must be.
    pub fn invalid_field(field: &str, expected: &str) -> Self {
        Self::bad_request(format!("`{field}` must be {expected}")).with_param(field)
    }

    /// Reports that the engine failed a request which it had accepted.
    pub fn generation_failed(error: Error) -> Self {
        Self::from_error(&error, StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// Converts an error, which gets `server_status` unless the client's input caused it.
    fn from_error(error: &Error, server_status: StatusCode) -> Self {
        let status = if error.kind() == ErrorKind::Input { StatusCode::BAD_REQUEST } else { server_status };
        Self::new(status, error.one_line())
    }

    pub fn with_param(self, param: &str) -> Self {
        Self { param: Some(excerpt(param, PARAM_EXCERPT_LENGTH)), ..self }
    }

    pub fn to_json(&self) -> Value {
        let error_type = match self.status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        let code = self.status.canonical_reason().map(|reason| reason.to_lowercase().replace(' ', "_"));
        json!({"error": {"message": self.message, "type": error_type, "param": self.param, "code": code}})
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::from_error(&error, StatusCode::SERVICE_UNAVAILABLE)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = self.to_json().to_string();
        let mut response = (self.status, [(CONTENT_TYPE, "application/json")], body).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
