// The percentile curves, histograms and lengths of one case. `runs` are its variants.

/** The timings that some variant has, and sentences on the timings, variants and requests that are missing. */
function timingsOf(runs) {
  const has = (run, timing) => run.metrics[seriesKey(timing, run)] != null;
  const timings = TIMINGS.filter((timing) => runs.some((run) => has(run, timing)));
  const absent = runs.filter((run) => !timings.some((timing) => has(run, timing)));
  const failures = runs
    .filter((run) => run.metrics.error_rate > 0 && !absent.includes(run))
    .map((run) => `${percent(run.metrics.error_rate)} of ${caseTitle(run)}`);
  const gaps = [
    failures.length > 0 && `Failed requests are not in these: ${listed(failures)}.`,
    unmeasured(TIMINGS.filter((timing) => !timings.includes(timing))),
    absent.length > 0 && `Left out, having no timings: ${listed(absent.map(caseTitle))}.`,
  ];
  return { timings, gaps };
}

/** "240 samples", or their range where the variants differ. */
function samples(runs, key) {
  const counts = runs.map((run) => run.metrics[key]?.count).filter(Boolean);
  const [low, high] = [least(counts), most(counts)];
  return low === high ? counted(low, "sample") : `${number(low)} to ${number(high)} samples`;
}

function percentileFigure(data, runs, series, timing) {
  const key = seriesKey(timing, runs[0]);
  const options = { kind: "percentiles", name: timingName(timing, runs), detail: samples(runs, key) };
  const curves = series
    .map((one) => ({ ...one, points: one.members[0].source.curves[key] ?? [] }))
    .filter(({ points }) => points.length > 0);
  const points = curves.flatMap((curve) => curve.points);
  if (points.length === 0) return Plot.statement(options, "Too few samples for a curve.");
  if (points.length === 1 && !curves[0].baseline) {
    const { count, min } = curves[0].members[0].source.metrics[key];
    if (count === 1) return Plot.statement(options, `The only sample is ${ms(min)}.`);
  }

  const slo = data.slo?.[timing.key];
  const x = Plot.percentile("percentile", most(points.map(([p]) => p)));
  const y = timeScale("ms", points.map(([, value]) => value), slo);
  const tipAt = (p) => ({
    title: `${options.name}, p${number(p * 100, 6)}`,
    rows: curves.flatMap(({ label, pen, points }) =>
      points.filter(([other]) => other === p).map(([, value]) => [label, ms(value), pen])),
  });
  return Plot.figure({ ...options, x, y }, (frame) => {
    drawSlo(frame, "y", slo);
    for (const { pen, points } of [...curves].reverse()) {
      frame.line(points, pen);
      frame.point(...points.at(-1), pen, 2.5);
      for (const [p, value] of points) frame.hoverPoint(p, value, () => tipAt(p));
    }
  });
}

function percentiles(data, runs) {
  const { timings, gaps } = timingsOf(runs);
  if (timings.length === 0) return nothingTimed(runs);
  const series = allSeries(data, runs).map(withoutShape);
  return [
    note(
      "The time within which each share of the samples fell. A curve ends where its samples run out.",
      fromDueNote(runs),
      ...gaps,
    ),
    Plot.legend(keys(series)),
    panels(timings.map((timing) => percentileFigure(data, runs, series, timing))),
  ];
}

// Histograms

/** A bin's range, with the digits that tell its edges apart. */
function binRange([low, high], unit) {
  if (low === high) return `${number(low)} ${unit}`;
  const digits = Plot.clamp(Math.ceil(Math.log10(high / (high - low))) + 1, 3, 12);
  return `${number(low, digits)} to ${number(high, digits)} ${unit}`;
}

/** The histogram of `key`, in shares, so that variants with unequal counts compare. */
function histogramFigure(runs, series, { kind, name, key, unit, slo }) {
  const options = { kind, name, detail: samples(runs, key) };
  const layers = series
    .map((one) => ({ ...one, ...one.members[0].source.histograms[key] }))
    .map((layer) => ({ ...layer, total: (layer.bins ?? []).reduce((sum, bin) => sum + bin[2], 0) }))
    .filter(({ total }) => total > 0);
  if (layers.length === 0) return Plot.statement({ kind, name }, "Not measured.");

  const bins = layers.flatMap((layer) => layer.bins);
  const [low, high] = [least(bins.map((bin) => bin[0])), most(bins.map((bin) => bin[1]))];
  if (low === high) {
    const subject = layers.length === 1 && layers[0].total === 1 ? "The only sample" : "Every sample";
    return Plot.statement(options, `${subject} is ${unit === "ms" ? ms(low) : counted(low, "token")}.`);
  }

  // A bin of tokens includes both of its edges, so it is drawn half a token wider on each side.
  const whole = unit === "tokens";
  const span = ([from, to]) => (whole ? [from - 0.5, to + 0.5] : [from, to]);
  const [from, to] = span([low, high]);
  const x = layers[0].log && from > 0 ? Plot.logarithmic(unit, from, to) : Plot.linear(unit, from, to, { whole });
  const steps = ({ bins, total }) => bins.map((bin) => [...span(bin), (100 * bin[2]) / total]);
  const y = Plot.fromZero("% of samples", layers.flatMap(steps).map((step) => step[2]));
  const tipAt = (index) => ({
    title: binRange(layers[0].bins[index], unit),
    rows: layers.map(({ label, pen, bins, total }) => {
      const count = bins[index][2];
      return [label, `${number(count)} of ${number(total)}, ${percent(count / total)}`, pen];
    }),
  });
  return Plot.figure({ ...options, x, y, height: 150 }, (frame) => {
    if (layers.length > 1) {
      for (const layer of [...layers].reverse()) frame.steps(steps(layer), layer.pen);
    } else {
      for (const [left, right, share] of steps(layers[0])) {
        if (share > 0) frame.bar([left, right], [0, share], layers[0].pen, 1);
      }
    }
    drawSlo(frame, "x", slo);
    layers[0].bins.forEach((bin, index) => frame.hoverBand(span(bin), null, () => tipAt(index)));
  });
}

function histograms(data, runs) {
  const { timings, gaps } = timingsOf(runs);
  if (timings.length === 0) return nothingTimed(runs);
  const series = variantSeries(data, runs).map(withoutShape);
  const figures = timings.map((timing) => histogramFigure(runs, series, {
    kind: "histogram",
    name: timingName(timing, runs),
    key: seriesKey(timing, runs[0]),
    unit: "ms",
    slo: data.slo?.[timing.key],
  }));
  return [
    note("The share of the samples in each range of times.", data.baseline && "The baseline is not drawn.", ...gaps),
    Plot.legend(keys(series)),
    panels(figures),
  ];
}

function lengths(data, runs) {
  const measured = [{ key: "input_tokens", name: "Input" }, { key: "output_tokens", name: "Output" }];
  if (!runs.some((run) => measured.some(({ key }) => run.histograms[key]))) {
    return empty("No request succeeded, so there are no lengths to plot.");
  }
  const series = variantSeries(data, runs).map(withoutShape);
  return [
    note(
      "Tokens in each successful request, by the server's count where it gave one.",
      runs.length > 1 && "Variants with the same lengths cover each other.",
    ),
    Plot.legend(keys(series)),
    panels(measured.map((one) => histogramFigure(runs, series, { ...one, kind: "lengths", unit: "tokens" }))),
  ];
}
