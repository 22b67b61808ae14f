//! The forms in which results are shown and stored.

mod bars;
mod bins;
mod exports;
mod grids;
pub(crate) mod hlog;
mod html;
mod junit;
mod markdown;
mod table;
pub(crate) mod terminal;

pub(crate) use self::{
    grids::{source_facts, target_facts},
    table::Table,
};
use crate::analysis::{Activity, Baseline, CaseStats, Summary};

/// A form of report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Tables of plain text.
    Terminal,
    /// `summary.json`.
    Json,
    /// For a pull request or a job's summary.
    Markdown,
    /// JUnit XML, with a test case for each gate.
    Junit,
    /// A row for each case.
    Csv,
    /// For github-action-benchmark's `customSmallerIsBetter`.
    BenchmarkSmaller,
    /// For github-action-benchmark's `customBiggerIsBetter`.
    BenchmarkBigger,
    /// The keys of vLLM's `--save-result`, on a line for each case.
    Vllm,
    /// One page with charts.
    Html,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::Terminal,
        Self::Json,
        Self::Markdown,
        Self::Junit,
        Self::Csv,
        Self::BenchmarkSmaller,
        Self::BenchmarkBigger,
        Self::Vllm,
        Self::Html,
    ];

    /// The name that `--format` knows it by.
    pub fn name(self) -> &'static str {
        self.names().0
    }

    /// Its file in a results folder.
    pub(crate) fn file(self) -> Option<&'static str> {
        self.names().1
    }

    fn names(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Terminal => ("terminal", None),
            Self::Json => ("json", Some("summary.json")),
            Self::Markdown => ("markdown", Some("report.md")),
            Self::Junit => ("junit", Some("junit.xml")),
            Self::Csv => ("csv", Some("summary.csv")),
            Self::BenchmarkSmaller => ("benchmark-smaller", Some("benchmark-smaller.json")),
            Self::BenchmarkBigger => ("benchmark-bigger", Some("benchmark-bigger.json")),
            Self::Vllm => ("vllm", Some("vllm.jsonl")),
            Self::Html => ("html", Some("report.html")),
        }
    }
}

/// All that a report is made from. The lists go with the summary's cases.
pub(crate) struct Report {
    pub summary: Summary,
    pub accounts: Vec<CaseStats>,
    pub activities: Vec<Activity>,
    pub baseline: Option<Baseline>,
}

impl Report {
    pub fn render(&self, format: Format) -> String {
        let summary = &self.summary;
        match format {
            Format::Terminal => std::fmt::from_fn(|out| terminal::write(out, summary, &self.accounts)).to_string(),
            Format::Json => serde_json::to_string_pretty(summary).expect("a summary is plain data") + "\n",
            Format::Markdown => markdown::render(summary),
            Format::Junit => junit::render(summary),
            Format::Csv => exports::csv(summary),
            Format::BenchmarkSmaller => exports::benchmark(summary, crate::metric::Worse::Higher),
            Format::BenchmarkBigger => exports::benchmark(summary, crate::metric::Worse::Lower),
            Format::Vllm => exports::vllm(summary),
            Format::Html => html::render(self),
        }
    }
}

/// A figure for people: three significant digits, and every digit before the point.
fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size => format!("{value:.*}", (2 - size.log10().floor() as i32).clamp(0, 6) as usize),
    }
}

fn optional(value: Option<f64>) -> String {
    value.map_or("-".into(), number)
}
