//! The spec's `target.launch` and `vars`: the command that starts a server, and the names that are filled into it.

mod checks;
mod command;
mod definition;
mod hidden_values;
mod placeholders;

pub(super) use self::checks::{check_launch, check_vars_are_used, remove_unused_vars};
pub(crate) use self::{
    command::LaunchCommand,
    definition::{Launch, Vars},
};
