//! Defines the spec's `load`, and expands it into the cases of a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    pace::{Arrival, Pace, Ramp, Rate, TracePace},
    repeats::{RepeatRange, Repeats},
    search::{Search, SearchBy},
    source::Source,
    trace::TraceSettings,
    values::{Count, HumanDuration, OneOrMany},
};

type StreamCount = Count<1_000_000>;
type RequestCount = Count<100_000_000>;

const DEFAULT_REQUESTS_PER_STREAM: u32 = 10;
const MIN_DEFAULT_CLOSED_LOOP_REQUESTS: u32 = 20;
const DEFAULT_OPEN_LOOP_REQUESTS: u32 = 100;
const DEFAULT_SESSIONS_PER_STREAM: u32 = 4;
const MIN_DEFAULT_CLOSED_LOOP_SESSIONS: u32 = 8;
const DEFAULT_OPEN_LOOP_SESSIONS: u32 = 50;

/// How requests are paced. The default is one at a time.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Load {
    /// A closed loop: this many streams, each sending its next request when its last one ends. A list makes one case each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<OneOrMany<StreamCount>>,
    /// An open loop: requests a second, whatever the target does. A list makes one case each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<OneOrMany<Rate>>,
    /// The gaps between the requests of a `rate`, a `ramp` or a `search` by rate. Default: `poisson`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Arrival>,
    /// An open loop on the entries' own timestamps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceSettings>,
    /// Loads of its own choosing, to find the highest that meets the SLO and the gates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
    /// An open loop whose rate rises over `duration`, as the case `ramp`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ramp: Option<Ramp>,
    /// Skip a variant's higher loads of a list once its throughput stops rising or its backlog grows. A gate on a
    /// skipped load is inconclusive.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stop_when_saturated: bool,
    /// Most requests in flight in an open loop. The wait for a turn shows in `send_delay_ms`. Default: no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_concurrency: Option<StreamCount>,
    /// Measured requests a case, or a list with one number for each case. Default: ten a stream and
    /// at least 20; 100 at a rate; the whole file of a replay or a trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<OneOrMany<RequestCount>>,
    /// Measured sessions a case, in place of `requests` if the source has sessions. `concurrency`, `rate` and `warmup`
    /// then count sessions too. Default: four a stream and at least 8; 50 at a rate; the whole file of a replay or a trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sessions: Option<OneOrMany<RequestCount>>,
    /// How long each case sends requests for. With `requests`, whichever ends first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration: Option<HumanDuration>,
    /// Requests sent before each case, with entries of their own, and never counted.
    #[serde(default)]
    #[schemars(range(max = 100_000_000))]
    pub warmup: u32,
    /// How often all the cases are run. Their samples are pooled, and their spread gives the gates their intervals.
    /// With `min` and `max`, each load repeats until its gates are decided. Default: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Repeats>,
}

/// One load level of a run, which is measured and reported by itself.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub name: String,
    pub pace: Pace,
    pub warmup: usize,
    /// The measured requests or sessions. With neither this nor a duration, the case sends a whole file.
    pub requests: Option<usize>,
    pub duration: Option<HumanDuration>,
}

impl Load {
    /// Returns the cases in order. Those of a search are its steps, each at the highest load that it may try.
    pub fn cases(&self) -> Vec<Case> {
        let request_counts = self.entry_counts().map(OneOrMany::as_slice).unwrap_or_default();
        let mut cases = Vec::new();
        for (index, pace) in self.paces().into_iter().enumerate() {
            // A single count applies to every case.
            let request_count = request_counts.get(index).or(request_counts.first());
            cases.push(Case {
                name: if self.search.is_some() { format!("step{}", index + 1) } else { pace.name() },
                pace,
                warmup: self.warmup as usize,
                requests: request_count.map(|count| count.0 as usize).or(self.requests_for_streams(pace)),
                duration: self.duration,
            });
        }
        cases
    }

    /// Returns the requests or sessions that a step of a search sends at this pace, if they follow its concurrency.
    pub fn requests_for_streams(&self, pace: Pace) -> Option<usize> {
        let Pace::Closed { concurrency } = pace else { return None };
        let fewest = self.search.as_ref()?.min_requests.map_or(0, |count| count.0 as usize);
        Some((self.requests_per_stream()? as usize * concurrency as usize).max(fewest))
    }

    pub fn requests_per_stream(&self) -> Option<u32> {
        Some(self.search.as_ref()?.requests_per_stream?.0)
    }

    pub(super) fn is_search_by(&self, by: SearchBy) -> bool {
        self.search.as_ref().is_some_and(|search| search.by == by)
    }

    /// Returns whether the entries are sent at their own times.
    pub(super) fn follows_trace(&self) -> bool {
        self.trace.is_some() || self.is_search_by(SearchBy::Speed)
    }

    /// Returns `sessions` or `requests`, whichever is set.
    pub(super) fn entry_counts(&self) -> Option<&OneOrMany<RequestCount>> {
        self.sessions.as_ref().or(self.requests.as_ref())
    }

