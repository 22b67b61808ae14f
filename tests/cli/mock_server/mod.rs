//! A mock HTTP server on loopback, whose responses each test scripts.

mod completion;
mod connection;
mod message;
mod mock;
#[cfg(target_os = "linux")]
mod tls;

#[cfg(target_os = "linux")]
pub use self::tls::TlsFrontend;
pub use self::{
    completion::completion_response,
    message::{Chunk, Ending, Request, Response},
    mock::MockServer,
};
