//! Helpers that run the `inferlab` command in a temporary folder and check what it did.

mod assertions;
pub mod exit_code;
mod files;
mod output;
mod sandbox;

#[cfg(unix)]
pub use self::files::safetensors_header;
pub use self::{
    assertions::{assert_contains, assert_matches_schema, assert_not_contains, pluck},
    files::{repository_path, sha256, sorted_paths},
    output::CommandOutput,
    sandbox::{Sandbox, sandbox_targeting},
};
