//! Renders a report in the format that is asked for.

use std::fmt;

use super::{
    csv, data::Report, detail::Detail, format::Format, github_benchmark, html, junit, markdown, order::SortedReport,
    terminal, vllm,
};
use crate::metric::Direction;

impl Report {
    pub fn render(&self, format: Format) -> String {
        let report = SortedReport::new(self);
        let summary = &report.summary;
        match format {
            Format::Terminal => {
                fmt::from_fn(|out| terminal::write(out, &report, Detail::suited_to(summary))).to_string()
            }
            Format::Json => serde_json::to_string_pretty(&self.summary).expect("a summary is plain data") + "\n",
            Format::Markdown => markdown::render(&report),
            Format::Junit => junit::render(summary),
            Format::Csv => csv::render(summary),
            Format::BenchmarkSmaller => github_benchmark::render(summary, Direction::Higher),
            Format::BenchmarkBigger => github_benchmark::render(summary, Direction::Lower),
            Format::Vllm => vllm::render(summary),
            Format::Html => html::render(&report),
        }
    }

    /// Returns the terminal report with everything about every case, however many there are.
    pub fn render_verbose(&self) -> String {
        fmt::from_fn(|out| terminal::write(out, &SortedReport::new(self), Detail::Full)).to_string()
    }

    /// Returns the text of `breakdowns.csv`, if any case has a breakdown.
    pub fn render_breakdowns_csv(&self) -> Option<String> {
        let has_breakdowns = self.summary.cases.iter().any(|case| !case.breakdowns.is_empty());
        has_breakdowns.then(|| csv::render_breakdowns(&SortedReport::new(self).summary))
    }
}
