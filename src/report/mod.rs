//! Renders the results of a run in each report format.
//!
//! Each format has a file of its own. The formats that people read (terminal, Markdown and HTML) share their content,
//! which comes from `answer`, `verdict`, `messages`, `properties` and the tables as plain text. Each format escapes
//! that text itself.

mod answer;
mod bins;
mod breakdown_tables;
mod case_table;
mod changes;
mod configuration;
mod csv;
mod data;
mod detail;
mod format;
mod github_benchmark;
mod history;
pub(crate) mod hlog;
mod html;
mod junit;
mod markdown;
mod messages;
mod numbers;
mod optional_cells;
mod order;
mod problems;
mod properties;
mod render;
mod report_table;
mod server_tables;
mod session_tables;
mod tables;
mod tail;
pub(crate) mod terminal;
mod terminal_case;
mod text_histogram;
mod text_table;
mod verdict;
mod vllm;

pub use self::format::Format;
pub(crate) use self::{
    data::Report,
    history::{RunPlace, render_history_page, write_history},
    messages::warnings_to_show,
    numbers::{format_number, format_percent},
    properties::{source_properties, target_properties},
    text_histogram::text_bar,
    text_table::{Alignment, TextTable},
};
