//! The names of what is measured, as gates and summaries spell them.

use std::fmt;

use crate::text::closest;

/// Defines an enum whose variants have public names.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum $type { $($variant),* }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }
    };
}

named! {
    /// A quantity with a sample for each request, or for each gap between chunks.
    Series {
        Ttft = "ttft_ms",
        AnswerTtft = "answer_ttft_ms",
        Tpot = "tpot_ms",
        Itl = "itl_ms",
        Latency = "latency_ms",
        SendDelay = "send_delay_ms",
        TtftFromDue = "ttft_from_due_ms",
        LatencyFromDue = "latency_from_due_ms",
        Queue = "queue_ms",
        Prefill = "prefill_ms",
        Decode = "decode_ms",
        InputTokens = "input_tokens",
        OutputTokens = "output_tokens",
        CachedTokens = "cached_tokens",
    }
}

named! {
    /// One number about a series.
    Statistic {
        Count = "count",
        Mean = "mean",
        Std = "std",
        Min = "min",
        P50 = "p50",
        P90 = "p90",
        P95 = "p95",
        P99 = "p99",
        P999 = "p999",
        Max = "max",
    }
}

named! {
    /// One number about a case.
    Plain {
        Duration = "duration_s",
        RequestsPerSecond = "requests_per_s",
        OutputTokensPerSecond = "output_tokens_per_s",
        TotalTokensPerSecond = "total_tokens_per_s",
        SteadyRequestsPerSecond = "steady_requests_per_s",
        SteadyOutputTokensPerSecond = "steady_output_tokens_per_s",
        ErrorRate = "error_rate",
        GoodRatio = "good_ratio",
        Goodput = "goodput_per_s",
        OutputMatch = "output_match",
        CachedRatio = "cached_ratio",
        OutputLengthRatio = "output_length_ratio",
        OfferedRate = "offered_requests_per_s",
        SentRate = "sent_requests_per_s",
        PeakConcurrency = "peak_concurrency",
        BatchOccupancy = "batch_occupancy",
    }
}

impl Series {
    /// Times are recorded in nanoseconds and reported in milliseconds.
    pub fn is_time(self) -> bool {
        self.name().ends_with("_ms")
    }

    /// How many of its recorded units make a reported one.
    pub fn unit(self) -> f64 {
        if self.is_time() { 1e6 } else { 1.0 }
    }

    /// The times that any target has, and that its users feel.
    pub fn is_latency(self) -> bool {
        self.needs_streaming() || matches!(self, Self::Latency | Self::LatencyFromDue)
    }

    pub fn needs_streaming(self) -> bool {
        matches!(self, Self::Ttft | Self::AnswerTtft | Self::Tpot | Self::Itl | Self::TtftFromDue)
    }
}

impl Statistic {
    /// The rank of a percentile, in thousandths.
    pub fn per_mille(self) -> Option<u64> {
        match self {
            Self::P50 => Some(500),
            Self::P90 => Some(900),
            Self::P95 => Some(950),
            Self::P99 => Some(990),
            Self::P999 => Some(999),
            Self::Count | Self::Mean | Self::Std | Self::Min | Self::Max => None,
        }
    }
}

/// What a gate can test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Metric {
    Of(Series, Statistic),
    Plain(Plain),
}

/// The way in which a metric changes for the worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Worse {
    Higher,
    Lower,
    /// It describes the work and not the speed, so it should not change at all.
    Either,
}

impl Metric {
    pub fn worse(self) -> Worse {
        use Plain::*;
        match self {
            Self::Of(Series::InputTokens | Series::OutputTokens, _) | Self::Of(_, Statistic::Count) => Worse::Either,
            Self::Of(Series::CachedTokens, _) => Worse::Lower,
            Self::Of(..) | Self::Plain(Duration | ErrorRate) => Worse::Higher,
            Self::Plain(OutputLengthRatio | OfferedRate | PeakConcurrency) => Worse::Either,
            Self::Plain(
                RequestsPerSecond
                | OutputTokensPerSecond
                | TotalTokensPerSecond
                | SteadyRequestsPerSecond
                | SteadyOutputTokensPerSecond
                | GoodRatio
                | Goodput
                | OutputMatch
                | CachedRatio
                | SentRate
                | BatchOccupancy,
            ) => Worse::Lower,
        }
    }

    pub fn follows_slo(self) -> bool {
        matches!(self, Self::Plain(Plain::GoodRatio | Plain::Goodput))
    }

    pub fn is_token_rate(self) -> bool {
        use Plain::*;
        matches!(self, Self::Plain(OutputTokensPerSecond | TotalTokensPerSecond | SteadyOutputTokensPerSecond))
    }

    /// Whether it is work done over time.
    pub fn is_throughput(self) -> bool {
        use Plain::*;
        self.is_token_rate() || matches!(self, Self::Plain(RequestsPerSecond | SteadyRequestsPerSecond | Goodput))
    }

    /// Whether it says how fast the target was.
    pub fn is_speed(self) -> bool {
        match self {
            Self::Of(series, statistic) => {
                series.is_time() && series != Series::SendDelay && statistic != Statistic::Count
            }
            Self::Plain(plain) => self.is_throughput() || matches!(plain, Plain::Duration | Plain::GoodRatio),
        }
    }

    /// Whether it gets better just because outputs get shorter.
    pub fn follows_output_length(self) -> bool {
        match self {
            Self::Of(series, _) => matches!(series, Series::Latency | Series::LatencyFromDue | Series::Decode),
            Self::Plain(plain) => {
                self.follows_slo()
                    || matches!(plain, Plain::Duration | Plain::RequestsPerSecond | Plain::SteadyRequestsPerSecond)
            }
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let statistics =
            Series::ALL.iter().flat_map(|&series| Statistic::ALL.iter().map(move |&one| Self::Of(series, one)));
        statistics.chain(Plain::ALL.iter().map(|&plain| Self::Plain(plain)))
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::all().find(|metric| metric.to_string() == name)
    }

    /// What to write instead of a name that is no metric.
    pub fn advice(name: &str) -> String {
        let names: Vec<String> = Self::all().map(|metric| metric.to_string()).collect();
        let list = |names: Vec<&str>| names.join(", ");
        let statistics = list(Statistic::ALL.iter().map(|one| one.name()).collect());
        let series = name.split('.').next().and_then(|start| Series::ALL.iter().find(|series| series.name() == start));
        match (series, closest(name, names.iter().map(String::as_str))) {
            (Some(series), _) => format!("name a statistic, as in `{}.p50`: one of {statistics}", series.name()),
            (None, Some(close)) => format!("did you mean `{close}`?"),
            (None, None) => format!(
                "use one of {}; or a statistic, such as `.p50`, of one of {}",
                list(Plain::ALL.iter().map(|plain| plain.name()).collect()),
                list(Series::ALL.iter().map(|series| series.name()).collect()),
            ),
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Of(series, statistic) => write!(out, "{}.{}", series.name(), statistic.name()),
            Self::Plain(plain) => out.write_str(plain.name()),
        }
    }
}
