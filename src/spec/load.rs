//! The spec's `load`: how requests are paced, and the cases that this makes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    HumanDuration, Problem, Search,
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
    /// The gaps between the requests of a `rate` or a `search`. Default: `poisson`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Arrival>,
    /// An open loop on the entries' own timestamps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TracePace>,
    /// An open loop at rates of its own choosing, to find the highest that passes the gates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
    /// Most requests in flight in an open loop. The wait for a turn shows in `send_delay_ms`. Default: no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_concurrency: Option<Streams>,
    /// Measured requests a case, or a list with one number for each case. Default: ten a stream and
    /// at least 20; 100 at a rate; the whole file of a replay or a trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<OneOrMany<Requests>>,
    /// How long each case sends requests for. With `requests`, whichever ends first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration: Option<HumanDuration>,
    /// Requests sent before each case, with entries of their own, and never counted.
    #[serde(default)]
    #[schemars(range(max = 100_000_000))]
    pub warmup: u32,
    /// How often all the cases are run. Their samples are pooled, and their spread gives the gates their intervals. Default: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Count<10_000>>,
}

/// Requests a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Rate(#[schemars(range(min = Rate::LOWEST, max = Rate::HIGHEST))] pub f64);

impl Rate {
    pub const LOWEST: f64 = 0.0001;
    pub const HIGHEST: f64 = 1e7;
}

/// How a trace's timestamps are followed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TracePace {
    /// 2 plays the trace in half its time.
    #[serde(default = "real_time")]
    #[schemars(range(min = 0.0001, max = 1e9))]
    pub speed: f64,
}

fn real_time() -> f64 {
    1.0
}

/// The gaps between an open loop's requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Arrival {
    /// Exponential gaps, as from many independent users.
    #[default]
    Poisson,
    /// Equal gaps.
    Constant,
    /// Gamma-distributed gaps of this shape: 1 is Poisson, less is burstier, more is more even.
    Burstiness(#[schemars(range(min = 0.001, max = 1_000_000))] f64),
}

impl Arrival {
    /// The gamma distribution's shape. Constant gaps have none.
    pub fn shape(self) -> Option<f64> {
        match self {
            Self::Constant => None,
            Self::Poisson => Some(1.0),
            Self::Burstiness(shape) => Some(shape),
        }
    }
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
    /// An open loop at a rate.
    Open {
        /// Requests a second.
        rate: f64,
        /// The gaps between them.
        arrival: Arrival,
        /// Most requests in flight, or null for no limit.
        max_concurrency: Option<u32>,
    },
    /// An open loop on a trace.
    Trace {
        /// How its timestamps are followed.
        trace: TracePace,
        /// Most requests in flight, or null for no limit.
        max_concurrency: Option<u32>,
    },
}

impl Pace {
    pub fn is_open(self) -> bool {
        !matches!(self, Self::Closed { .. })
    }

    pub fn name(self) -> String {
        match self {
            Self::Closed { concurrency } => format!("c{concurrency}"),
            Self::Open { rate, .. } => format!("r{rate}"),
            Self::Trace { .. } => "trace".into(),
        }
    }

    /// Most requests in flight, if there is a limit.
    pub fn most_in_flight(self) -> Option<u32> {
        match self {
            Self::Closed { concurrency } => Some(concurrency),
            Self::Open { max_concurrency, .. } | Self::Trace { max_concurrency, .. } => max_concurrency,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub name: String,
    pub pace: Pace,
    pub warmup: usize,
    /// With neither this nor a duration, the case sends a whole file.
    pub requests: Option<usize>,
    pub duration: Option<HumanDuration>,
}

impl Load {
    fn paces(&self) -> Vec<Pace> {
        let (arrival, max_concurrency) = (self.arrival.unwrap_or_default(), self.max_concurrency.map(|most| most.0));
        if let Some(search) = &self.search {
            return search.ceilings().into_iter().map(|rate| Pace::Open { rate, arrival, max_concurrency }).collect();
        }
        match (&self.concurrency, &self.rate, self.trace) {
            (Some(streams), ..) => {
                streams.as_slice().iter().map(|count| Pace::Closed { concurrency: count.0 }).collect()
            }
            (_, Some(rates), _) => {
                rates.as_slice().iter().map(|rate| Pace::Open { rate: rate.0, arrival, max_concurrency }).collect()
            }
            (.., Some(trace)) => vec![Pace::Trace { trace, max_concurrency }],
            (None, None, None) => vec![Pace::Closed { concurrency: 1 }],
        }
    }

    /// Those of a search are its steps, each at the highest rate that it may try.
    pub fn cases(&self) -> Vec<Case> {
        let counts = self.requests.as_ref().map_or(&[][..], OneOrMany::as_slice);
        let case = |(index, pace): (usize, Pace)| {
            let requests = counts.get(index).or(counts.first()).map(|count| count.0 as usize);
            let name = if self.search.is_some() { format!("step{}", index + 1) } else { pace.name() };
            Case { name, pace, warmup: self.warmup as usize, requests, duration: self.duration }
        };
        self.paces().into_iter().enumerate().map(case).collect()
    }

    pub fn repeats(&self) -> u32 {
        self.repeats.map_or(1, |count| count.0)
    }

    /// Whether each case sends a whole file.
    pub fn is_whole(&self, is_replay: bool) -> bool {
        self.requests.is_none() && self.duration.is_none() && (is_replay || self.trace.is_some())
    }

    fn has_rates(&self) -> bool {
        self.rate.is_some() || self.search.is_some()
    }

    pub(super) fn fill_defaults(&mut self, is_replay: bool) {
        if self.requests.is_none() && self.duration.is_none() && !self.is_whole(is_replay) {
            let default =
                |pace| Count(if let Pace::Closed { concurrency } = pace { (10 * concurrency).max(20) } else { 100 });
            let counts: Vec<Requests> = self.paces().into_iter().map(default).collect();
            self.requests = Some(if counts.iter().all(|count| *count == counts[0]) {
                OneOrMany::One(counts[0])
            } else {
                OneOrMany::Many(counts)
            });
        }
        self.repeats = Some(Count(self.repeats()));
        if self.has_rates() {
            self.arrival.get_or_insert_default();
        } else if self.trace.is_none() {
            self.concurrency.get_or_insert(OneOrMany::One(Count(1)));
        }
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        let mut problems: Vec<Problem> =
            self.duration.and_then(|span| span.check("load.duration")).into_iter().collect();
        let models = [
            ("concurrency", self.concurrency.is_some()),
            ("rate", self.rate.is_some()),
            ("trace", self.trace.is_some()),
            ("search", self.search.is_some()),
        ];
        let models: Vec<&str> = models.into_iter().filter_map(|(key, set)| set.then_some(key)).collect();
        if let [first, second, ..] = models[..] {
            let message = format!("`{first}` and `{second}` are different load models");
            problems.push(
                Problem::new(
                    &format!("load.{second}"),
                    message,
                    "keep one; to cap an open loop, use `max_concurrency`",
                )
                .at_key(),
            );
        }
        problems.extend(self.search.iter().flat_map(Search::check));
        let is_open = self.has_rates() || self.trace.is_some();
        for (key, stray) in [
            ("arrival", self.arrival.is_some() && !self.has_rates()),
            ("max_concurrency", self.max_concurrency.is_some() && !is_open),
        ] {
            if stray {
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
        let (cases, list) = (self.cases(), format!("load.{}", models.first().unwrap_or(&"concurrency")));
        if cases.is_empty() {
            problems.push(Problem::new(&list, format!("`{list}` is empty"), "list at least one value"));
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
