//! The results folder, and the commands that work from it: `report`, `compare` and `merge`.

mod baseline_runs;
mod compare;
pub(crate) mod folder;
mod merge;
mod point_lines;
mod rebuild;
mod records;
mod run_finder;
mod run_results;
mod saved_run;
mod saved_sweep;
pub(crate) mod server_samples;
mod shard_set;
mod stored;
mod sweep_folder;

pub use self::{
    compare::{CompareOptions, compare},
    merge::{MergeOptions, merge},
    rebuild::report,
    run_results::Results,
};
pub(crate) use self::{
    baseline_runs::{JudgedRun, open_baseline},
    folder::ResultsFolder,
    saved_run::{SavedRun, require_reference},
    stored::Stored,
    sweep_folder::SweepFolder,
};
