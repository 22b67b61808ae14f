// Charts each timing against throughput, with a point for each case and a line for each configuration.

/** The statistics that the reader can put on the y axis. As in a gate, a percentile p needs 1 / (1 − p) samples. */
const STATISTICS = {
  mean: { key: "mean", name: "mean", minSamples: 1 },
  p50: { key: "p50", name: "p50", minSamples: 2 },
  p90: { key: "p90", name: "p90", minSamples: 10 },
  p99: { key: "p99", name: "p99", minSamples: 100 },
};

/** The rates that the reader can put on the x axis. */
const THROUGHPUT_RATES = [
  { key: "inputs_per_s", name: "inputs/s" },
  { key: "output_tokens_per_s", name: "output tokens/s" },
  { key: "total_tokens_per_s", name: "total tokens/s" },
  { key: "requests_per_s", name: "requests/s" },
];

/** A chart with more points than this draws them smaller. */
const MAX_FULL_SIZE_MARKERS = 24;

/** Returns the rates that the run's API has. */
function throughputRates(data) {
  const absentKey = data.cases.some(isBatchResult) ? "output_tokens_per_s" : "inputs_per_s";
  return THROUGHPUT_RATES.filter((rate) => rate.key !== absentKey);
}

/** Returns the statistic that is shown first: p90 if every case has enough samples for it, and otherwise the median. */
function defaultStatistic(data) {
  const sampleCount = (result) => result.metrics[metricKey(TIMINGS.at(-1), result)]?.count ?? Infinity;
  const hasEnoughSamples = data.cases.every((result) => sampleCount(result) >= STATISTICS.p90.minSamples);
  return hasEnoughSamples ? STATISTICS.p90 : STATISTICS.p50;
}

/**
 * Returns the contents of the section "Latency against throughput".
 * @param {ReportData} data
 * @param statistic One of `STATISTICS`.
 * @param rate One of `THROUGHPUT_RATES`.
 */
function latencyThroughputSection(data, statistic, rate) {
  const seriesList = runAndBaselineSeries(data, data.cases);
  const timings = timingsOfApi(data.cases);
  const allCharts = timings.map((timing) => latencyThroughputChart(seriesList, { timing, statistic, rate }));
  const charts = allCharts.filter((chart) => chart.points.some((point) => !point.series.isBaseline));
  if (charts.length === 0) return noTimingsSection(data.cases);

  const points = charts.flatMap((chart) => chart.points);
  const omittedCharts = allCharts.filter((chart) => !charts.includes(chart));
  const omittedResults = data.cases.filter((result) => !points.some((point) => point.result === result));
  const entries = [...legendEntries(seriesList)];
  if (points.some((point) => point.hasTooFewSamples)) {
    entries.push({ label: `too few samples for a ${statistic.name}`, style: { ...NEUTRAL_STYLE, hollow: true } });
  }

  return [
    note(
      "Each point is a case, over its successful requests. Lower and further right is better.",
      seriesList.some((series) => series.members.length > 1) && "Lines join cases in order of load.",
      openLoopSentence(data.cases),
      unmeasuredTimingsSentence(omittedCharts.map((chart) => chart.timing)),
      omittedResultsSentence(omittedResults),
    ),
    legend(entries),
    figureGrid(charts.map((chart) => latencyThroughputFigure(data, chart))),
  ];
}

/**
 * Returns the data of one chart: its `timing`, `statistic` and `rate`, a line for each series, and all the points.
 * A line has null for each case that was not measured, and `points` leaves those out.
 */
function latencyThroughputChart(seriesList, quantities) {
  const lines = seriesList.map((series) => ({
    style: series.style,
    points: series.members.map((member) => latencyThroughputPoint(series, member, quantities)),
  }));
  return { ...quantities, lines, points: lines.flatMap((line) => line.points).filter(Boolean) };
}

