//! The report formats, with the name and the file of each.

/// A report format.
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

    /// Returns the name that `--format` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Terminal => "terminal",
            Self::Json => "json",
            Self::Markdown => "markdown",
            Self::Junit => "junit",
            Self::Csv => "csv",
            Self::BenchmarkSmaller => "benchmark-smaller",
            Self::BenchmarkBigger => "benchmark-bigger",
            Self::Vllm => "vllm",
            Self::Html => "html",
        }
    }

    /// Returns the name of the format's file in a results folder. The terminal report has no file.
    pub(crate) fn file_name(self) -> Option<&'static str> {
        match self {
            Self::Terminal => None,
            Self::Json => Some("summary.json"),
            Self::Markdown => Some("report.md"),
            Self::Junit => Some("junit.xml"),
            Self::Csv => Some("summary.csv"),
            Self::BenchmarkSmaller => Some("benchmark-smaller.json"),
            Self::BenchmarkBigger => Some("benchmark-bigger.json"),
            Self::Vllm => Some("vllm.jsonl"),
            Self::Html => Some("report.html"),
        }
    }
}
