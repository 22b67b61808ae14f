// Charts the TTFT of one case against the turn of a session, and against the length of the prompt.

/** Prompts are charted by length only if the longest are this many times as long as the shortest. */
const MIN_CONTEXT_RATIO = 1.2;

function hasTurnPoints(result) {
  return result.ttft_by_turn.length > 1;
}

function hasContextPoints({ ttft_by_context: points }) {
  return points.length > 1 && points.at(-1).input_tokens >= MIN_CONTEXT_RATIO * points[0].input_tokens;
}

function hasContextCharts(results) {
  return results.some(hasTurnPoints) || results.some(hasContextPoints);
}

/**
 * Returns the contents of the section "TTFT as the context grows".
 * @param {ReportData} data
 * @param {CaseResult[]} results The results of one case, one for each configuration.
 */
function contextSection(data, results) {
  const seriesList = configurationSeries(data, results);
  const figures = [
    results.some(hasTurnPoints) && turnFigure(seriesList),
    results.some(hasContextPoints) && contextFigure(seriesList),
  ];
  return [
    note(
      "Solid lines are medians, from when a request was sent.",
      "Dashed lines are the p90 of the points that have ten samples or more.",
      results.some(hasTurnPoints) && "A server that reuses each session's history keeps the lines nearly flat.",
      failedRequestsSentence(results),
    ),
    legend(legendEntries(seriesList)),
    figureGrid(figures.filter(Boolean)),
  ];
}

function turnFigure(seriesList) {
  const allPoints = seriesList.flatMap((series) => firstResult(series).ttft_by_turn);
  const turns = unique(allPoints.map((point) => point.turn)).sort((a, b) => parseInt(a) - parseInt(b));
  // A group of late turns takes as much room as a single turn.
  return ttftFigure(seriesList, {
    caption: { kind: "ttft-by-turn", name: "TTFT by turn" },
    xScale: categoryScale("turn", turns),
    pointsOf: (result) =>
      result.ttft_by_turn.map((point) => ({ ...point, x: turns.indexOf(point.turn), title: `Turn ${point.turn}` })),
  });
}

function contextFigure(seriesList) {
  const pointsOf = (result) =>
    result.ttft_by_context.map((point) => ({ ...point, x: point.input_tokens, title: "Prompts of similar length" }));
  const lengths = seriesList.flatMap((series) => pointsOf(firstResult(series))).map((point) => point.x);
  return ttftFigure(seriesList, {
    caption: { kind: "ttft-by-context", name: "TTFT by context length" },
    xScale: zeroBasedScale("input tokens", lengths),
    pointsOf,
  });
}

/** Returns a figure with two lines for each series. `pointsOf` gives a result's points, each with `x` and `title`. */
function ttftFigure(seriesList, { caption, xScale, pointsOf }) {
  const lines = seriesList.map((series) => {
    const points = pointsOf(firstResult(series));
    const tailPoints = points.filter((point) => point.ttft_ms.count >= STATISTICS.p90.minSamples);
    return {
      series,
      points,
      medians: points.map((point) => [point.x, point.ttft_ms.p50]),
      tails: tailPoints.map((point) => [point.x, point.ttft_ms.p90]),
    };
  });
  const times = lines.flatMap((line) => [...line.medians, ...line.tails]).map(([, time]) => time);
  const row = (series, { turn, input_tokens: tokens, ttft_ms: { p50, p90, count } }) =>
    [series.label, turn, tokens, p50, count >= STATISTICS.p90.minSamples ? p90 : null, count];
  const table = () => [
    ["series", "turn", "input_tokens.mean", "ttft_ms.p50", "ttft_ms.p90", "samples"],
    ...lines.flatMap(({ series, points }) => points.map((point) => row(series, point))),
  ];

  return chartFigure(caption, { xScale, yScale: timeScale("ms", times, null), table }, (axes) => {
    // The first series is drawn last, so that it is on top.
    for (const { series, points, medians, tails } of reversed(lines)) {
      if (!axes.shows(series.style)) continue;
      axes.drawLine(tails, { ...series.style, dash: "dashed" });
      axes.drawLine(medians, series.style);
      for (const point of points) {
        axes.drawMarker(point.x, point.ttft_ms.p50, series.style, SMALL_MARKER_RADIUS);
        axes.addHoverPoint(point.x, point.ttft_ms.p50, () => ttftTooltip(series, point));
      }
    }
  });
}

function ttftTooltip(series, point) {
  const { count, p50, p90 } = point.ttft_ms;
  const rows = [
    { label: `${series.label}, p50`, value: formatMs(p50), style: series.style },
    count >= STATISTICS.p90.minSamples && { label: "p90", value: formatMs(p90) },
    { label: "samples", value: formatNumber(count) },
    point.input_tokens != null && { label: "mean input tokens", value: formatNumber(point.input_tokens) },
    point.cached_ratio != null && { label: "cached", value: formatPercent(point.cached_ratio) },
    point.ideal_cached_ratio != null && { label: "ideal", value: formatPercent(point.ideal_cached_ratio) },
  ];
  return { title: point.title, rows: rows.filter(Boolean) };
}