/** Returns the point for one member of a series, or null if either coordinate was not measured. */
function latencyThroughputPoint(series, { result, current }, { timing, statistic, rate }) {
  const distribution = result.metrics[metricKey(timing, current)];
  const x = result.metrics[rate.key];
  const y = distribution?.[statistic.key];
  if (x == null || y == null) return null;

  const sampleCount = distribution.count;
  return { series, result, current, x, y, sampleCount, hasTooFewSamples: sampleCount < statistic.minSamples };
}

function latencyThroughputFigure(data, chart) {
  const { timing, statistic, rate, lines, points } = chart;
  const slo = sloLimit(data, timing);
  const caption = { kind: "latency-throughput", name: timingName(timing, data.cases), detail: timing.description };
  const layout = {
    xScale: zeroBasedScale(rate.name, points.map((point) => point.x)),
    yScale: timeScale(`${statistic.name}, ms`, points.map((point) => point.y), slo),
    height: points.length > 1 ? 220 : 130,
    table: () => [
      ["series", "case", rate.key, `${caption.name} ${statistic.name} (ms)`, "samples"],
      ...points.map(({ series, result, x, y, sampleCount }) => [series.label, result.name, x, y, sampleCount]),
    ],
  };
  const markerRadius = points.length > MAX_FULL_SIZE_MARKERS ? SMALL_MARKER_RADIUS : MARKER_RADIUS;

  return chartFigure(caption, layout, (axes) => {
    if (slo != null) axes.drawYThreshold(slo, sloLabel(slo), SLO_STYLE);
    // The first series is drawn last, so that it is on top.
    for (const line of reversed(lines)) {
      for (const segment of lineSegments(line.points)) axes.drawLine(segment, line.style);
      for (const point of line.points.filter(Boolean)) {
        axes.drawMarker(point.x, point.y, { ...line.style, hollow: point.hasTooFewSamples }, markerRadius);
      }
    }
    for (const point of points.filter(({ series }) => axes.shows(series.style))) {
      axes.addHoverPoint(point.x, point.y, () => latencyThroughputTooltip(point, chart));
      // A crowded chart labels only its first line.
      const isCrowdedOut = points.length > MAX_FULL_SIZE_MARKERS && point.series !== points[0].series;
      if (point.series.isBaseline || isCrowdedOut) continue;
      axes.labelMarker(point.x, point.y, points.length === 1 ? formatMs(point.y) : point.result.name);
    }
  });
}

/** Splits a line into lists of [x, y] points. It breaks at a missing case, and between an open and a closed loop. */
function lineSegments(points) {
  const segments = [];
  let previous = null;
  for (const point of points) {
    if (point) {
      const continuesSegment = previous && previous.current.open === point.current.open;
      if (!continuesSegment) segments.push([]);
      segments.at(-1).push([point.x, point.y]);
    }
    previous = point;
  }
  return segments;
}

function latencyThroughputTooltip(point, { timing, statistic, rate }) {
  const { series, result } = point;
  const sampleWarning = point.hasTooFewSamples ? `, too few for a ${statistic.name}` : "";
  const rows = [
    { label: `${timingName(timing, [point.current])}, ${statistic.name}`, value: formatMs(point.y) },
    { label: rate.name, value: formatNumber(point.x) },
    { label: "samples", value: formatNumber(point.sampleCount) + sampleWarning },
  ];

  const { good_ratio: goodRatio, goodput_per_s: goodput, error_rate: errorRate } = result.metrics;
  // The baseline may have had a different SLO from the one that is drawn.
  if (!series.isBaseline) {
    if (goodRatio != null) rows.push({ label: "within the SLO", value: formatPercent(goodRatio) });
    if (goodput != null) rows.push({ label: "goodput, requests/s", value: formatNumber(goodput) });
  }
  if (errorRate > 0) rows.push({ label: "failed", value: formatPercent(errorRate) });

  const title = series.isBaseline ? `${result.name} · ${series.label}` : resultTitle(result);
  return { title, rows };
}
