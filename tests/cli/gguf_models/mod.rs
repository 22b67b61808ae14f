//! Tests the embedded engine on GGUF models: local ones, those on a mock of the hub, and bad ones.

#[cfg(unix)]
mod bad_files;
mod fixtures;
mod hub;
mod local;