    fn paces(&self) -> Vec<Pace> {
        let arrival = self.arrival.unwrap_or_default();
        let max_concurrency = self.max_concurrency.map(|count| count.0);
        if let Some(search) = &self.search {
            let pace = match search.by {
                SearchBy::Rate => Pace::Open { rate: 1.0, arrival, max_concurrency },
                SearchBy::Concurrency => Pace::Closed { concurrency: 1 },
                SearchBy::Speed => Pace::Trace { trace: TracePace { speed: 1.0, is_from_list: true }, max_concurrency },
            };
            search.max_levels().into_iter().map(|level| pace.with_level(level)).collect()
        } else if let Some(ramp) = self.ramp {
            vec![Pace::Ramp { ramp, arrival, max_concurrency }]
        } else if let Some(stream_counts) = &self.concurrency {
            stream_counts.as_slice().iter().map(|count| Pace::Closed { concurrency: count.0 }).collect()
        } else if let Some(rates) = &self.rate {
            rates.as_slice().iter().map(|rate| Pace::Open { rate: rate.0, arrival, max_concurrency }).collect()
        } else if let Some(trace) = &self.trace {
            trace.paces().map(|trace| Pace::Trace { trace, max_concurrency }).collect()
        } else {
            vec![Pace::Closed { concurrency: 1 }]
        }
    }

    /// Returns the most repeats that may run.
    pub fn max_repeats(&self) -> u32 {
        self.repeats.map_or(1, Repeats::max)
    }

    /// Returns the limits of the repeats, if the gates decide their number.
    pub fn repeat_range(&self) -> Option<RepeatRange> {
        self.repeats?.range()
    }

    /// Returns whether each case sends the whole file of `source`.
    pub(super) fn is_whole_file(&self, source: &Source) -> bool {
        !self.has_stop_condition() && (matches!(source, Source::Replay(_)) || self.follows_trace())
    }

    /// Returns whether the cases are speeds of a trace, which can be compared only if all play the same rows.
    pub(super) fn has_several_speeds(&self) -> bool {
        let has_list = self.trace.as_ref().is_some_and(|trace| trace.speed.as_slice().len() > 1);
        has_list || self.is_search_by(SearchBy::Speed)
    }

    fn has_stop_condition(&self) -> bool {
        self.entry_counts().is_some() || self.duration.is_some() || self.requests_per_stream().is_some()
    }

    pub(super) fn has_rates(&self) -> bool {
        self.rate.is_some() || self.ramp.is_some() || self.is_search_by(SearchBy::Rate)
    }

    pub(super) fn is_open_loop(&self) -> bool {
        self.has_rates() || self.follows_trace()
    }

    pub(super) fn fill_defaults(&mut self, source: &Source) {
        if self.follows_trace() {
            self.trace.get_or_insert_default();
        }
        let needs_counts = !self.has_stop_condition() && !self.is_whole_file(source);
        let search_by_concurrency = self.search.as_mut().filter(|search| search.by == SearchBy::Concurrency);
        if needs_counts && let Some(search) = search_by_concurrency {
            let per_stream = if source.has_turns() { DEFAULT_SESSIONS_PER_STREAM } else { DEFAULT_REQUESTS_PER_STREAM };
            search.requests_per_stream = Some(Count(per_stream));
        } else if needs_counts {
            let default_count = if source.has_turns() { default_session_count } else { default_request_count };
            let counts: Vec<RequestCount> = self.paces().into_iter().map(default_count).collect();
            let is_uniform = counts.iter().all(|count| *count == counts[0]);
            let key = if source.has_turns() { &mut self.sessions } else { &mut self.requests };
            *key = Some(if is_uniform { OneOrMany::One(counts[0]) } else { OneOrMany::Many(counts) });
        }
        self.repeats.get_or_insert(Repeats::Fixed(Count(1)));
        if self.has_rates() {
            self.arrival.get_or_insert_default();
        }
        if !self.is_open_loop() && self.search.is_none() {
            self.concurrency.get_or_insert(OneOrMany::One(Count(1)));
        }
    }
}

fn default_request_count(pace: Pace) -> RequestCount {
    Count(match pace {
        Pace::Closed { concurrency } => {
            (DEFAULT_REQUESTS_PER_STREAM * concurrency).max(MIN_DEFAULT_CLOSED_LOOP_REQUESTS)
        }
        Pace::Open { .. } | Pace::Trace { .. } | Pace::Ramp { .. } => DEFAULT_OPEN_LOOP_REQUESTS,
    })
}

fn default_session_count(pace: Pace) -> RequestCount {
    Count(match pace {
        Pace::Closed { concurrency } => {
            (DEFAULT_SESSIONS_PER_STREAM * concurrency).max(MIN_DEFAULT_CLOSED_LOOP_SESSIONS)
        }
        Pace::Open { .. } | Pace::Trace { .. } | Pace::Ramp { .. } => DEFAULT_OPEN_LOOP_SESSIONS,
    })
}
