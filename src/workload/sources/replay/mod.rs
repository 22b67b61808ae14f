//! The `replay` source.

mod build;
mod file;
mod input_limit;

pub(super) use self::build::build;
