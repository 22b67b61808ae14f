//! Moves slow work off the thread that serves every connection.

use http::StatusCode;

use super::error::ApiError;

/// Runs work on a blocking thread. A panic there becomes an internal server error.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}
