// Charts the histograms of one case: of each timing, and of the input and output lengths.

const LENGTH_METRICS = [
  { key: "input_tokens", name: "Input" },
  { key: "output_tokens", name: "Output" },
];

/**
 * Returns the contents of the section "Histograms".
 * @param {ReportData} data
 * @param {CaseResult[]} results The results of one case, one for each configuration.
 */
function timingHistogramsSection(data, results) {
  const timings = measuredTimings(results);
  if (timings.length === 0) return noTimingsSection(results);

  const seriesList = configurationSeries(data, results).map(withoutMarkerShape);
  const figures = timings.map((timing) => histogramFigure(results, seriesList, {
    kind: "histogram",
    name: timingName(timing, results),
    key: metricKey(timing, results[0]),
    unit: "ms",
    slo: sloLimit(data, timing),
  }));
  return [
    note(
      "The share of the samples in each range of times.",
      data.baseline && "The baseline is not drawn.",
      ...missingDataSentences(results),
    ),
    legend(legendEntries(seriesList)),
    figureGrid(figures),
  ];
}

/** Returns the contents of the section "Workload lengths", from the same arguments as `timingHistogramsSection`. */
function lengthHistogramsSection(data, results) {
  const hasLengths = results.some((result) => LENGTH_METRICS.some(({ key }) => result.histograms[key]));
  if (!hasLengths) return emptySection("No request succeeded, so there are no lengths to plot.");

  const seriesList = configurationSeries(data, results).map(withoutMarkerShape);
  const lengths = LENGTH_METRICS.filter(({ key }) => key !== "output_tokens" || !results.some(isBatchResult));
  const figures = lengths.map(({ key, name }) =>
    histogramFigure(results, seriesList, { kind: "lengths", name, key, unit: "tokens" }));
  return [
    note(
      "Tokens in each successful request, by the server's count where it gave one.",
      results.length > 1 && "Configurations with the same lengths cover each other.",
    ),
    legend(legendEntries(seriesList)),
    figureGrid(figures),
  ];
}

/**
 * Returns a figure with each series' histogram of one metric. Heights are percentages, so that variants with different
 * numbers of samples can be compared. All variants of a case have the same bins.
 * @param {CaseResult[]} results
 * @param {Series[]} seriesList
 * @param {{kind: string, name: string, key: string, unit: "ms" | "tokens", slo?: ?number}} options `key` is the metric.
 */
function histogramFigure(results, seriesList, { kind, name, key, unit, slo }) {
  const histograms = seriesList.map((series) => readHistogram(series, key, unit)).filter(({ total }) => total > 0);
  if (histograms.length === 0) return textFigure({ kind, name }, "Not measured.");

  const caption = { kind, name, detail: formatSampleCount(results, key) };
  const allBins = histograms.flatMap((histogram) => histogram.bins);
  const low = minOf(allBins.map((bin) => bin.low));
  const high = maxOf(allBins.map((bin) => bin.high));
  if (low === high) return textFigure(caption, describeConstantSamples(histograms, low, unit));

  const [from, to] = drawnRange({ low, high }, unit);
  const isLogarithmic = histograms[0].isLogarithmic && from > 0;
  const integerTicks = unit === "tokens";
  const xScale = isLogarithmic ? logScale(unit, from, to) : linearScale(unit, from, to, { integerTicks });
  const allSteps = histograms.flatMap((histogram) => histogramSteps(histogram, unit));
  const yScale = zeroBasedScale("% of samples", allSteps.map((step) => step.value));
  const table = () => [
    ["series", `from (${unit})`, `to (${unit})`, "samples"],
    ...histograms.flatMap(({ label, bins }) => bins.map((bin) => [label, bin.low, bin.high, bin.count])),
  ];

  return chartFigure(caption, { xScale, yScale, height: SHORT_PLOT_HEIGHT, table }, (axes) => {
    drawHistograms(axes, histograms, unit);
    if (slo != null) axes.drawXThreshold(slo, sloLabel(slo), SLO_STYLE);
    histograms[0].bins.forEach((bin, index) => {
      axes.addHoverBand({ xRange: drawnRange(bin, unit) }, () => histogramTooltip(histograms, index, unit));
    });
  });
}

/** Works out the edges of a stored histogram's bins. A bin of tokens includes both of its edges. */
function binsOf({ log, low, high, counts }, unit) {
  const gap = unit === "tokens" ? 1 : 0;
  const edge = (index) =>
    log ? low * (high / low) ** (index / counts.length) : low + ((high + gap - low) * index) / counts.length;
  return counts.map((count, index) => ({ low: edge(index), high: edge(index + 1) - gap, count }));
}

/** Returns a series' histogram of one metric. Its `total` is zero if the metric was not measured. */
function readHistogram(series, key, unit) {
  const stored = firstResult(series).histograms[key];
  const bins = stored ? binsOf(stored, unit) : [];
  const total = bins.reduce((sum, bin) => sum + bin.count, 0);
  return { label: series.label, style: series.style, isLogarithmic: stored?.log, bins, total };
}

/** Returns the sentence that replaces a histogram whose samples all have one value. */
function describeConstantSamples(histograms, value, unit) {
  const subject = histograms.length === 1 && histograms[0].total === 1 ? "The only sample" : "Every sample";
  return `${subject} is ${unit === "ms" ? formatMs(value) : formatCount(value, "token")}.`;
}

/** Returns the [from, to] range that a bin is drawn over. A bin of tokens includes both edges, so it is widened. */
function drawnRange({ low, high }, unit) {
  return unit === "tokens" ? [low - 0.5, high + 0.5] : [low, high];
}

/** Returns a step for each bin, whose value is the bin's percentage of the samples. */
function histogramSteps({ bins, total }, unit) {
  return bins.map((bin) => {
    const [from, to] = drawnRange(bin, unit);
    return { from, to, value: (100 * bin.count) / total };
  });
}

/** Draws a single histogram as bars, and several as step lines with the first on top. */
function drawHistograms(axes, histograms, unit) {
  if (histograms.length === 1) {
    const [histogram] = histograms;
    for (const { from, to, value } of histogramSteps(histogram, unit)) {
      if (value > 0) axes.drawBar([from, to], [0, value], histogram.style, { gap: 1 });
    }
    return;
  }
  for (const histogram of reversed(histograms)) {
    axes.drawSteps(histogramSteps(histogram, unit), histogram.style, { filled: true });
  }
}

function histogramTooltip(histograms, binIndex, unit) {
  const rows = histograms.map(({ label, style, bins, total }) => {
    const { count } = bins[binIndex];
    return { label, value: `${formatNumber(count)} of ${formatNumber(total)}, ${formatPercent(count / total)}`, style };
  });
  return { title: formatBinRange(histograms[0].bins[binIndex], unit), rows };
}

/** Formats a bin's range, with enough digits to tell its edges apart. */
function formatBinRange({ low, high }, unit) {
  if (low === high) return `${formatNumber(low)} ${unit}`;
  const digits = clamp(Math.ceil(Math.log10(high / (high - low))) + 1, 3, 12);
  return `${formatNumber(low, digits)} to ${formatNumber(high, digits)} ${unit}`;
}
