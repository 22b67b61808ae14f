//! Counts how requests did in the output checks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::request::{Check, CheckOutcome, CheckResults};

/// How the measured requests did in the spec's `checks`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CheckFigures {
    /// The counts behind `accuracy`. Left out if the check applied to no request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<CheckCounts>,
    /// The counts behind `valid_json_ratio`. Left out if the check applied to no request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valid_json: Option<CheckCounts>,
}

/// How the requests to which one check applied did in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CheckCounts {
    /// `passed`, `wrong`, `cut_off` and `no_reply` together.
    pub checked: u64,
    /// The replies that passed.
    pub passed: u64,
    /// Those that came to their end, and did not pass.
    pub wrong: u64,
    /// Those that the token limit ended.
    pub cut_off: u64,
    /// The requests that failed, and the turns that were skipped because of that.
    pub no_reply: u64,
}

impl CheckFigures {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn of(self, check: Check) -> Option<CheckCounts> {
        match check {
            Check::Accuracy => self.accuracy,
            Check::ValidJson => self.valid_json,
        }
    }

    pub fn add(&mut self, results: CheckResults) {
        self.merge(Self {
            accuracy: results.accuracy.map(CheckCounts::of_one),
            valid_json: results.valid_json.map(CheckCounts::of_one),
        });
    }

    pub fn merge(&mut self, other: Self) {
        self.accuracy = self.accuracy.into_iter().chain(other.accuracy).reduce(CheckCounts::sum);
        self.valid_json = self.valid_json.into_iter().chain(other.valid_json).reduce(CheckCounts::sum);
    }
}

impl CheckCounts {
    /// Returns the share of the requests that passed.
    pub fn share(self) -> Option<f64> {
        (self.checked > 0).then(|| self.passed as f64 / self.checked as f64)
    }

    fn of_one(outcome: CheckOutcome) -> Self {
        Self {
            checked: 1,
            passed: (outcome == CheckOutcome::Passed).into(),
            wrong: (outcome == CheckOutcome::Wrong).into(),
            cut_off: (outcome == CheckOutcome::CutOff).into(),
            no_reply: (outcome == CheckOutcome::NoReply).into(),
        }
    }

    fn sum(self, other: Self) -> Self {
        Self {
            checked: self.checked + other.checked,
            passed: self.passed + other.passed,
            wrong: self.wrong + other.wrong,
            cut_off: self.cut_off + other.cut_off,
            no_reply: self.no_reply + other.no_reply,
        }
    }
}
