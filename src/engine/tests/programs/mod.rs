//! Builds small programs with random weights, and steps to run them on.

mod builder;
mod hybrid;
mod models;
mod steps;

pub(super) use self::{builder::*, hybrid::*, models::*, steps::*};
