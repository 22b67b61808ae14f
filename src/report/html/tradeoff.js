// Latency against throughput, across the cases.

/** The statistic to open with: p90 if every case has the samples for it, else the median. */
function defaultStatistic(data) {
  const enough = data.cases.every((run) => (run.metrics.latency_ms?.count ?? Infinity) >= 10);
  return STATISTICS.find(({ key }) => key === (enough ? "p90" : "p50"));
}

/** A member's place on the chart, or null if either figure was not measured. */
function tradeOffPoint({ run, source }, timing, statistic, rate) {
  const distribution = source.metrics[seriesKey(timing, run)];
  const [x, y] = [source.metrics[rate.key], distribution?.[statistic.key]];
  if (x == null || y == null) return null;
  return { run, source, x, y, count: distribution.count, scant: distribution.count < statistic.needs };
}

function tradeOffTip(line, { run, source, x, y, count, scant }, timing, statistic, rate) {
  const { error_rate: failed, good_ratio: good, goodput_per_s: goodput } = source.metrics;
  const rows = [
    [`${timingName(timing, [run])}, ${statistic.name}`, ms(y)],
    [rate.name, number(x)],
    ["samples", number(count) + (scant ? `, too few for a ${statistic.name}` : "")],
    // The baseline may have had other SLOs than the one that is drawn.
    !line.baseline && good != null && ["within the SLO", percent(good)],
    !line.baseline && goodput != null && ["goodput, requests/s", number(goodput)],
    failed > 0 && ["failed", percent(failed)],
  ];
  return { title: line.baseline ? `${source.name} · ${line.label}` : caseTitle(source), rows: rows.filter(Boolean) };
}

/** Splits points into the stretches that a line may join: not over a missing case, nor two kinds of loop. */
function stretches(points) {
  const found = [];
  points.forEach((point, index) => {
    if (!point) return;
    if (points[index - 1]?.run.open !== point.run.open) found.push([]);
    found.at(-1).push([point.x, point.y]);
  });
  return found;
}

function tradeOffFigure(data, { timing, lines, points }, statistic, rate) {
  const slo = data.slo?.[timing.key];
  const options = {
    kind: "latency-throughput",
    name: timingName(timing, data.cases),
    detail: timing.long,
    height: points.length > 1 ? 220 : 130,
    x: Plot.fromZero(rate.name, points.map(({ x }) => x)),
    y: timeScale(`${statistic.name}, ms`, points.map(({ y }) => y), slo),
  };
  return Plot.figure(options, (frame) => {
    drawSlo(frame, "y", slo);
    for (const line of [...lines].reverse()) {
      for (const stretch of stretches(line.points)) frame.line(stretch, line.pen);
      for (const point of line.points.filter(Boolean)) {
        frame.point(point.x, point.y, { ...line.pen, hollow: point.scant }, points.length > 24 ? 2.5 : 3.5);
      }
    }
    for (const line of lines) {
      for (const point of line.points.filter(Boolean)) {
        frame.hoverPoint(point.x, point.y, () => tradeOffTip(line, point, timing, statistic, rate));
      }
    }
    for (const { x, y, run, source } of points) {
      if (run === source) frame.label(x, y, points.length === 1 ? ms(y) : run.name);
    }
  });
}

function latencyThroughput(data, statistic, rate) {
  const series = allSeries(data, data.cases);
  const plots = TIMINGS.map((timing) => {
    const place = (member) => tradeOffPoint(member, timing, statistic, rate);
    const lines = series.map((one) => ({ ...one, points: one.members.map(place) }));
    return { timing, lines, points: lines.flatMap((line) => line.points).filter(Boolean) };
  });
  const hasOwn = ({ points }) => points.some(({ run, source }) => run === source);
  const shown = plots.filter(hasOwn);
  if (shown.length === 0) return nothingTimed(data.cases);

  const points = shown.flatMap((plot) => plot.points);
  const absent = data.cases.filter((run) => !points.some(({ source }) => source === run));
  const scant = [`too few samples for a ${statistic.name}`, { ...NEUTRAL, hollow: true }];
  return [
    note(
      "Each point is a case, over its successful requests. Lower and further right is better.",
      series.some(({ members }) => members.length > 1) && "Lines join cases in order of load.",
      fromDueNote(data.cases),
      unmeasured(plots.filter((plot) => !hasOwn(plot)).map((plot) => plot.timing)),
      absent.length > 0 && `Left out, having no timings: ${listed(absent.map(caseTitle))}.`,
    ),
    Plot.legend([...keys(series), ...(points.some((point) => point.scant) ? [scant] : [])]),
    panels(shown.map((plot) => tradeOffFigure(data, plot, statistic, rate))),
  ];
}
