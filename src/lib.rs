//! Benchmarks LLM inference, against a remote endpoint or an embedded wgpu and CPU engine.
//!
//! A [`Spec`] is [`run`] to give [`Results`]. The [`engine`] also works by itself, and [`serve`] hosts it. Every function
//! here blocks, so call them outside an async runtime.
//!
//! ```no_run
//! let spec = inferlab::Spec::load("spec.yaml".as_ref(), &[])?;
//! let results = inferlab::run(&spec, &inferlab::RunOptions::default(), &())?;
//! println!("{results}");
//! # Ok::<(), inferlab::Error>(())
//! ```
#![warn(missing_docs)]

mod analysis;
mod assets;
mod case_key;
mod catalog;
mod contention;
mod digest;
mod document;
mod drive;
pub mod engine;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod interrupt;
mod machine;
mod metric;
mod mutex;
mod progress;
mod random;
mod record;
mod report;
mod request;
mod results;
mod run;
mod schema;
mod secrets;
mod serve;
mod spec;
mod target;
#[cfg(test)]
mod testing;
mod text;
mod wire;
mod workload;

pub use crate::{
    analysis::{Tags, Verdict},
    catalog::Catalog,
    error::{Error, ErrorKind, Result},
    interrupt::Interrupt,
    progress::{Progress, Task, Unit},
    report::Format,
    results::{CompareOptions, History, HistoryOptions, MergeOptions, Results, compare, history, merge, report},
    run::{Frozen, Plan, RunOptions, Shard, freeze, plan, resume, run},
    schema::Schema,
    serve::{ServeOptions, serve},
    spec::{Spec, SpecFlags},
};
