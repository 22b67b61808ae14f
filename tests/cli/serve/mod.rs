//! Tests `inferlab serve`. What the protocols' own clients see is tested in `tests/clients`.

mod completions;
mod gguf;
mod guards;
mod harness;
mod lifetime;
mod targets;
