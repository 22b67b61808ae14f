//! Checks the wgpu kernels on an adapter, times them, and keeps the fastest for that adapter and its driver.

mod attention_search;
mod check;
mod check_list;
mod check_runner;
mod end_to_end;
mod first_use;
mod matmul_search;
mod ranking;
mod report;
mod selection_check;
mod store;
#[cfg(test)]
mod tests;
mod tuner;

pub use self::report::{CheckResult, ChosenKernel, DeviceLimits, MeasuredSpeed, SavedFile, TuneReport};
pub(super) use self::{
    first_use::load_tuned,
    tuner::{check_adapter, tune_adapter},
};
