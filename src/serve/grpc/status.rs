//! Converts errors to gRPC statuses.

use tonic::{Code, Status};

use crate::error::{Error, ErrorKind};

pub(super) fn to_status(error: Error) -> Status {
    convert(&error, Code::Unavailable)
}

/// Reports that the engine failed a request which it had accepted.
pub(super) fn generation_failed(error: Error) -> Status {
    convert(&error, Code::Internal)
}

/// Converts an error, which gets `server_code` unless the client's input caused it.
fn convert(error: &Error, server_code: Code) -> Status {
    let code = if error.kind() == ErrorKind::Input { Code::InvalidArgument } else { server_code };
    Status::new(code, error.one_line())
}
