//! The finished results of a run, which can be rendered and saved in every report format.

use std::{fmt, path::Path};

use super::folder::{BREAKDOWNS, HISTOGRAMS, ResultsFolder};
use crate::{
    analysis::Verdict,
    error::Result,
    report::{Format, Report, hlog},
    request::FailureKind,
    text::escape_for_terminal,
};

/// The results of a run. `Display` gives the terminal report, and with `{:#}` all of it even for many cases.
pub struct Results {
    pub(super) report: Report,
    pub(super) folder: ResultsFolder,
}

impl Results {
    /// Writes every report into the results folder.
    pub(crate) fn save(&self) -> Result<()> {
        for &format in Format::ALL {
            if let Some(file) = format.file_name() {
                self.folder.write(file, |out| out.write_all(self.render(format).as_bytes()))?;
            }
        }
        if let Some(csv) = self.report.render_breakdowns_csv() {
            self.folder.write(BREAKDOWNS, |out| out.write_all(csv.as_bytes()))?;
        }
        self.folder.write(HISTOGRAMS, |out| hlog::write(out, &self.report.summary, &self.report.case_stats))
    }

    /// Returns how the run ended.
    pub fn verdict(&self) -> Verdict {
        self.report.summary.verdict
    }

    /// Returns whether the embedded engine's model or device failed a measured request.
    pub fn engine_failed(&self) -> bool {
        let mut error_groups = self.report.summary.cases.iter().flat_map(|case| &case.errors);
        error_groups.any(|group| group.kind == FailureKind::Engine)
    }

    /// Returns whether a point of the sweep could not be measured, such as because its server did not answer.
    pub fn point_failed(&self) -> bool {
        self.report.summary.points.iter().any(|point| point.error.is_some())
    }

    /// Returns the path of the results folder.
    pub fn folder(&self) -> &Path {
        &self.folder.path
    }

    /// Returns the report in one of its formats.
    pub fn render(&self, format: Format) -> String {
        self.report.render(format)
    }
}

impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let report = if out.alternate() { self.report.render_verbose() } else { self.render(Format::Terminal) };
        out.write_str(&report)?;
        writeln!(out, "results: {}", escape_for_terminal(&self.folder().display().to_string()))
    }
}
