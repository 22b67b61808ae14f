// Charts the requests of a ramp against the rate at which they fell due.

/** The times that a request of the timeline gives, each by the name of the field with its end. */
const RAMP_TIMINGS = [
  { timing: TIMINGS[0], endField: "firstToken" },
  { timing: TIMINGS.at(-1), endField: "end" },
];

function hasRampCharts(result) {
  return result.ramp != null && result.timeline != null;
}

/**
 * Returns the contents of the section "Latency as the rate rises".
 * @param {ReportData} data
 * @param {CaseResult[]} results The ramps of one or more configurations.
 */
function rampSection(data, results) {
  const seriesList = configurationSeries(data, results);
  const rates = results.flatMap(({ ramp }) => [ramp.from, ramp.to]);
  const xScale = linearScale(`${results[0].ramp.unit} a second`, minOf(rates), maxOf(rates));
  const figures = RAMP_TIMINGS.map((entry) => rampTimingFigure(data, seriesList, entry, xScale));
  if (results.some(({ ramp }) => ramp.figures)) figures.push(rampMissesFigure(seriesList, xScale));
  return [
    note(
      "Each point is a successful request of the timeline's sample, at the rate that the ramp had when it was due.",
      "A queue takes time to build, so a server that cannot keep up shows it only at a higher rate.",
      firstRepeatSentence(results),
      failedRequestsSentence(results),
    ),
    legend(legendEntries(seriesList)),
    figureGrid(figures.filter(Boolean)),
  ];
}

function rampTimingFigure(data, seriesList, { timing, endField }, xScale) {
  const points = seriesList.flatMap((series) => {
    const { from, to, duration_s: duration } = firstResult(series).ramp;
    const requests = timelineRequests(firstResult(series));
    return requests.filter((request) => request.succeeded && request[endField] != null).map((request) => ({
      series,
      request,
      rate: from + (to - from) * Math.min(request.due / duration, 1),
      time: (request[endField] - request.due) * 1000,
    }));
  });
  if (points.length === 0) return null;

  const slo = sloLimit(data, timing);
  const yScale = timeScale("ms", points.map((point) => point.time), slo);
  const table = () => [
    ["series", xScale.title, timing.fromDueKey],
    ...points.map(({ series, rate, time }) => [series.label, rate, time]),
  ];
  return chartFigure({ kind: "ramp", name: `${timing.name} from due` }, { xScale, yScale, table }, (axes) => {
    if (slo != null) axes.drawYThreshold(slo, sloLabel(slo), SLO_STYLE);
    for (const { series, request, rate, time } of points.filter((point) => axes.shows(point.series.style))) {
      axes.drawMarker(rate, time, series.style, SMALL_MARKER_RADIUS - 1);
      axes.addHoverPoint(rate, time, () => requestTooltip(request));
    }
  });
}

/** Returns a figure with the share of all requests that missed the SLO in each part of the ramp. */
function rampMissesFigure(seriesList, xScale) {
  const step = (part) => ({ from: part.from_rate, to: part.to_rate, value: (100 * part.missed) / part.requests, part });
  const lines = seriesList
    .map((series) => ({ ...series, steps: firstResult(series).ramp.figures?.parts.map(step) ?? [] }))
    .filter((line) => line.steps.length > 0);
  const table = () => [
    ["series", "from rate", "to rate", "requests", "missed"],
    ...lines.flatMap(({ label, steps }) =>
      steps.map(({ from, to, part }) => [label, from, to, part.requests, part.missed])),
  ];

  const caption = { kind: "ramp-misses", name: "Missed the SLO", detail: "of all requests, failed ones too" };
  return chartFigure(caption, { xScale, yScale: linearScale("%", 0, 100), table }, (axes) => {
    for (const { label, style, steps } of reversed(lines).filter((line) => axes.shows(line.style))) {
      axes.drawSteps(steps, style, { filled: lines.length === 1 });
      for (const { from, to, value, part } of steps) {
        const title = `${formatNumber(from)} to ${formatNumber(to)} ${xScale.title}`;
        const rows = [{ label, value: `${part.missed} of ${part.requests}`, style }];
        axes.addHoverPoint((from + to) / 2, value, () => ({ title, rows }));
      }
    }
  });
}
