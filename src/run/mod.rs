//! Carries out a spec: `inferlab run`, its dry run, and `inferlab freeze`.
//!
//! `resolve` turns the spec into a `ResolvedRun` and connects to its targets. The `runner` asks a `schedule` which case
//! comes next, runs one `round` of it, and folds the outcome of that round's phases into the case's `case_progress`.
//! `execute` does these steps in order, and hands the statistics to `results`. `sweep` does them for each point.

mod arrival_rate;
mod blocking_target;
mod cache_controller;
mod cache_plan;
mod case_progress;
mod commands;
mod default_prompt;
mod describe;
mod entry_models;
mod execute;
mod feed;
mod freeze;
mod heading;
mod held_messages;
mod ideal_tokens;
mod launcher;
mod model_tokenizer;
mod opened_target;
mod options;
mod output_checks;
mod phase_outcome;
mod phase_progress;
mod phase_runner;
mod phase_spec;
mod plan;
mod preview;
mod profiling;
mod recorder;
mod recovery;
mod resolve;
mod resolved_run;
mod round;
mod runner;
mod runtime;
mod schedule;
mod scraper;
mod session_checks;
mod session_gates;
mod shard;
mod sweep;
mod timetable;
mod tokenizer_chooser;
mod variant_targets;
mod workload;
mod workload_shape;
mod workload_text;

pub use self::{
    commands::{Plan, plan, run},
    freeze::{Frozen, freeze},
    options::RunOptions,
    shard::Shard,
    sweep::resume,
};
