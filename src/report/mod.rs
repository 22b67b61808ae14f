//! Renders the results of a run in each report format.
//!
//! Each format has a file of its own. The formats that people read (terminal, Markdown and HTML) share their content,
//! which comes from `verdict`, `tables` and `properties` as plain text. Each format escapes that text itself.

mod bins;
mod breakdown_tables;
mod csv;
mod data;
mod format;
mod github_benchmark;
pub(crate) mod hlog;
mod html;
mod junit;
mod markdown;
mod numbers;
mod optional_cells;
mod properties;
mod report_table;
mod session_tables;
mod tables;
pub(crate) mod terminal;
mod text_histogram;
mod text_table;
mod verdict;
mod vllm;

use std::fmt;

pub use self::format::Format;
pub(crate) use self::{
    data::Report,
    numbers::{format_number, format_percent},
    properties::{source_properties, target_properties},
    text_histogram::text_bar,
    text_table::{Alignment, TextTable},
};
use crate::metric::Direction;

impl Report {
    /// Returns the text of `breakdowns.csv`, if any case has a breakdown.
    pub fn render_breakdowns_csv(&self) -> Option<String> {
        let has_breakdowns = self.summary.cases.iter().any(|case| !case.breakdowns.is_empty());
        has_breakdowns.then(|| csv::render_breakdowns(&self.summary))
    }

    pub fn render(&self, format: Format) -> String {
        let summary = &self.summary;
        match format {
            Format::Terminal => fmt::from_fn(|out| terminal::write(out, summary, &self.case_stats)).to_string(),
            Format::Json => serde_json::to_string_pretty(summary).expect("a summary is plain data") + "\n",
            Format::Markdown => markdown::render(summary),
            Format::Junit => junit::render(summary),
            Format::Csv => csv::render(summary),
            Format::BenchmarkSmaller => github_benchmark::render(summary, Direction::Higher),
            Format::BenchmarkBigger => github_benchmark::render(summary, Direction::Lower),
            Format::Vllm => vllm::render(summary),
            Format::Html => html::render(self),
        }
    }
}
