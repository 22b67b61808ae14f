//! Applies the flags that are short for `--set`, such as `--url` and `--concurrency`, and the defaults of a run that
//! has no spec file.
//!
//! A flag replaces what the file says, and also removes the file's keys that would contradict it. A flag that cannot
//! take effect is an error.

mod apply;
mod defaults;
mod editor;
mod load;
mod source;
mod spec_flags;
mod target;
#[cfg(test)]
mod tests;

pub use self::spec_flags::SpecFlags;
pub(super) use self::{
    apply::apply,
    defaults::{fill_defaults, run_name},
    target::require_target,
};
