//! Works out how many entries a run needs, how they are cut into slices, and which of them each case sends.

use std::ops::Range;

use super::{
    row_share::RowShare,
    size_limit::{ENTRY_OVERHEAD_TOKENS, check_population_size},
};
use crate::{
    error::{Error, Result},
    spec::{Arrival, CachePolicy, Case, Pace, Settings},
};

/// The limit on cases times repeats.
const MAX_ROUNDS: usize = 100_000;
/// A closed loop with only a duration sends an unknown number of requests. Each of its streams is given this many.
const ESTIMATED_REQUESTS_PER_STREAM: usize = 1000;
/// The most tokens that are generated for one repeat of such closed loops: about 450 MB.
const MAX_ESTIMATED_TOKENS: u64 = 1 << 26;

/// The numbers of entries in one slice.
#[derive(Clone, Copy, Default)]
pub(super) struct SliceSize {
    pub warmup: usize,
    pub measured: usize,
}

/// Returns the number of entries in all slices together.
pub(super) fn total_entries(sizes: &[SliceSize]) -> usize {
    sizes.iter().map(|size| size.warmup + size.measured).sum()
}

/// Returns the range of the population's entries that each slice takes.
pub(super) fn slice_ranges(sizes: &[SliceSize]) -> Vec<Range<usize>> {
    let mut ranges = Vec::with_capacity(sizes.len());
    let mut start = 0;
    for size in sizes {
        let end = start + size.warmup + size.measured;
        ranges.push(start..end);
        start = end;
    }
    ranges
}

/// One case of one repeat, and the entries that it sends.
pub(crate) struct Round {
    /// The index of the case among the load's cases.
    pub case: usize,
    pub repeat: u32,
    /// The index of the slice that holds the round's entries.
    pub slice: usize,
    /// The warm-up entries, as indices into the whole population.
    pub warmup: Range<usize>,
    /// The measured entries, as indices into the whole population.
    pub measured: Range<usize>,
}

/// What is asked of a class's source.
#[derive(Clone)]
pub(super) struct ClassPart {
    /// The class's requests or sessions in each slice.
    pub sizes: Vec<SliceSize>,
    /// This is set if other classes draw from the same dataset.
    pub rows: Option<RowShare>,
}

/// The error of a file that has fewer rows than the run needs.
pub(super) struct TooFewRows {
    pub needed: usize,
}

/// The parts of a spec that decide the number and the sizes of the slices.
///
/// All cases have the same warm-up, duration and kind of pace, so those are read from the first case.
pub(super) struct PopulationLayout {
    cases: Vec<Case>,
    repeats: u32,
    /// Whether each round has a slice of its own, as under `cache: fresh`. Otherwise all rounds send the same slice.
    has_slice_per_round: bool,
    is_search: bool,
    /// Whether each case must get all its `requests`. A search by concurrency has them only as the most that it may send.
    has_exact_counts: bool,
    /// A source makes this many entries for each request, which are then joined into a batch. The sizes and the demand
    /// that it is given count its own entries.
    texts_per_request: usize,
    /// The source of a traffic class makes only its part of each slice.
    class_part: Option<ClassPart>,
}

impl PopulationLayout {
    pub fn new(spec: &Settings) -> Result<Self> {
        let cases = spec.load.cases();
        let repeats = spec.load.max_repeats();
        if cases.len().saturating_mul(repeats as usize) > MAX_ROUNDS {
            let cause = format!(
                "{} cases, {repeats} times each, are more than the {MAX_ROUNDS} that a run may have",
                cases.len()
            );
            return Err(Error::input(cause).fix("list fewer cases in `load`, or lower `load.repeats`"));
        }
        Ok(Self {
            has_exact_counts: cases[0].requests.is_some() && spec.load.requests_per_stream().is_none(),
            cases,
            repeats,
            has_slice_per_round: spec.cache == Some(CachePolicy::Fresh),
            is_search: spec.load.search.is_some(),
            texts_per_request: spec.texts_per_request(),
            class_part: None,
        })
    }

    /// Returns the layout for the source of one class, whose spec is `class_spec`.
    pub fn for_class(class_spec: &Settings, part: ClassPart) -> Result<Self> {
        Ok(Self { class_part: Some(part), ..Self::new(class_spec)? })
    }

    /// Returns whether a dataset's row may be drawn. It may not if it belongs to another class.
    pub fn may_draw_row(&self, row_number: u64) -> bool {
        let share = self.class_part.as_ref().and_then(|part| part.rows.as_ref());
        share.is_none_or(|share| share.contains(row_number))
    }

    /// Returns the number of warm-up entries in each slice.
    pub fn warmup(&self) -> usize {
        self.cases[0].warmup
    }

    fn round_count(&self) -> usize {
        self.cases.len() * self.repeats as usize
    }

    /// Returns the span of a trace that one slice plays, in the trace's own milliseconds.
    ///
    /// There is such a window only if a duration alone limits the trace. All speeds share a slice, and the fastest
    /// needs the most of it.
    pub fn trace_window_ms(&self) -> Option<f64> {
        let window_of = |case: &Case| match *case {
            Case { pace: Pace::Trace { trace, .. }, duration: Some(duration), requests: None, .. } => {
                Some(duration.0.as_secs_f64() * 1e3 * trace.speed)
            }
            _ => None,
        };
        self.cases.iter().filter_map(window_of).reduce(f64::max)
    }

