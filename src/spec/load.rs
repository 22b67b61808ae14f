//! The spec's `load`: how requests are paced, and the cases that this makes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Problem,
    values::{Count, OneOrMany},
};

type Streams = Count<1_000_000>;
type Requests = Count<100_000_000>;

/// How requests are paced. The default is one at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Load {
    /// A closed loop: this many streams, each sending its next request when its last one ends. A list makes one case each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<OneOrMany<Streams>>,
    /// An open loop: requests a second, whatever the target does. A list makes one case each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<OneOrMany<Rate>>,
    /// The gaps between an open loop's requests. Default: `poisson`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Arrival>,
    /// Most requests in flight in an open loop. The wait for a turn shows in `send_delay_ms`. Default: no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_concurrency: Option<Streams>,
    /// Measured requests a case, or a list with one number for each case. Default: ten a stream and at least 20; 100 in an open loop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<OneOrMany<Requests>>,
    /// Requests sent before each case, with entries of their own, and never counted.
    #[serde(default)]
    #[schemars(range(max = 100_000_000))]
    pub warmup: u32,
    /// How often all the cases are run. Their samples are pooled. Default: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Count<10_000>>,
}

/// Requests a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Rate(#[schemars(range(min = 0.0001, max = 10_000_000))] pub f64);

/// The gaps between an open loop's requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Arrival {
    /// Exponential gaps, as from many independent users.
    #[default]
    Poisson,
    /// Equal gaps.
    Constant,
    /// Gamma-distributed gaps.
    Burstiness(
        /// The gamma's shape: 1 is Poisson, less is burstier, more is more even.
        #[schemars(range(min = 0.001, max = 1_000_000))]
        f64,
    ),
}

/// The load of one case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Pace {
    /// A closed loop.
    Closed {
        /// The number of streams.
        concurrency: u32,
    },
    /// An open loop.
    Open {
        /// Requests a second.
        rate: f64,
        /// The gaps between them.
        arrival: Arrival,
        /// Most requests in flight, or null for no limit.
        max_concurrency: Option<u32>,
    },
}

impl Pace {
    pub fn name(self) -> String {
        match self {
            Self::Closed { concurrency } => format!("c{concurrency}"),
            Self::Open { rate, .. } => format!("r{rate}"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub name: String,
    pub pace: Pace,
    pub warmup: usize,
    pub requests: usize,
}

impl Load {
    fn paces(&self) -> Vec<Pace> {
        let (arrival, max_concurrency) = (self.arrival.unwrap_or_default(), self.max_concurrency.map(|most| most.0));
        match (&self.concurrency, &self.rate) {
            (Some(streams), _) => {
                streams.as_slice().iter().map(|count| Pace::Closed { concurrency: count.0 }).collect()
            }
            (None, Some(rates)) => {
                rates.as_slice().iter().map(|rate| Pace::Open { rate: rate.0, arrival, max_concurrency }).collect()
            }
            (None, None) => vec![Pace::Closed { concurrency: 1 }],
        }
    }

    pub fn cases(&self) -> Vec<Case> {
        let case = |(index, pace): (usize, Pace)| {
            let asked =
                self.requests.as_ref().map(OneOrMany::as_slice).and_then(|counts| counts.get(index).or(counts.first()));
            let default = if let Pace::Closed { concurrency } = pace { (10 * concurrency).max(20) } else { 100 };
            Case {
                name: pace.name(),
                pace,
                warmup: self.warmup as usize,
                requests: asked.map_or(default, |count| count.0) as usize,
            }
        };
        self.paces().into_iter().enumerate().map(case).collect()
    }

    pub fn repeats(&self) -> u32 {
        self.repeats.map_or(1, |count| count.0)
    }

    pub(super) fn fill_defaults(&mut self) {
        let counts: Vec<Requests> = self.cases().iter().map(|case| Count(case.requests as u32)).collect();
        self.requests = Some(if counts.iter().all(|count| *count == counts[0]) {
            OneOrMany::One(counts[0])
        } else {
            OneOrMany::Many(counts)
        });
        self.repeats = Some(Count(self.repeats()));
        if self.rate.is_some() {
            self.arrival.get_or_insert_default();
        } else {
            self.concurrency.get_or_insert(OneOrMany::One(Count(1)));
        }
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if self.concurrency.is_some() && self.rate.is_some() {
            let fix = "keep one; to cap an open loop, use `max_concurrency`";
            problems
                .push(Problem::new("load.rate", "`concurrency` and `rate` are different load models", fix).at_key());
        }
        for (key, set) in [("arrival", self.arrival.is_some()), ("max_concurrency", self.max_concurrency.is_some())] {
            if set && self.rate.is_none() {
                problems.push(
                    Problem::new(
                        &format!("load.{key}"),
                        format!("`{key}` belongs to an open loop"),
                        "add `rate`, or remove it",
                    )
                    .at_key(),
                );
            }
        }
        let (cases, list) = (self.cases(), if self.concurrency.is_some() { "load.concurrency" } else { "load.rate" });
        if cases.is_empty() {
            problems.push(Problem::new(list, format!("`{list}` is empty"), "list at least one value"));
        }
        for (index, case) in cases.iter().enumerate() {
            if cases[..index].iter().any(|earlier| earlier.name == case.name) {
                problems.push(Problem::new(
                    &format!("{list}.{index}"),
                    format!("case {} is listed twice", case.name),
                    "list it once, and use `repeats`",
                ));
            }
        }
        if let Some(OneOrMany::Many(counts)) = &self.requests
            && counts.len() != cases.len()
        {
            let message = format!("`load.requests` lists {} numbers for {} cases", counts.len(), cases.len());
            problems.push(Problem::new("load.requests", message, "give one number, or one for each case"));
        }
        problems
    }
}
