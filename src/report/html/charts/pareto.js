// Charts throughput per device against speed per user, with the cases that no other case beats in both.

const FRONT_STYLE = { color: "var(--text)", dash: "dashed", key: "front" };
const OTHERS_STYLE = { color: "var(--axis)", shape: 0, key: "others" };
const PARETO_PLOT_HEIGHT = 300;
/** With more points than this, only those of the front are labelled. */
const MAX_LABELLED_POINTS = 8;

/** Returns the metric of the y axis. It is per device only if the number of devices is known for every case. */
function paretoThroughput(data) {
  const measured = data.cases.filter((result) => result.metrics.output_tokens_per_s != null);
  const knowsDevices = measured.every((result) => result.metrics.output_tokens_per_s_per_device != null);
  return knowsDevices
    ? { key: "output_tokens_per_s_per_device", name: "output tokens/s per device", title: "Throughput per device" }
    : { key: "output_tokens_per_s", name: "output tokens/s", title: "Throughput" };
}

/** Returns a point for each case that has both figures. */
function paretoPoints(data, throughput) {
  const point = (result) =>
    ({ result, x: result.metrics.output_tokens_per_s_per_user?.p50, y: result.metrics[throughput.key] });
  return data.cases.map(point).filter(({ x, y }) => x != null && y != null);
}

function hasParetoChart(data) {
  return paretoPoints(data, paretoThroughput(data)).length > 1;
}

/** Returns whether a case may be on the front. A doubt, such as buffered replies, can flatter it. */
function isEligible({ result }) {
  return !result.missed && !result.doubted;
}

/** Returns the eligible points that no other one beats in both figures, from left to right. */
function paretoFront(points) {
  const fastestFirst = points.filter(isEligible).sort((a, b) => b.x - a.x || b.y - a.y);
  const front = [];
  for (const point of fastestFirst) {
    if (front.length === 0 || point.y > front.at(-1).y) front.push(point);
  }
  return reversed(front);
}

/** Returns the configurations that get a colour: all if there are enough colours, and else those of the front. */
function coloredConfigurations(data, front) {
  const all = configurationsOf(data.cases);
  if (all.length <= VARIANT_COLOR_COUNT) return all;
  return configurationsOf(reversed(front).map((point) => point.result)).slice(0, VARIANT_COLOR_COUNT);
}

/**
 * Returns the contents of the section "Throughput and speed".
 * @param {ReportData} data
 * @param throughput What `paretoThroughput` returns for the whole run.
 */
function paretoSection(data, throughput) {
  const points = paretoPoints(data, throughput);
  if (points.length === 0) return emptySection("None of these cases has both figures.");

  const front = paretoFront(points);
  const colored = coloredConfigurations(data, front);
  const coloredData = { ...data, cases: data.cases.filter((result) => colored.includes(result.configuration)) };
  const seriesList = configurationSeries(coloredData, coloredData.cases);
  for (const point of points) {
    const series = seriesList.find((candidate) => firstResult(candidate).configuration === point.result.configuration);
    point.style = series?.style ?? OTHERS_STYLE;
  }

  const entries = [
    ...legendEntries(seriesList),
    points.some((point) => point.style === OTHERS_STYLE) && { label: "other configurations", style: OTHERS_STYLE },
    front.length > 1 && { label: "Pareto front", style: FRONT_STYLE },
    !points.every(isEligible) &&
      { label: "did not pass, or is in doubt", style: { ...NEUTRAL_STYLE, hollow: true } },
  ];
  return [
    note(
      "Each point is a case. Higher and further right is better.",
      front.length > 1 && "The front joins the cases that no other beats in both, leaving out the hollow ones.",
      "Speed per user is the median of 1000 / TPOT, so it leaves out the wait for the first token.",
      throughput.key === "output_tokens_per_s" && "Set cost.devices to see the throughput per device.",
    ),
    legend(entries.filter(Boolean)),
    figureStack([paretoFigure(points, front, throughput)]),
  ];
}

function paretoFigure(points, front, throughput) {
  const caption = { kind: "pareto", name: `${throughput.title} against speed per user` };
  const row = (point) =>
    [point.result.configuration, point.result.name, point.x, point.y, isEligible(point), front.includes(point)];
  const headings = ["series", "case", "output_tokens_per_s_per_user.p50", throughput.key, "eligible", "on the front"];
  const chart = {
    xScale: fittedScale("output tokens/s per user", points.map((point) => point.x)),
    yScale: zeroBasedScale(throughput.name, points.map((point) => point.y)),
    height: PARETO_PLOT_HEIGHT,
    table: () => [headings, ...points.map(row)],
  };
  const others = points.filter((point) => !front.includes(point));

  return chartFigure(caption, chart, (axes) => {
    const isShown = (point) => axes.shows(point.style);
    axes.drawLine(front.map(({ x, y }) => [x, y]), FRONT_STYLE);
    // The front is drawn last, so that it is on top, and labelled first, so that its labels find room.
    for (const point of [...others, ...front].filter(isShown)) {
      const radius = front.includes(point) ? MARKER_RADIUS + 1 : MARKER_RADIUS - 0.5;
      axes.drawMarker(point.x, point.y, { ...point.style, hollow: !isEligible(point) }, radius);
      axes.addHoverPoint(point.x, point.y, () => paretoTooltip(point, throughput));
    }
    const labelled = points.length > MAX_LABELLED_POINTS ? front : [...front, ...others];
    for (const point of labelled.filter(isShown)) axes.labelMarker(point.x, point.y, point.result.name);
  });
}

function paretoTooltip({ result, x, y }, throughput) {
  const { cost_per_million_output_tokens: cost, good_ratio: goodRatio } = result.metrics;
  const ttft = result.metrics[metricKey(TIMINGS[0], result)];
  const rows = [
    { label: throughput.name, value: formatNumber(y) },
    { label: "output tokens/s per user", value: formatNumber(x) },
    ttft != null && { label: `${timingName(TIMINGS[0], [result])}, p50`, value: formatMs(ttft.p50) },
    cost != null && { label: "cost per million output tokens", value: formatNumber(cost) },
    goodRatio != null && { label: "within the SLO", value: formatPercent(goodRatio) },
  ];
  return { title: resultTitle(result), rows: rows.filter(Boolean) };
}
