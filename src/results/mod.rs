//! The results folder, and the commands that work from it: `report`, `compare` and `merge`.

mod compare;
pub(crate) mod folder;
mod merge;
mod rebuild;
mod records;
mod run_results;
mod saved_run;
pub(crate) mod server_samples;
mod shard_set;

pub use self::{
    compare::{CompareOptions, compare},
    merge::{MergeOptions, merge},
    rebuild::report,
    run_results::Results,
};
pub(crate) use self::{
    folder::ResultsFolder,
    saved_run::{SavedRun, open_baseline, require_reference},
};
