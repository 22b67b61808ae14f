//! Tests the spec's `checks`, and `run --save-outputs`.

mod accuracy;
mod harness;
mod saved_outputs;
mod valid_json;