    /// Returns the sum of the trace windows of all slices.
    pub fn total_trace_window_ms(&self) -> Option<f64> {
        Some(self.trace_window_ms()? * self.slice_demands().len() as f64)
    }

    /// Returns how many measured entries each slice could use. `None` stands for as many as the source has.
    fn slice_demands(&self) -> Vec<Option<usize>> {
        let demands = self.cases.iter().map(case_demand);
        if self.has_slice_per_round {
            return demands.cycle().take(self.round_count()).collect();
        }
        let limited_demands: Option<Vec<usize>> = demands.collect();
        vec![limited_demands.and_then(|counts| counts.into_iter().max())]
    }

    /// Returns how many entries the run could use, with warm-up. `None` stands for as many as the source has.
    pub fn total_demand(&self) -> Option<usize> {
        if let Some(part) = &self.class_part {
            return Some(total_entries(&part.sizes).saturating_mul(self.texts_per_request));
        }
        let mut total = 0usize;
        for demand in self.slice_demands() {
            total = total.saturating_add(self.warmup()).saturating_add(demand?);
        }
        Some(total.saturating_mul(self.texts_per_request))
    }

    /// Returns the slice sizes for a source that can generate any number of prompts, of about `prompt_tokens` each.
    pub fn sizes_for_generated(&self, prompt_tokens: u64) -> Result<Vec<SliceSize>> {
        let texts = self.texts_per_request as u64;
        if let Some(part) = &self.class_part {
            let entries = (total_entries(&part.sizes) as u64).saturating_mul(texts);
            check_population_size(entries, entries.saturating_mul(prompt_tokens))?;
            return Ok(self.in_texts(&part.sizes));
        }
        let mut counts: Vec<usize> = self.slice_demands().into_iter().flatten().collect();
        let is_demand_estimated = !self.has_exact_counts && !self.cases[0].pace.is_open_loop();
        if is_demand_estimated {
            // Each repeat has its own budget, so that adding repeats only appends entries.
            let budget = (MAX_ESTIMATED_TOKENS / (prompt_tokens + ENTRY_OVERHEAD_TOKENS) / texts) as usize;
            let budget = budget.max(self.cases.len());
            counts = counts.chunks(self.cases.len()).flat_map(|repeat| self.allocate(repeat, budget)).collect();
        }

        let mut entries = 0u64;
        for &measured in &counts {
            entries = entries.saturating_add(self.warmup() as u64).saturating_add(measured as u64);
        }
        let entries = entries.saturating_mul(texts);
        check_population_size(entries, entries.saturating_mul(prompt_tokens))?;
        Ok(self.with_warmup(counts))
    }

    /// Returns the slice sizes for a source with `available` rows. `timestamp_of` gives the time of a row by its index.
    pub fn sizes_for_rows(
        &self,
        available: usize,
        timestamp_of: impl Fn(usize) -> Option<f64>,
    ) -> Result<Vec<SliceSize>, TooFewRows> {
        if let Some(part) = &self.class_part {
            return self.class_sizes_for_rows(&part.sizes, available);
        }
        let demands = self.slice_demands();
        let needed = if self.has_exact_counts {
            self.total_demand().unwrap_or(usize::MAX)
        } else {
            demands.len() * (self.warmup() + 1) * self.texts_per_request
        };
        if available < needed {
            return Err(TooFewRows { needed });
        }

        let budget = available / self.texts_per_request - demands.len() * self.warmup();
        let demands: Vec<usize> = demands.iter().map(|demand| demand.unwrap_or(budget)).collect();
        let mut counts = self.allocate(&demands, budget);

        if let Some(window_ms) = self.trace_window_ms() {
            let mut start = 0;
            for count in &mut counts {
                start += self.warmup();
                let timestamps = (start..start + *count).filter_map(&timestamp_of);
                *count = (*count).min(rows_to_cover_window(timestamps, window_ms));
                start += *count;
            }
        }
        Ok(self.with_warmup(counts))
    }

    /// Returns the `wanted` sizes of a class. If a duration alone limits the cases, they shrink to the rows that it has.
    fn class_sizes_for_rows(&self, wanted: &[SliceSize], available: usize) -> Result<Vec<SliceSize>, TooFewRows> {
        let available_requests = available / self.texts_per_request;
        let wanted_requests = total_entries(wanted);
        if available_requests >= wanted_requests {
            return Ok(self.in_texts(wanted));
        }
        let warmup: usize = wanted.iter().map(|size| size.warmup).sum();
        let needed = if self.has_exact_counts { wanted_requests } else { warmup + wanted.len() };
        if available_requests < needed {
            return Err(TooFewRows { needed: needed.min(wanted_requests).saturating_mul(self.texts_per_request) });
        }
        let demands: Vec<usize> = wanted.iter().map(|size| size.measured).collect();
        let counts = self.allocate(&demands, available_requests - warmup);
        let shrink = |(size, count): (&SliceSize, usize)| SliceSize { measured: count.min(size.measured), ..*size };
        Ok(self.in_texts(&Vec::from_iter(wanted.iter().zip(counts).map(shrink))))
    }

