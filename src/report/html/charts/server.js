// Charts the gauges that the server published during one case, on the time axis of the request timeline.

const SERVER_GAUGES = [
  { key: "queue_depth", name: "Waiting in the server's queue", unit: "requests", factor: 1 },
  { key: "running", name: "Running", unit: "requests", factor: 1 },
  { key: "kv_cache_usage", name: "KV cache in use", unit: "%", factor: 100 },
];

const GAUGE_PLOT_HEIGHT = 90;
/** A line with more samples than this has no markers. */
const MAX_MARKED_SAMPLES = 40;

function hasGauge(result, gauge) {
  return result.server?.[gauge.key]?.some((value) => value != null);
}

function hasServerCharts(results) {
  return SERVER_GAUGES.some((gauge) => results.some((result) => hasGauge(result, gauge)));
}

/**
 * Returns the contents of the section "The server's own figures".
 * @param {ReportData} data
 * @param {CaseResult[]} results The results of one case, one for each configuration.
 */
function serverSection(data, results) {
  const seriesList = configurationSeries(data, results.filter((result) => result.server));
  const gauges = SERVER_GAUGES.filter((gauge) => results.some((result) => hasGauge(result, gauge)));
  const xScale = timelineScale(results, TIMELINE_ALIGNMENTS.clock);
  return [
    note(
      "The server published these during the requests above. It may have changed between two samples.",
      firstRepeatSentence(results),
    ),
    legend(legendEntries(seriesList)),
    figureStack(gauges.map((gauge) => gaugeFigure(seriesList, gauge, xScale))),
  ];
}

/** Returns the [seconds, value] samples of a gauge, in lists that break wherever a sample is missing. */
function gaugeSegments(server, gauge) {
  const segments = [[]];
  (server[gauge.key] ?? []).forEach((value, index) => {
    if (value == null) segments.push([]);
    else segments.at(-1).push([server.times_s[index], value * gauge.factor]);
  });
  return segments;
}

function gaugeFigure(seriesList, gauge, xScale) {
  const lines = seriesList.map((series) => ({ ...series, segments: gaugeSegments(firstResult(series).server, gauge) }));
  const highest = maxOf(lines.flatMap((line) => line.segments.flat()).map(([, value]) => value));
  const top = gauge.unit === "%" ? 100 : Math.max(highest, 1) * AXIS_HEADROOM;
  const yScale = linearScale(gauge.unit, 0, top, { integerTicks: true });
  const table = () => [
    ["series", "time (s)", `${gauge.key} (${gauge.unit})`],
    ...lines.flatMap(({ label, segments }) => segments.flat().map((sample) => [label, ...sample])),
  ];

  const caption = { kind: "server", name: gauge.name };
  return chartFigure(caption, { xScale, yScale, height: GAUGE_PLOT_HEIGHT, table }, (axes) => {
    // The first series is drawn last, so that it is on top.
    for (const { label, style, segments } of reversed(lines).filter((line) => axes.shows(line.style))) {
      for (const segment of segments) {
        axes.drawLine(segment, style);
        for (const [seconds, value] of segment) {
          if (segment.length <= MAX_MARKED_SAMPLES) axes.drawMarker(seconds, value, style, SMALL_MARKER_RADIUS);
          const rows = [{ label, value: `${formatNumber(value)} ${gauge.unit}`, style }];
          axes.addHoverPoint(seconds, value, () => ({ title: `At ${formatNumber(seconds)} s`, rows }));
        }
      }
    }
  });
}
