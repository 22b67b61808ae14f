//! The spec's `target.launch` and `vars`: the command that starts a server, and the names that are filled into it.

mod command;
mod definition;
mod hidden_values;
mod placeholders;

pub(crate) use self::{
    command::LaunchCommand,
    definition::{Launch, Vars},
};
pub(super) use self::{
    definition::Argument,
    hidden_values::register_secrets,
    placeholders::{PORT, is_name, names_in, only_name},
};
