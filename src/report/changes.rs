//! Says whether each change against a reference is for the better or the worse, and builds their table.

use super::{
    numbers::{NOT_MEASURED, format_change, format_interval, format_optional},
    report_table::ReportTable,
    text_table::Alignment::{Left, Right},
};
use crate::{
    analysis::{CaseSummary, Comparison, Summary},
    metric::{Direction, Metric},
};

/// A smaller change than this is not marked if there are no repeats to tell it from noise.
const MIN_UNCONFIRMED_CHANGE: f64 = 0.05;

const UNCONFIRMED_NOTE: &str = "A change only looks better or worse if the case has one repeat, many failures or a doubt. \
                                `load.repeats` tells a change from noise.";

/// What a change means for users, in the order in which a reader needs to hear of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    /// It is small, and its noise is not known.
    Unmarked,
    /// Its interval includes zero.
    WithinNoise,
    LooksBetter,
    Better,
    LooksWorse,
    Worse,
}

impl Effect {
    pub fn of(summary: &Summary, comparison: &Comparison) -> Self {
        let (Some(change), Some(metric)) = (comparison.change, Metric::parse(&comparison.metric)) else {
            return Self::Unmarked;
        };
        match comparison.interval {
            Some([low, high]) if low <= 0.0 && high >= 0.0 => return Self::WithinNoise,
            None if change.abs() < MIN_UNCONFIRMED_CHANGE => return Self::Unmarked,
            _ => {}
        }
        let is_worse = match metric.worse_direction() {
            Direction::Higher => change > 0.0,
            Direction::Lower => change < 0.0,
            Direction::Either => true,
        };
        // The requests that did not fail may be quick just because the others did.
        let case = summary.position_of(comparison.case_key()).map(|index| &summary.cases[index]);
        let is_confirmed = comparison.interval.is_some() && case.is_some_and(CaseSummary::is_fit_for_baseline);
        match (is_worse, is_confirmed) {
            (true, true) => Self::Worse,
            (true, false) => Self::LooksWorse,
            (false, true) => Self::Better,
            (false, false) => Self::LooksBetter,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Unmarked => "",
            Self::WithinNoise => "within noise",
            Self::LooksBetter => "looks better",
            Self::Better => "better",
            Self::LooksWorse => "looks worse",
            Self::Worse => "worse",
        }
    }
}

/// Returns what the cases are compared with: the baseline if there is one, else the first variant.
pub(super) fn reference_name(summary: &Summary) -> &str {
    let first_variant = summary.variants.first().and_then(|variant| variant.name.as_deref());
    first_variant.filter(|_| summary.baseline.is_none()).unwrap_or("the baseline")
}

/// Returns the heading of a column that has the intervals of these comparisons.
pub(super) fn interval_heading<'a>(comparisons: impl IntoIterator<Item = &'a Comparison>) -> &'static str {
    let with_interval: Vec<&Comparison> = comparisons.into_iter().filter(|each| each.interval.is_some()).collect();
    match with_interval.iter().filter(|comparison| comparison.between_runs).count() {
        0 => "95% interval",
        count if count == with_interval.len() => "90% interval",
        _ => "interval (90% of a change, else 95%)",
    }
}

/// Returns a table that compares each case with its reference.
pub(super) fn comparison_table(summary: &Summary) -> ReportTable {
    // `html/page.html` looks for the heading `effect`, to colour those cells.
    let columns = [
        ("case", Left),
        ("metric", Left),
        ("reference", Right),
        ("value", Right),
        ("change", Right),
        (interval_heading(&summary.comparisons), Right),
        ("effect", Left),
    ];
    let effects: Vec<Effect> = summary.comparisons.iter().map(|comparison| Effect::of(summary, comparison)).collect();
    let row = |(comparison, effect): (&Comparison, &Effect)| {
        [
            comparison.case_key().to_string(),
            comparison.metric.clone(),
            format_optional(comparison.reference),
            format_optional(comparison.value),
            comparison.change.map_or(NOT_MEASURED.into(), format_change),
            comparison.interval.map(|interval| format_interval(interval, format_change)).unwrap_or_default(),
            effect.label().into(),
        ]
    };
    let title = format!("changes against {}", reference_name(summary));
    let mut table = ReportTable::new(&title, columns, summary.comparisons.iter().zip(&effects).map(row));
    if effects.iter().any(|effect| matches!(effect, Effect::LooksBetter | Effect::LooksWorse)) {
        table.notes.push(UNCONFIRMED_NOTE.into());
    }
    table
}

/// Describes the change of a case that matters most: the largest for the worse, or else the largest for the better.
pub(super) fn describe_main_change(summary: &Summary, case: &CaseSummary) -> Option<String> {
    let comparisons = summary.comparisons.iter().filter(|comparison| comparison.case_key() == case.key());
    let size = |comparison: &Comparison| comparison.change.map_or(0.0, f64::abs);
    let (effect, comparison) = comparisons
        .map(|comparison| (Effect::of(summary, comparison), comparison))
        .max_by(|a, b| a.0.cmp(&b.0).then(size(a.1).total_cmp(&size(b.1))))?;
    Some(match effect {
        Effect::Unmarked => "about the same".into(),
        Effect::WithinNoise => effect.label().into(),
        _ => format!("{}: {} {}", effect.label(), comparison.metric, format_change(comparison.change?)),
    })
}
