//! Takes one metric of one case from each run of a group, and leaves out the values that cannot be trusted.

use super::{
    format::LeftOut,
    groups::{Group, Part},
};
use crate::{
    analysis::{change_points::average, format::CaseSummary, gates},
    case_key::CaseKey,
    metric::{Metric, Tag},
};

/// A metric's value in one run.
pub(super) struct Sample<'a> {
    pub part: &'a Part,
    pub value: f64,
    pub interval: Option<[f64; 2]>,
    /// The number of requests that the value comes from.
    pub requests: u64,
}

/// What the runs of a group measured of one metric of one case.
#[derive(Default)]
pub(super) struct Samples<'a> {
    pub sound: Vec<Sample<'a>>,
    pub left_out: Vec<LeftOut>,
}

/// One case in each run that has it.
pub(super) struct CaseOverRuns<'a> {
    pub key: CaseKey<'a>,
    cases: Vec<CaseOfRun<'a>>,
    /// The runs in which the case's point has a flaw.
    flawed: Vec<LeftOut>,
}

struct CaseOfRun<'a> {
    part: &'a Part,
    case: &'a CaseSummary,
}

impl<'a> CaseOverRuns<'a> {
    /// Returns each case that any run of a group has.
    pub fn all_in(group: &'a Group) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for part in group.parts.iter().filter(|part| part.flaw.is_none()) {
            for case in &part.summary().cases {
                let key = case.key().at_point(part.point.as_ref());
                match all.iter_mut().find(|other| other.key == key) {
                    Some(other) => other.cases.push(CaseOfRun { part, case }),
                    None => all.push(Self { key, cases: vec![CaseOfRun { part, case }], flawed: Vec::new() }),
                }
            }
        }
        for part in &group.parts {
            let Some(flaw) = &part.flaw else { continue };
            for case in all.iter_mut().filter(|case| case.key.point == part.point.as_ref()) {
                case.flawed.push(LeftOut { run: part.run, reason: flaw.clone() });
            }
        }
        all
    }

    /// Returns the values of a metric. Runs that did not measure it are not mentioned.
    pub fn samples_of(&self, metric: Metric) -> Samples<'a> {
        let measured = Vec::from_iter(self.cases.iter().filter(|run| run.case.pooled.value(metric).is_some()));
        let Some(latest) = measured.last() else { return Samples::default() };

        let mut left_out = self.flawed.clone();
        let mut fit = Vec::new();
        for run in &measured {
            match run.unfitness(metric, latest.part) {
                Some(reason) => left_out.push(LeftOut { run: run.part.run, reason }),
                None => fit.push(*run),
            }
        }

        // If repeats differ in their work, a run's mean would move with their number. All runs then use the same ones.
        let has_varying_work =
            fit.iter().any(|run| gates::differs_between_repeats(run.case, run.part.summary().cache.policy));
        let fewest_repeats = fit.iter().map(|run| run.case.each_repeat().len()).min();
        let max_repeats = fewest_repeats.filter(|_| has_varying_work).unwrap_or(usize::MAX);
        let mut sound = Vec::new();
        for run in fit {
            match run.sample(metric, max_repeats) {
                Ok(sample) => sound.push(sample),
                Err(reason) => left_out.push(LeftOut { run: run.part.run, reason }),
            }
        }
        left_out.sort_by_key(|entry| entry.run);
        Samples { sound, left_out }
    }
}

impl<'a> CaseOfRun<'a> {
    fn unfitness(&self, metric: Metric, latest: &Part) -> Option<String> {
        if self.case.has_many_failures() && !metric.has_tag(Tag::Failures) {
            let requests = self.case.pooled.requests;
            return Some(format!("{} of {} requests failed", requests.failed, requests.attempted));
        }
        let own = self.part.summary();
        let has_same_slo = own.slo == latest.summary().slo && own.class_slos == latest.summary().class_slos;
        if metric.has_tag(Tag::NeedsSlo) && !has_same_slo {
            return Some("it has another `slo` than the latest run".into());
        }
        gates::doubt_about(metric, self.case)
    }

    /// Returns the mean of the first repeats. The error says why there is none.
    fn sample(&self, metric: Metric, max_repeats: usize) -> Result<Sample<'a>, String> {
        let mut repeats = self.case.each_repeat();
        repeats = &repeats[..max_repeats.min(repeats.len())];
        // Some metrics, such as `output_match`, exist only for the whole case.
        if repeats.iter().all(|repeat| repeat.value(metric).is_none()) {
            repeats = std::slice::from_ref(&self.case.pooled);
        }
        if let Some(reason) = repeats.iter().find_map(|repeat| gates::too_few_samples(metric, repeat, " in a repeat")) {
            return Err(reason);
        }
        let values: Option<Vec<f64>> = repeats.iter().map(|repeat| repeat.value(metric)).collect();
        let values = values.ok_or("it was not measured in every repeat")?;
        Ok(Sample {
            part: self.part,
            value: average(&values),
            interval: gates::confidence_interval_of(&values, self.case),
            requests: repeats.iter().map(|repeat| repeat.requests.attempted).fold(0, u64::saturating_add),
        })
    }
}
