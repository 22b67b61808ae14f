//! Builds programs with random weights, and steps to run them on. Kernels are tested, checked and timed with them.

mod builder;
mod capacity;
mod experts;
mod hybrid;
mod matrices;
mod models;
mod steps;

pub(super) use self::{builder::*, capacity::*, experts::*, hybrid::*, matrices::*, models::*, steps::*};
