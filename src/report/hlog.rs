//! Writes `histograms.hlog`, an HdrHistogram interval log with one histogram for each series of each case.

use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};

use hdrhistogram::serialization::{
    V2DeflateSerializer,
    interval_log::{IntervalLogWriterBuilder, Tag},
};

use crate::{
    analysis::{CaseStats, Summary},
    case_key::{CaseKey, Point},
};

const HEADER_COMMENT: &str = "inferlab: tags are CASE/METRIC, with any VARIANT and each KEY=VALUE of a sweep between; \
                              times are in nanoseconds, whatever unit the metric's name has";

/// Writes the log. `case_stats` is in the order of `summary.cases`.
pub(crate) fn write(mut out: &mut dyn Write, summary: &Summary, case_stats: &[CaseStats]) -> io::Result<()> {
    let started_at = summary.environment.started_at.parse::<jiff::Timestamp>();
    let run_start = started_at.and_then(SystemTime::try_from).unwrap_or(SystemTime::UNIX_EPOCH);
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment(HEADER_COMMENT)
        .with_start_time(run_start)
        .with_base_time(run_start)
        .begin_log_with(&mut out, &mut serializer)?;

    for (case, stats) in summary.cases.iter().zip(case_stats) {
        let first_due_ns = stats.pooled.repeats.values().map(|timing| timing.due.first_ns).min();
        let case_start = Duration::from_nanos(first_due_ns.unwrap_or(0));
        let duration = Duration::from_secs_f64(case.pooled.duration_s.unwrap_or(0.0));
        // The speed per user follows from TPOT, and is neither a time nor a count.
        for (series, samples) in stats.pooled.all_samples().filter(|(series, _)| !series.is_speed()) {
            let tag = format!("{}/{}", tag_of_case(case.key()), series.name());
            log.write_histogram(&samples.histogram(), case_start, duration, Tag::new(&tag))
                .map_err(io::Error::other)?;
        }
    }
    Ok(())
}

/// Returns the start of a case's tags, such as `c4/int8/slots=4`.
fn tag_of_case(key: CaseKey) -> String {
    let mut parts = vec![key.at_point(None).to_string()];
    if let Some(point) = key.point {
        for (name, value) in &point.0 {
            parts.push(format!("{}={}", encode(point.short_key(name)), encode(&Point::value_text(value))));
        }
    }
    parts.join("/")
}

/// Percent-encodes all but the plainest characters, as the log's format drops a tag that has a space or a comma.
fn encode(text: &str) -> String {
    let encode_byte = |byte: u8| match byte {
        b'.' | b'-' | b'_' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode_byte).collect()
}
