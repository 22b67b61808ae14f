//! Loads a program under its adapter's tuning, after checking the kernels that the adapter has not run before.

use std::sync::Arc;

use super::{
    check::Check, check_list::checks_of_program, check_runner::run_check, report::CheckResult, store::TuningStore,
};
use crate::{
    engine::{
        capacity::Capacity,
        gpu::{GpuAdapter, GpuContext, GpuExecutor, MatrixUnits, Tuning},
        loaded_executor::LoadedExecutor,
        program::Program,
    },
    error::{Error, Result},
    progress::{Progress, Unit},
};

pub(in crate::engine) fn load_tuned(
    adapter: &GpuAdapter,
    program: &Arc<Program>,
    capacity: Capacity,
    progress: &dyn Progress,
) -> Result<LoadedExecutor<GpuExecutor>> {
    // Without a cache folder, the default kernels are checked at every load.
    let store = TuningStore::in_user_cache(adapter).ok();
    let features = adapter.features();
    let tuning = store.as_ref().and_then(|store| saved_tuning(store, progress));
    if tuning.is_none() && !features.is_software {
        progress.notice("this GPU runs the default kernels; `inferlab tune` finds the fastest for it");
    }
    let tuning = tuning.unwrap_or_else(|| Tuning::default_for(&features));

    let matrix_units = if tuning.uses_matrix_units() { MatrixUnits::Enabled } else { MatrixUnits::Disabled };
    let context = GpuContext::new(adapter, matrix_units)?;
    run_new_checks(&context, store.as_ref(), checks_of_program(program, &tuning, capacity), progress)?;
    GpuExecutor::new(&context, &tuning, program, capacity)
}

fn saved_tuning(store: &TuningStore, progress: &dyn Progress) -> Option<Tuning> {
    store.read_tuning().unwrap_or_else(|error| {
        let (cause, _) = error.into_parts();
        progress.notice(&format!("the saved tuning is ignored, and `inferlab tune` replaces it: {cause}"));
        None
    })
}

fn run_new_checks(
    context: &GpuContext,
    store: Option<&TuningStore>,
    mut checks: Vec<Check>,
    progress: &dyn Progress,
) -> Result<()> {
    let mut passed = store.map(TuningStore::read_passed_checks).unwrap_or_default();
    checks.retain(|check| !passed.contains(&check.to_string()));
    if checks.is_empty() {
        return Ok(());
    }
    let task = progress.start("checking kernels before their first use", Some(checks.len() as u64), Unit::Items);
    for check in &checks {
        let result = run_check(context, check);
        if !result.ok {
            return Err(failed_check(&context.name, &result));
        }
        passed.insert(result.name);
        task.advance(1);
    }
    if let Some(store) = store {
        store.write_passed_checks(passed);
    }
    Ok(())
}

fn failed_check(device: &str, result: &CheckResult) -> Error {
    let cause = match result.max_error {
        Some(error) => format!("its error is {error:.1e}, and the tolerance is {:.1e}", result.tolerance),
        None => result.failure.clone().unwrap_or_default(),
    };
    Error::unavailable(format!("{device} failed the check `{}`: {cause}", result.name))
        .fix("run `inferlab tune`, which leaves out the kernels that fail; update the driver; or set `adapter: cpu`")
}
