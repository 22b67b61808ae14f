//! Reads a YAML document into a typed value, and reports each mistake at its line with a fix.
//!
//! Specs, catalogs and engine settings are all read this way. The text is checked against size limits and parsed, its
//! `${VAR}` references and `--set` overrides are applied, and the result is validated against the JSON Schema of the
//! wanted type. The caller adds the checks that a schema cannot express. This module imports none of those types.

mod bare_keys;
mod key_path;
mod limits;
mod masking;
mod normalize;
mod overrides;
mod parsed;
mod problem;
mod report;
mod saving;
mod schema;
mod snippet;
mod special_keys;
mod variables;
mod yaml;

pub(crate) use self::{
    key_path::{KeyPath, child_path, parse_override_key},
    parsed::{Document, Edit},
    problem::Problem,
    saving::{restore_command_references, restore_references, to_yaml},
    variables::is_variable_name,
    yaml::write as write_yaml,
};
