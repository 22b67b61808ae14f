//! Tests grammars and the parser together, without a model.

mod calls;
mod random_replies;
mod schemas;
mod support;
