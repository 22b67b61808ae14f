//! Describes what the measured entries of a run's first repeat ask for, before any of them is sent.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::workload::{Entry, IdealReuse};

/// The lengths, the sessions and the classes of a workload.
#[derive(Serialize)]
pub(super) struct WorkloadShape {
    #[serde(flatten)]
    pub all: TrafficShape,
    /// Whether some prompts hold earlier replies. Their lengths then assume that each reply reaches its limit.
    pub assumes_full_replies: bool,
    /// This is empty if no entry has a class.
    pub classes: Vec<ClassShape>,
}

#[derive(Serialize)]
pub(super) struct ClassShape {
    /// This is `None` for the rows of a file that name no class.
    pub name: Option<String>,
    /// The class's share of the entries. A session is one entry.
    pub share: f64,
    #[serde(flatten)]
    pub traffic: TrafficShape,
}

/// What a set of entries asks for.
#[derive(Serialize)]
pub(super) struct TrafficShape {
    /// Each turn of a session is a request.
    pub requests: usize,
    pub sessions: usize,
    /// A turn's input includes its history.
    pub input_tokens: Option<Spread>,
    /// This is `None` for embeddings and rerank.
    pub output_tokens: Option<Spread>,
    /// The number of turns in each session.
    pub turns: Option<Spread>,
    /// The pause before each turn that waits for another.
    pub think_time_ms: Option<Spread>,
}

/// The exact statistics of some values. Percentiles are nearest-rank.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Spread {
    pub mean: f64,
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_unstable_by(f64::total_cmp);
        let max = *values.last()?;
        let percentile = |percent: usize| values[(values.len() * percent).div_ceil(100) - 1];
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        Some(Self { mean, min: values[0], p50: percentile(50), p90: percentile(90), p99: percentile(99), max })
    }
}

/// Collects the entries that a [`WorkloadShape`] describes.
#[derive(Default)]
pub(super) struct ShapeBuilder<'a> {
    all: TrafficValues,
    by_class: BTreeMap<Option<&'a str>, TrafficValues>,
    assumes_full_replies: bool,
}

impl<'a> ShapeBuilder<'a> {
    /// Adds entries. `reuse` has an item for each of their requests.
    pub fn add(&mut self, entries: &'a [Entry], mut reuse: &[IdealReuse]) {
        self.assumes_full_replies |= reuse.iter().any(|request| request.assumes_full_replies);
        for entry in entries {
            let (own, later) = reuse.split_at(entry.request_count());
            reuse = later;
            self.all.add(entry, own);
            self.by_class.entry(entry.details.class.as_deref()).or_default().add(entry, own);
        }
    }

    pub fn finish(self) -> WorkloadShape {
        let entry_count = self.all.entries as f64;
        let has_classes = self.by_class.keys().any(Option::is_some);
        let classes = self.by_class.into_iter().filter(|_| has_classes).map(|(name, values)| ClassShape {
            name: name.map(String::from),
            share: values.entries as f64 / entry_count,
            traffic: values.finish(),
        });
        let classes = classes.collect();
        WorkloadShape { all: self.all.finish(), assumes_full_replies: self.assumes_full_replies, classes }
    }
}

#[derive(Default)]
struct TrafficValues {
    entries: usize,
    input_tokens: Vec<f64>,
    output_tokens: Vec<f64>,
    turns: Vec<f64>,
    think_time_ms: Vec<f64>,
}

impl TrafficValues {
    fn add(&mut self, entry: &Entry, requests: &[IdealReuse]) {
        self.entries += 1;
        self.input_tokens.extend(requests.iter().map(|request| request.prompt_tokens as f64));
        let Some(session) = &entry.details.session else {
            if entry.prompt.batch_shape().is_none() {
                self.output_tokens.push(entry.output_length.into());
            }
            return;
        };
        self.turns.push(session.turns.len() as f64);
        for turn in &session.turns {
            self.output_tokens.push(turn.output_length.into());
            if !turn.waits_for.is_empty() {
                self.think_time_ms.push(turn.think_time.as_secs_f64() * 1e3);
            }
        }
    }

    fn finish(self) -> TrafficShape {
        TrafficShape {
            requests: self.input_tokens.len(),
            sessions: self.turns.len(),
            input_tokens: Spread::of(self.input_tokens),
            output_tokens: Spread::of(self.output_tokens),
            turns: Spread::of(self.turns),
            think_time_ms: Spread::of(self.think_time_ms),
        }
    }
}
