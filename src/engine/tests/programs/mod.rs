//! Builds small programs with random weights, and steps to run them on.

mod builder;
mod experts;
mod hybrid;
mod models;
mod steps;

pub(super) use self::{builder::*, experts::*, hybrid::*, models::*, steps::*};
