//! The results folder, and the commands that work from it: `report`, `compare`, `merge` and `history`.

mod baseline_runs;
mod compare;
mod dated_runs;
pub(crate) mod folder;
mod history;
mod merge;
mod outputs;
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

pub(crate) use self::outputs::{OutputLine, OutputsFile};
pub(crate) use self::{
    baseline_runs::{JudgedRun, Work, open_baseline},
    folder::ResultsFolder,
    saved_run::{SavedRun, require_reference},
    stored::Stored,
    sweep_folder::SweepFolder,
};
pub use self::{
    compare::{CompareOptions, compare},
    history::{History, HistoryOptions, history},
    merge::{MergeOptions, merge},
    rebuild::report,
    run_results::Results,
};