    fn allocate(&self, demands: &[usize], budget: usize) -> Vec<usize> {
        // The later steps of a search ask for loads that it may never reach, and must not starve the first steps.
        if self.is_search { allocate_max_min_fair(demands, budget) } else { allocate_in_proportion(demands, budget) }
    }

    /// Converts sizes that count requests to sizes that count a source's own entries.
    fn in_texts(&self, sizes: &[SliceSize]) -> Vec<SliceSize> {
        let texts = self.texts_per_request;
        sizes.iter().map(|size| SliceSize { warmup: size.warmup * texts, measured: size.measured * texts }).collect()
    }

    fn with_warmup(&self, measured_counts: Vec<usize>) -> Vec<SliceSize> {
        let texts = self.texts_per_request;
        let size_of = |measured: usize| SliceSize { warmup: self.warmup() * texts, measured: measured * texts };
        measured_counts.into_iter().map(size_of).collect()
    }

    /// Assigns entries to each case of each repeat.
    pub fn rounds(&self, sizes: &[SliceSize]) -> Vec<Round> {
        let ranges = slice_ranges(sizes);
        let round = |number: usize| {
            let case = number % self.cases.len();
            let repeat = (number / self.cases.len()) as u32;
            let slice = if self.has_slice_per_round { number } else { 0 };

            let entries = &ranges[slice];
            let measured_start = entries.start + self.warmup();
            let measured_end = match case_demand(&self.cases[case]) {
                Some(count) => entries.end.min(measured_start.saturating_add(count)),
                None => entries.end,
            };
            Round { case, repeat, slice, warmup: entries.start..measured_start, measured: measured_start..measured_end }
        };
        (0..self.round_count()).map(round).collect()
    }
}

/// Returns how many measured entries a case could use. `None` stands for as many as the source has.
fn case_demand(case: &Case) -> Option<usize> {
    if case.requests.is_some() {
        return case.requests;
    }
    let seconds = case.duration?.0.as_secs_f64();
    match case.pace {
        Pace::Closed { concurrency } => Some(ESTIMATED_REQUESTS_PER_STREAM * concurrency as usize),
        Pace::Open { rate, arrival, .. } => Some(most_arrivals(rate * seconds, arrival)),
        Pace::Ramp { ramp, arrival, .. } => Some(most_arrivals(ramp.mean_rate() * seconds, arrival)),
        Pace::Trace { .. } => None,
    }
}

/// Returns a number that random arrivals hardly ever exceed, if their mean number is `expected`.
fn most_arrivals(expected: f64, arrival: Arrival) -> usize {
    // This is the variance of the number of arrivals, divided by its mean.
    let dispersion = arrival.gamma_shape().map_or(0.0, f64::recip);
    let standard_deviation = (expected * dispersion).sqrt();
    let burst = 16.0 * dispersion;
    (expected + 6.0 * standard_deviation + burst + 2.0) as usize
}

/// Returns how many rows with these timestamps a slice needs to play `window_ms` from the earliest of them.
///
/// The rows may be in any order. The count includes one row after the last that is due, which shows that the trace did
/// not run out.
fn rows_to_cover_window(timestamps: impl Iterator<Item = f64> + Clone, window_ms: f64) -> usize {
    let end = timestamps.clone().fold(f64::INFINITY, f64::min) + window_ms;
    let mut last_due = 0;
    for (index, timestamp) in timestamps.enumerate() {
        if timestamp < end {
            last_due = index;
        }
    }
    last_due + 2
}

/// Scales `demands` down in proportion so that they add up to `budget`, if they exceed it. Each gets at least one.
fn allocate_in_proportion(demands: &[usize], budget: usize) -> Vec<usize> {
    let total: u128 = demands.iter().map(|&demand| demand as u128).sum();
    if total <= budget as u128 {
        return demands.into();
    }

    // Rounding the running total, and not each share, makes the shares add up exactly.
    let distributable = budget.saturating_sub(demands.len()) as u128;
    let mut shares = Vec::with_capacity(demands.len());
    let mut running_total = 0;
    for &demand in demands {
        let start = running_total * distributable / total;
        running_total += demand as u128;
        let end = running_total * distributable / total;
        shares.push(1 + (end - start) as usize);
    }
    shares
}

/// Meets the small `demands` in full, and cuts the large ones to one size, so that all fit in `budget`.
fn allocate_max_min_fair(demands: &[usize], budget: usize) -> Vec<usize> {
    let mut smallest_first: Vec<usize> = (0..demands.len()).collect();
    smallest_first.sort_by_key(|&index| demands[index]);

    let mut shares = vec![0; demands.len()];
    let mut remaining = budget;
    for (served, index) in smallest_first.into_iter().enumerate() {
        let equal_share = remaining / (demands.len() - served);
        shares[index] = demands[index].min(equal_share);
        remaining -= shares[index];
    }
    shares
}
