//! The entry points of a run and of its dry run, for a spec with a sweep or without one.

use std::fmt;

use super::{
    execute::run_once,
    options::RunOptions,
    plan::{RunPlan, plan_run},
    sweep::{SweepPlan, run_sweep},
};
use crate::{error::Result, progress::Progress, results::Results, spec::Spec};

/// Runs a benchmark and writes its results folder.
///
/// Failed requests and gates are results, not errors. So is a failed point of a sweep, unless no point was measured.
pub fn run(spec: &Spec, options: &RunOptions, progress: &dyn Progress) -> Result<Results> {
    match &spec.sweep {
        Some(sweep) => run_sweep(spec, sweep, options, progress),
        None => run_once(spec, options, progress),
    }
}

/// What a run would do. `Display` gives it as text.
pub struct Plan(PlanKind);

enum PlanKind {
    Run(Box<RunPlan>),
    Sweep(SweepPlan),
}

/// Makes each population and checks it, without contacting the target or fetching any weights.
pub fn plan(spec: &Spec, options: &RunOptions, progress: &dyn Progress) -> Result<Plan> {
    if let Some(sweep) = &spec.sweep {
        return Ok(Plan(PlanKind::Sweep(SweepPlan::new(spec, sweep, options, progress)?)));
    }
    options.check(spec)?;
    let baseline = options.read_baseline(spec)?;
    Ok(Plan(PlanKind::Run(plan_run(spec, baseline.as_ref(), progress)?.into())))
}

impl Plan {
    /// Returns the plan as indented JSON.
    pub fn to_json(&self) -> String {
        let value = match &self.0 {
            PlanKind::Run(plan) => plan.to_value(),
            PlanKind::Sweep(plan) => plan.to_value(),
        };
        format!("{value:#}")
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            PlanKind::Run(plan) => plan.fmt(out),
            PlanKind::Sweep(plan) => plan.fmt(out),
        }
    }
}
