//! Defines how the requests of one case are paced: in a closed loop, at a rate, on a ramp, or on a trace.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Requests a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Rate(#[schemars(range(min = Rate::MIN, max = Rate::MAX))] pub f64);

impl Rate {
    pub const MIN: f64 = 0.0001;
    pub const MAX: f64 = 1e7;
}

/// A rate that rises in a straight line over `load.duration`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ramp {
    /// The requests a second at the start, and during the warm-up.
    pub from: Rate,
    /// The requests a second at the end.
    pub to: Rate,
}

impl Ramp {
    pub fn mean_rate(self) -> f64 {
        self.from.0.midpoint(self.to.0)
    }

    /// Returns the rate once this share of the duration has passed.
    pub fn rate_after(self, share: f64) -> f64 {
        self.from.0 + (self.to.0 - self.from.0) * share.clamp(0.0, 1.0)
    }
}

/// How a trace's timestamps are followed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TracePace {
    /// 2 plays the trace in half its time.
    #[serde(default = "default_speed")]
    #[schemars(range(min = 0.0001, max = 1e9))]
    pub speed: f64,
    /// Whether the spec has a list of speeds, so that the case's name must say which one it is.
    #[serde(skip)]
    pub is_from_list: bool,
}

/// Returns the speed at which a trace plays in real time.
fn default_speed() -> f64 {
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
    /// Returns the shape of the gamma distribution that gaps are drawn from. Constant gaps have none.
    pub fn gamma_shape(self) -> Option<f64> {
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
    /// An open loop at a rising rate.
    Ramp {
        /// The rates at its start and its end.
        ramp: Ramp,
        /// The gaps between its requests.
        arrival: Arrival,
        /// Most requests in flight, or null for no limit.
        max_concurrency: Option<u32>,
    },
}

impl Pace {
    /// Returns whether requests are sent on a schedule, whatever the target does.
    pub fn is_open_loop(self) -> bool {
        !matches!(self, Self::Closed { .. })
    }

    /// Returns the name of a case at this pace, such as `c16` or `r2.5`.
    pub fn name(self) -> String {
        match self {
            Self::Closed { concurrency } => format!("c{concurrency}"),
            Self::Open { rate, .. } => format!("r{rate}"),
            Self::Trace { trace, .. } if trace.is_from_list => format!("x{}", trace.speed),
            Self::Trace { .. } => "trace".into(),
            Self::Ramp { .. } => "ramp".into(),
        }
    }

    /// Returns the number by which loads of one kind are ordered: the concurrency, the rate or the speed. A ramp has none.
    pub fn level(self) -> Option<f64> {
        match self {
            Self::Closed { concurrency } => Some(concurrency.into()),
            Self::Open { rate, .. } => Some(rate),
            Self::Trace { trace, .. } => Some(trace.speed),
            Self::Ramp { .. } => None,
        }
    }

    /// Returns the same kind of pace at another `level`. A ramp stays as it is.
    pub fn with_level(mut self, level: f64) -> Self {
        match &mut self {
            Self::Closed { concurrency } => *concurrency = level as u32,
            Self::Open { rate, .. } => *rate = level,
            Self::Trace { trace, .. } => trace.speed = level,
            Self::Ramp { .. } => {}
        }
        self
    }

    /// Returns how the gaps between requests are drawn, if they are.
    pub fn arrival(self) -> Option<Arrival> {
        match self {
            Self::Open { arrival, .. } | Self::Ramp { arrival, .. } => Some(arrival),
            Self::Closed { .. } | Self::Trace { .. } => None,
        }
    }

    /// Returns the limit on requests in flight, if there is one.
    pub fn max_in_flight(self) -> Option<u32> {
        match self {
            Self::Closed { concurrency } => Some(concurrency),
            Self::Open { max_concurrency, .. }
            | Self::Trace { max_concurrency, .. }
            | Self::Ramp { max_concurrency, .. } => max_concurrency,
        }
    }
}
