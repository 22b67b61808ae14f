//! Tests of `target.launch` and `vars`.

mod harness;
mod lifetime;
mod runs;
mod specs;
