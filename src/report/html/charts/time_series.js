// Charts the throughput of one case over time, with a step line for each configuration.

const TIME_SERIES_RATES = [
  { key: "output_tokens_per_s", name: "Output tokens", unit: "tokens/s" },
  { key: "requests_per_s", name: "Successful requests", unit: "requests/s" },
  { key: "failed_per_s", name: "Failed requests", unit: "requests/s" },
  { key: "abandoned_per_s", name: "Abandoned requests", unit: "requests/s" },
];

/**
 * Returns the contents of the section "Throughput over time". A rate that is always zero gets no chart.
 * @param {ReportData} data
 * @param {CaseResult[]} results The results of one case, one for each configuration.
 */
function timeSeriesSection(data, results) {
  const isEverPositive = (rate) => results.some((result) => result.throughput[rate.key]?.some((value) => value > 0));
  const rates = TIME_SERIES_RATES.filter(isEverPositive);
  if (rates.length === 0) return emptySection("There is no throughput over time to plot.");

  const seriesList = configurationSeries(data, results).map(withoutMarkerShape);
  const hasNoSuccess = !rates.some((rate) => rate.key === "requests_per_s");
  return [
    note(
      "The mean rate within each step of time.",
      firstRepeatSentence(results),
      hasNoSuccess && "No request succeeded.",
    ),
    legend(legendEntries(seriesList)),
    figureGrid(rates.map((rate) => timeSeriesFigure(seriesList, rate))),
  ];
}

function timeSeriesFigure(seriesList, rate) {
  const lines = seriesList.map((series) => readTimeSeries(series, rate)).filter((line) => line.steps.length > 0);
  const allSteps = lines.flatMap((line) => line.steps);
  const stepEnds = allSteps.map((step) => step.to);

  const caption = { kind: "throughput", name: rate.name, detail: `in steps of ${stepSizeLabels(lines).join(", ")} s` };
  const layout = {
    xScale: linearScale("seconds from the case's start", 0, maxOf(stepEnds)),
    yScale: zeroBasedScale(rate.unit, allSteps.map((step) => step.value)),
    height: SHORT_PLOT_HEIGHT,
    table: () => [
      ["series", "from (s)", "to (s)", rate.key],
      ...lines.flatMap(({ label, steps }) => steps.map(({ from, to, value }) => [label, from, to, value])),
    ],
  };
  // Variants may have steps of different sizes, so the hover bands are cut at the edges of every variant's steps.
  const edges = unique([0, ...stepEnds]).sort((a, b) => a - b);

  return chartFigure(caption, layout, (axes) => {
    // The first series is drawn last, so that it is on top.
    for (const line of reversed(lines)) {
      axes.drawSteps(line.steps, line.style, { filled: lines.length === 1 });
    }
    for (let index = 1; index < edges.length; index++) {
      const xRange = [edges[index - 1], edges[index]];
      axes.addHoverBand({ xRange }, () => timeSeriesTooltip(lines, xRange, rate.unit));
    }
  });
}

/** Returns one rate of a series as a step line. */
function readTimeSeries(series, rate) {
  const { throughput } = firstResult(series);
  const stepSeconds = throughput.step_s;
  // A rate that is always zero is not stored.
  const values = throughput[rate.key] ?? Array(throughput.steps).fill(0);
  const steps = values.map((value, index) => ({ from: index * stepSeconds, to: (index + 1) * stepSeconds, value }));
  return { label: series.label, style: series.style, stepSeconds, steps };
}

/** Returns the distinct step sizes of the lines, formatted in seconds. */
function stepSizeLabels(lines) {
  return unique(lines.map((line) => formatNumber(line.stepSeconds)));
}

/** Returns a tooltip with each line's rate between two times. A line that ended earlier has no row. */
function timeSeriesTooltip(lines, [from, to], unit) {
  const middle = (from + to) / 2;
  const rows = [];
  for (const { label, style, stepSeconds, steps } of lines) {
    const step = steps[Math.floor(middle / stepSeconds)];
    if (step) rows.push({ label, value: `${formatNumber(step.value)} ${unit}`, style });
  }

  const formatTime = (seconds) => formatNumber(seconds, 4);
  const stepSizesDiffer = stepSizeLabels(lines).length > 1;
  const title = stepSizesDiffer ? `At ${formatTime(middle)} s` : `${formatTime(from)} to ${formatTime(to)} s`;
  return { title, rows };
}
