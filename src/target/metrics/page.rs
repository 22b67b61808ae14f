//! Turns a page of metrics into the gauges of the whole server, and the counters of each of its series.

use std::collections::BTreeMap;

use super::names::Publisher;
use crate::{
    analysis::{Counter, Gauge, SourceKind},
    wire::prometheus::{self, SeriesValue},
};

/// The value of each series of one metric, by the labels that identify the series.
pub(super) type ValuesBySeries = BTreeMap<String, f64>;

/// What one source published at one moment.
#[derive(Debug, Default)]
pub(crate) struct Reading {
    pub gauges: BTreeMap<Gauge, f64>,
    pub(super) counters: BTreeMap<Counter, ValuesBySeries>,
}

impl Reading {
    /// Reads a page. The error is a message for the user.
    pub(super) fn from_page(page: &str, kind: SourceKind) -> Result<Self, String> {
        let mut reading = Self::default();
        let Some(publisher) = Publisher::of_page(page, kind) else {
            // TGI's page is blank until its first request.
            return if page.trim().is_empty() { Ok(reading) } else { Err("the page has no known metric".into()) };
        };
        let mut metrics = read_metrics(page, publisher)?;
        for (gauge, name) in publisher.gauges {
            if let Some(series) = metrics.remove(name).filter(|_| !reading.gauges.contains_key(gauge)) {
                reading.add_gauge(*gauge, &series);
            }
        }
        for (counter, name) in publisher.counters {
            if let Some(series) = metrics.remove(name) {
                reading.counters.entry(*counter).or_insert(series);
            }
        }
        Ok(reading)
    }

    fn add_gauge(&mut self, gauge: Gauge, series: &ValuesBySeries) {
        let sum: f64 = series.values().sum();
        if !sum.is_finite() {
            return;
        }
        if gauge != Gauge::KvCacheUsage {
            self.gauges.insert(gauge, sum);
            return;
        }
        let fullest = series.values().copied().fold(0.0, f64::max);
        if fullest <= 1.0 {
            self.gauges.insert(gauge, sum / series.len() as f64);
            self.gauges.insert(Gauge::FullestKvCacheUsage, fullest);
        }
    }
}

/// Returns the series of each metric in the publisher's rows. A value that no such metric can have becomes NaN.
fn read_metrics(page: &str, publisher: &Publisher) -> Result<BTreeMap<&'static str, ValuesBySeries>, String> {
    let mut metrics: BTreeMap<_, ValuesBySeries> = BTreeMap::new();
    for line in prometheus::series_lines(page) {
        let Some(name) = publisher.row_name(line.name) else { continue };
        let Some(SeriesValue { mut labels, value }) = line.parse() else {
            return Err(format!("a line of `{}` is malformed", line.name));
        };
        // SGLang gives the whole of a gauge under an empty priority, and then its part for each priority.
        let is_gauge = publisher.gauges.iter().any(|row| row.1 == name);
        if is_gauge && labels.iter().any(|label| label.name == "priority" && !label.value.is_empty()) {
            continue;
        }
        labels.retain(|label| publisher.identity.includes(label.name));
        labels.sort();
        let value = if value.is_finite() && value >= 0.0 { value } else { f64::NAN };
        let known = metrics.entry(name).or_default().entry(format!("{labels:?}")).or_insert(value);
        *known = known.max(value);
    }
    Ok(metrics)
}
