//! Defines the spec's `load`, and expands it into the cases of a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    pace::{Arrival, Pace, Rate},
    search::Search,
    source::Source,
    trace::TraceSettings,
    values::{Count, HumanDuration, OneOrMany},
};
use crate::document::Problem;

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
    /// The gaps between the requests of a `rate` or a `search`. Default: `poisson`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Arrival>,
    /// An open loop on the entries' own timestamps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceSettings>,
    /// An open loop at rates of its own choosing, to find the highest that passes the gates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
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
    /// How often all the cases are run. Their samples are pooled, and their spread gives the gates their intervals. Default: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Count<10_000>>,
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
    /// Returns the cases in order. Those of a search are its steps, each at the highest rate that it may try.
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
                requests: request_count.map(|count| count.0 as usize),
                duration: self.duration,
            });
        }
        cases
    }

    /// Returns `sessions` or `requests`, whichever is set.
    fn entry_counts(&self) -> Option<&OneOrMany<RequestCount>> {
        self.sessions.as_ref().or(self.requests.as_ref())
    }

    fn paces(&self) -> Vec<Pace> {
        let arrival = self.arrival.unwrap_or_default();
        let max_concurrency = self.max_concurrency.map(|count| count.0);
        if let Some(search) = &self.search {
            search.max_rates().into_iter().map(|rate| Pace::Open { rate, arrival, max_concurrency }).collect()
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

    pub fn repeats(&self) -> u32 {
        self.repeats.map_or(1, |count| count.0)
    }

    /// Returns whether each case sends the whole file of `source`.
    pub(super) fn is_whole_file(&self, source: &Source) -> bool {
        !self.has_stop_condition() && (matches!(source, Source::Replay(_)) || self.trace.is_some())
    }

    /// Returns whether the cases are speeds of a trace, which can be compared only if all play the same rows.
    pub(super) fn has_several_speeds(&self) -> bool {
        self.trace.as_ref().is_some_and(|trace| trace.speed.as_slice().len() > 1)
    }

    fn has_stop_condition(&self) -> bool {
        self.entry_counts().is_some() || self.duration.is_some()
    }

    fn has_rates(&self) -> bool {
        self.rate.is_some() || self.search.is_some()
    }

    fn is_open_loop(&self) -> bool {
        self.has_rates() || self.trace.is_some()
    }

    pub(super) fn fill_defaults(&mut self, source: &Source) {
        if !self.has_stop_condition() && !self.is_whole_file(source) {
            let default_count = if source.has_turns() { default_session_count } else { default_request_count };
            let counts: Vec<RequestCount> = self.paces().into_iter().map(default_count).collect();
            let is_uniform = counts.iter().all(|count| *count == counts[0]);
            let key = if source.has_turns() { &mut self.sessions } else { &mut self.requests };
            *key = Some(if is_uniform { OneOrMany::One(counts[0]) } else { OneOrMany::Many(counts) });
        }
        self.repeats = Some(Count(self.repeats()));
        if self.has_rates() {
            self.arrival.get_or_insert_default();
        }
        if !self.is_open_loop() {
            self.concurrency.get_or_insert(OneOrMany::One(Count(1)));
        }
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(duration) = self.duration {
            problems.extend(duration.check("load.duration"));
        }
        if let [first, second, ..] = self.load_model_keys()[..] {
            let message = format!("`{first}` and `{second}` are different load models");
            let fix = "keep one; to cap an open loop, use `max_concurrency`";
            problems.push(Problem::new(&format!("load.{second}"), message, fix).at_key());
        }
        if let Some(search) = &self.search {
            problems.extend(search.check());
        }
        if let Some(trace) = &self.trace {
            problems.extend(trace.check());
        }
        if self.arrival.is_some() && !self.has_rates() {
            problems.push(needs_open_loop("arrival"));
        }
        if self.max_concurrency.is_some() && !self.is_open_loop() {
            problems.push(needs_open_loop("max_concurrency"));
        }
        if self.sessions.is_some() && self.requests.is_some() {
            let fix = "keep `sessions` if the source has sessions, and else `requests`";
            problems.push(Problem::new("load.sessions", "`sessions` takes the place of `requests`", fix).at_key());
        }
        problems.extend(self.check_cases());
        problems
    }

    /// Returns the keys that are set among those that choose a load model.
    fn load_model_keys(&self) -> Vec<&'static str> {
        let keys = [
            ("concurrency", self.concurrency.is_some()),
            ("rate", self.rate.is_some()),
            ("trace", self.trace.is_some()),
            ("search", self.search.is_some()),
        ];
        keys.into_iter().filter(|&(_, is_set)| is_set).map(|(key, _)| key).collect()
    }

    fn check_cases(&self) -> Vec<Problem> {
        let cases = self.cases();
        let list_path = match *self.load_model_keys().first().unwrap_or(&"concurrency") {
            "trace" => "load.trace.speed".into(),
            key => format!("load.{key}"),
        };
        let mut problems = Vec::new();
        if cases.is_empty() {
            problems.push(Problem::new(&list_path, format!("`{list_path}` is empty"), "list at least one value"));
        }
        for (index, case) in cases.iter().enumerate() {
            if cases[..index].iter().any(|earlier| earlier.name == case.name) {
                let message = format!("case {} is listed twice", case.name);
                problems.push(Problem::new(
                    &format!("{list_path}.{index}"),
                    message,
                    "list it once, and use `repeats`",
                ));
            }
        }
        if let Some(OneOrMany::Many(counts)) = self.entry_counts()
            && counts.len() != cases.len()
        {
            let path = if self.sessions.is_some() { "load.sessions" } else { "load.requests" };
            let message = format!("`{path}` lists {} numbers for {} cases", counts.len(), cases.len());
            problems.push(Problem::new(path, message, "give one number, or one for each case"));
        }
        problems
    }
}

fn default_request_count(pace: Pace) -> RequestCount {
    Count(match pace {
        Pace::Closed { concurrency } => {
            (DEFAULT_REQUESTS_PER_STREAM * concurrency).max(MIN_DEFAULT_CLOSED_LOOP_REQUESTS)
        }
        Pace::Open { .. } | Pace::Trace { .. } => DEFAULT_OPEN_LOOP_REQUESTS,
    })
}

fn default_session_count(pace: Pace) -> RequestCount {
    Count(match pace {
        Pace::Closed { concurrency } => {
            (DEFAULT_SESSIONS_PER_STREAM * concurrency).max(MIN_DEFAULT_CLOSED_LOOP_SESSIONS)
        }
        Pace::Open { .. } | Pace::Trace { .. } => DEFAULT_OPEN_LOOP_SESSIONS,
    })
}

fn needs_open_loop(key: &str) -> Problem {
    let message = format!("`{key}` belongs to an open loop");
    Problem::new(&format!("load.{key}"), message, "add `rate`, or remove it").at_key()
}
