// The entry point of a history's page. It draws each metric of each case over the runs.

/** With more cases than this, a history shows one at a time. */
const MAX_CASES_AT_ONCE = 4;
/** A series with more runs than this has small markers and no intervals, which would hide each other. */
const MAX_RUNS_WITH_INTERVALS = 150;
/** An axis covers at least this share of its highest value, so that steady runs do not look noisy. */
const MIN_AXIS_SHARE = 0.1;

const RUN_STYLE = { color: "var(--variant-0)", shape: 0, key: "runs" };
const INTERVAL_STYLE = { color: "color-mix(in srgb, var(--variant-0) 35%, transparent)", key: "intervals" };
const LEVEL_STYLE = { color: "var(--text)", key: "level" };
const EFFECT_COLORS = { worse: "var(--bad)", better: "var(--good)" };

const changeStyle = (kind, effect) => ({ color: EFFECT_COLORS[effect], dash: kind === "step" ? "dashed" : undefined });

function runTooltip({ run, value, level, interval }) {
  const rows = [
    { label: "value", value: formatNumber(value, 4), style: RUN_STYLE },
    interval && { label: "95% interval", value: interval.map((end) => formatNumber(end, 4)).join(" to ") },
    { label: "level", value: formatNumber(level, 4), style: LEVEL_STYLE },
    { label: "start", value: `${run.start} UTC` },
    { label: "verdict", value: run.verdict },
    ...Object.entries(run.tags).map(([key, text]) => ({ label: `${key}=${text}`, value: "" })),
  ];
  return { title: `Run ${run.number}: ${run.label}`, rows: rows.filter(Boolean) };
}

/** Returns the scale of a series. The wide interval of a noisy run may reach beyond it, so that it flattens no step. */
function valueScale(points) {
  const values = points.flatMap((point) => [point.value, point.level]);
  const spread = Math.max(maxOf(values) - minOf(values), maxOf(values) * MIN_AXIS_SHARE);
  const middle = (minOf(values) + maxOf(values)) / 2;
  return linearScale("", Math.max(middle - 0.8 * spread, 0), middle + 0.8 * spread);
}

/** Draws the level as a line that breaks at each step, and marks each change. */
function drawCourse(axes, points, changes, runs) {
  let line = [];
  for (const { run, level } of points) {
    const step = changes.find((change) => change.kind === "step" && runs[change.to] === run);
    if (step) {
      axes.drawLine(line, LEVEL_STYLE);
      line = [];
    }
    line.push([run.number, level]);
  }
  axes.drawLine(line, LEVEL_STYLE);

  for (const { kind, from, to, size, effect } of changes) {
    if (kind === "step") {
      axes.drawXThreshold(runs[to].number - 0.5, size, changeStyle(kind, effect));
    } else {
      const slope = points.filter(({ run }) => run.number >= runs[from].number && run.number <= runs[to].number);
      axes.drawLine(slope.map(({ run, level }) => [run.number, level]), changeStyle(kind, effect));
    }
  }
}

function seriesFigure(series, runs, xScale) {
  const creeps = series.changes.filter((change) => change.kind === "creep").map((change) => `creep ${change.size}`);
  const details = [series.case, ...creeps, series.left_out > 0 && `${formatCount(series.left_out, "run")} left out`];
  const caption = { kind: "history", name: series.metric, detail: details.filter(Boolean).join(", ") };
  if (series.values.length === 0) return textFigure(caption, "No run has a sound figure.");

  const points = series.values.map(([index, value, level, interval]) => ({ run: runs[index], value, level, interval }));
  const isCrowded = points.length > MAX_RUNS_WITH_INTERVALS;
  const table = () => [
    ["run", "folder", "start", series.metric, "low", "high", "level"],
    ...points.map(({ run, value, interval, level }) =>
      [run.number, run.label, run.start, value, interval?.[0], interval?.[1], level]),
  ];
  const yScale = { ...valueScale(points), title: series.metric };
  return chartFigure(caption, { xScale, yScale, table }, (axes) => {
    for (const point of points) {
      const x = point.run.number;
      if (point.interval && !isCrowded) axes.drawLine(point.interval.map((end) => [x, end]), INTERVAL_STYLE);
      axes.drawMarker(x, point.value, RUN_STYLE, isCrowded ? 1 : SMALL_MARKER_RADIUS);
      axes.addHoverPoint(x, point.value, () => runTooltip(point));
    }
    drawCourse(axes, points, series.changes, runs);
  });
}

/** Returns the section that charts the metrics of one case. All its charts cover the same runs. */
function caseSection(seriesList, runs) {
  const numbers = seriesList.flatMap((series) => series.values.map(([index]) => runs[index].number));
  const xScale = linearScale("run", minOf(numbers) - 0.5, maxOf(numbers) + 0.5, { integerTicks: true });
  const changes = seriesList.flatMap((series) => series.changes);
  const styles = new Map(changes.map(({ kind, effect }) => [`${kind} for the ${effect}`, changeStyle(kind, effect)]));
  const entries = [
    { label: "a run's mean", style: RUN_STYLE },
    { label: "its 95% interval", style: INTERVAL_STYLE },
    { label: "level", style: LEVEL_STYLE },
    ...[...styles].map(([label, style]) => ({ label, style })),
  ];
  const figures = seriesList.map((series) => seriesFigure(series, runs, xScale));
  return html("section", {}, html("h3", {}, seriesList[0].case), legend(entries), figureGrid(figures));
}

/** Returns the charts of one history. If it has many cases, a selector starts at the first that changed. */
function historyCharts(seriesList, runs) {
  const options = unique(seriesList.map((series) => series.case)).map((name) => ({ name }));
  const sectionOf = ({ name }) => caseSection(seriesList.filter((series) => series.case === name), runs);
  if (options.length <= MAX_CASES_AT_ONCE) return options.map(sectionOf);

  const changedCase = seriesList.find((series) => series.changes.length > 0)?.case;
  const initial = options.find(({ name }) => name === changedCase) ?? options[0];
  const container = html("div", {}, sectionOf(initial));
  const showCase = (option) => replaceContents(container, [sectionOf(option)]);
  return [html("div", { class: "controls" }, selector({ label: "Case", options, initial }, showCase)), container];
}

function main() {
  const { runs, series } = JSON.parse(document.getElementById("data").textContent);
  setUpThemeButton();
  document.querySelectorAll(".history-charts").forEach((container, history) => {
    replaceContents(container, historyCharts(series.filter((one) => one.history === history), runs));
  });
  redrawOnResize(document.querySelector("main"));
}

main();
