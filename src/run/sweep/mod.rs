//! Runs the points of a sweep one after another into one results folder, resumes a sweep, and plans its dry run.

mod baseline;
mod checks;
mod plan;
mod point_runner;
mod source_files;
mod start;
mod time_estimate;

pub use self::start::resume;
pub(super) use self::{plan::SweepPlan, start::run_sweep};
