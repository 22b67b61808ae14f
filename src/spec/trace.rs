//! Defines the spec's `load.trace`: which part of a trace is played, and how fast.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    pace::TracePace,
    values::{HumanDuration, OneOrMany},
};
use crate::document::Problem;

/// Which part of a trace is played, and how fast.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TraceSettings {
    /// 2 plays the trace in half its time, think times included. A list makes one case each.
    #[serde(default = "real_time")]
    pub speed: OneOrMany<Speed>,
    /// Leave out the rows before this time, which counts from the trace's earliest row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<HumanDuration>,
    /// Leave out the rows from this time on, which counts from the trace's earliest row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<HumanDuration>,
    /// Shorten each longer pause between two arrivals, and each longer think time, to this. `speed` applies afterwards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_gap: Option<HumanDuration>,
}

/// How many times faster than it was recorded a trace is played.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Speed(#[schemars(range(min = Speed::MIN, max = Speed::MAX))] pub f64);

impl Speed {
    pub const MIN: f64 = 0.0001;
    pub const MAX: f64 = 1e9;
}

impl Default for TraceSettings {
    fn default() -> Self {
        Self { speed: real_time(), from: None, to: None, max_gap: None }
    }
}

fn real_time() -> OneOrMany<Speed> {
    OneOrMany::One(Speed(1.0))
}

impl TraceSettings {
    /// Returns the pace of each case.
    pub(super) fn paces(&self) -> impl Iterator<Item = TracePace> {
        let is_from_list = matches!(self.speed, OneOrMany::Many(_));
        self.speed.as_slice().iter().map(move |speed| TracePace { speed: speed.0, is_from_list })
    }

    pub(super) fn has_default_speed(&self) -> bool {
        self.speed == real_time()
    }

    pub fn has_window(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// Returns the settings that play a frozen population, whose window is already cut and whose pauses are capped.
    pub fn for_frozen_file(&self) -> Self {
        Self { speed: self.speed.clone(), from: None, to: None, max_gap: None }
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        let later_start = self.from.filter(|from| !from.0.is_zero());
        let mut problems = Vec::new();
        problems.extend(later_start.and_then(|from| from.check("load.trace.from")));
        problems.extend(self.to.and_then(|to| to.check("load.trace.to")));
        problems.extend(self.max_gap.and_then(|gap| gap.check("load.trace.max_gap")));
        if let (Some(from), Some(to)) = (later_start, self.to)
            && to.0 <= from.0
        {
            let message = format!("the window from {from} to {to} is empty");
            let fix = "make `to` later than `from`: both count from the trace's earliest row";
            problems.push(Problem::new("load.trace.to", message, fix));
        }
        problems
    }
}
