//! `histograms.hlog`: HdrHistogram's interval log, with one histogram for each case and series.

use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};

use hdrhistogram::serialization::{
    V2DeflateSerializer,
    interval_log::{IntervalLogWriterBuilder, Tag},
};

use crate::analysis::{CaseStats, Summary};

pub(crate) fn write(mut out: &mut dyn Write, summary: &Summary, accounts: &[CaseStats]) -> io::Result<()> {
    let started = summary.environment.started_at.parse::<jiff::Timestamp>().and_then(SystemTime::try_from);
    let started = started.unwrap_or(SystemTime::UNIX_EPOCH);
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("inferlab: tags are CASE/METRIC or CASE/VARIANT/METRIC; times are in nanoseconds, whatever unit the metric's name has")
        .with_start_time(started)
        .with_base_time(started)
        .begin_log_with(&mut out, &mut serializer)?;
    for (case, CaseStats { pooled: tally, .. }) in summary.cases.iter().zip(accounts) {
        let start = tally.windows.values().map(|window| window.due.first).min().unwrap_or(0);
        let length = Duration::from_secs_f64(case.pooled.duration_s.unwrap_or(0.0));
        for (series, samples) in tally.all_samples() {
            let tag = format!("{}/{}", case.label(), series.name());
            log.write_histogram(&samples.histogram(), Duration::from_nanos(start), length, Tag::new(&tag))
                .map_err(io::Error::other)?;
        }
    }
    Ok(())
}
