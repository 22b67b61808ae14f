//! Runs the server's own profiler around the measured requests of a variant that has `target.profile`.

use super::{
    phase_outcome::PhaseOutcome,
    phase_runner::{ActiveCase, PhaseRunner},
};
use crate::{
    analysis::{IssueScope, ValidityIssue},
    error::Result,
    spec::Settings,
    target::ProfilerAction,
};

/// Returns the issue that every case of a variant has if the variant is profiled.
pub(super) fn profiler_issue(settings: &Settings) -> Option<ValidityIssue> {
    let reason = "the server's profiler was running, which changes its speed; measure again without `target.profile`";
    settings.target.is_profiled().then(|| ValidityIssue::new(IssueScope::Profiled, reason))
}

/// Calls `measure` while the profiler runs. The profiler is stopped after an error or an interrupt too.
pub(super) fn with_profiler<'a>(
    phases: &mut PhaseRunner<'a>,
    case: ActiveCase,
    measure: impl FnOnce(&mut PhaseRunner<'a>) -> Result<PhaseOutcome>,
) -> Result<PhaseOutcome> {
    if !case.settings.target.is_profiled() || phases.interrupt.is_requested() {
        return measure(phases);
    }
    case.target.control_profiler(ProfilerAction::Start)?;
    let measured = measure(phases);
    phases.progress.notice(&format!("{}: stopping the server's profiler, which writes its trace", case.key));
    let stopped = case.target.control_profiler(ProfilerAction::Stop);
    let outcome = measured?;
    stopped?;
    Ok(outcome)
}
