// Charts the percentile curve of each timing of one case, with a curve for each configuration and for the baseline.

/**
 * Returns the contents of the section "Percentiles".
 * @param {ReportData} data
 * @param {CaseResult[]} results The results of one case, one for each configuration.
 */
function percentilesSection(data, results) {
  const timings = measuredTimings(results);
  if (timings.length === 0) return noTimingsSection(results);

  const seriesList = runAndBaselineSeries(data, results).map(withoutMarkerShape);
  return [
    note(
      "The time within which each share of the samples fell. A curve ends where its samples run out.",
      openLoopSentence(results),
      ...missingDataSentences(results),
    ),
    legend(legendEntries(seriesList)),
    figureGrid(timings.map((timing) => percentileFigure(data, results, seriesList, timing))),
  ];
}

function percentileFigure(data, results, seriesList, timing) {
  const key = metricKey(timing, results[0]);
  const caption = { kind: "percentiles", name: timingName(timing, results), detail: formatSampleCount(results, key) };
  const curves = seriesList
    .map((series) => ({ ...series, points: firstResult(series).curves?.[key] ?? [] }))
    .filter((curve) => curve.points.length > 0);

  const points = curves.flatMap((curve) => curve.points);
  if (points.length === 0) return textFigure(caption, "Too few samples for a curve.");
  if (points.length === 1 && !curves[0].isBaseline) {
    const { count, mean } = firstResult(curves[0]).metrics[key];
    if (count === 1) return textFigure(caption, `The only sample is ${formatMs(mean)}.`);
  }

  const slo = sloLimit(data, timing);
  const xScale = percentileScale("percentile", maxOf(points.map(([quantile]) => quantile)));
  const yScale = timeScale("ms", points.map(([, time]) => time), slo);
  const table = () => [
    ["series", "quantile", key],
    ...curves.flatMap((curve) => curve.points.map((point) => [curve.label, ...point])),
  ];
  return chartFigure(caption, { xScale, yScale, table }, (axes) => {
    const shownCurves = curves.filter((curve) => axes.shows(curve.style));
    if (slo != null) axes.drawYThreshold(slo, sloLabel(slo), SLO_STYLE);
    // The first series is drawn last, so that it is on top.
    for (const curve of reversed(shownCurves)) {
      const [lastQuantile, lastTime] = curve.points.at(-1);
      axes.drawLine(curve.points, curve.style);
      axes.drawMarker(lastQuantile, lastTime, curve.style, SMALL_MARKER_RADIUS);
      for (const [quantile, time] of curve.points) {
        axes.addHoverPoint(quantile, time, () => percentileTooltip(caption.name, shownCurves, quantile));
      }
    }
  });
}

/** Returns a tooltip with the time at one quantile of each curve that reaches it. */
function percentileTooltip(name, curves, hoveredQuantile) {
  const rows = [];
  for (const { label, style, points } of curves) {
    for (const [quantile, time] of points) {
      if (quantile === hoveredQuantile) rows.push({ label, value: formatMs(time), style });
    }
  }
  return { title: `${name}, p${formatNumber(hoveredQuantile * 100, 6)}`, rows };
}
