// Charts one figure over the values of two swept keys, as a grid of coloured cells.

const HEAT_MAP_ROW_HEIGHT = 34;
const MAX_HEAT_MAP_HEIGHT = 600;
/** The percentage of the accent colour in the worst and in the best cell. Text stays readable on both. */
const HEAT_RANGE = { worst: 7, best: 62 };

/** The option of the load's selector that takes each configuration at its own capacity. */
const AT_CAPACITY = { name: "at capacity", matches: (result) => result.capacity != null };

function scalarFigure(name, key, better) {
  return { name, better, read: (result) => result.metrics[key] };
}

/** Returns a timing's statistic as a figure. It has no value in a case with too few samples. */
function timingFigure(timing, statistic) {
  function read(result) {
    const distribution = result.metrics[metricKey(timing, result)];
    return distribution?.count >= statistic.minSamples ? distribution[statistic.key] : null;
  }
  return { name: `${timing.name} ${statistic.name}, ms`, better: "lower", read };
}

/** Returns the figures that the reader can choose from, each with the function that reads it from a case. */
function heatMapFigures(data) {
  const statistics = [STATISTICS.p50, STATISTICS.p90, STATISTICS.p99];
  const figures = [
    ...throughputRates(data).map(({ name, key }) => scalarFigure(name, key, "higher")),
    scalarFigure("goodput, requests/s", "goodput_per_s", "higher"),
    scalarFigure("cost per million output tokens", "cost_per_million_output_tokens", "lower"),
    ...timingsOfApi(data.cases).flatMap((timing) => statistics.map((statistic) => timingFigure(timing, statistic))),
  ];
  return figures.filter((figure) => data.cases.some((result) => figure.read(result) != null));
}

/** Returns the indexes of the swept keys that have more than one value. */
function varyingKeyIndexes({ dimensions }) {
  return [...dimensions.keys()].filter((index) => dimensions[index].is_swept && dimensions[index].values.length > 1);
}

function hasHeatMap(data) {
  return varyingKeyIndexes(data).length > 1 && heatMapFigures(data).length > 0;
}

/** Returns the contents of the section "Heat map". With more than two keys, the reader chooses the pair. */
function heatMapSection(data) {
  const indexes = varyingKeyIndexes(data);
  const pairName = (row, column) => `${data.dimensions[row].name} by ${data.dimensions[column].name}`;
  const pairs = indexes.flatMap((row) =>
    indexes.filter((column) => column > row).map((column) => ({ name: pairName(row, column), row, column })));
  if (pairs.length === 1) return heatMapOfPair(data, pairs[0]);
  return withSelectors([{ label: "Keys", options: pairs, initial: pairs[0] }], (pair) => heatMapOfPair(data, pair));
}

function heatMapOfPair(data, pair) {
  const figures = heatMapFigures(data);
  const loadOption = (name) => ({ name, matches: (result) => result.name === name });
  const loads = unique(sortedByLoad(data.cases).map((result) => result.name)).map(loadOption);
  const hasCapacity = data.cases.some(AT_CAPACITY.matches);
  const otherIndexes = [...data.dimensions.keys()].filter((index) => index !== pair.row && index !== pair.column);
  const choices = [
    { label: "Figure", options: figures, initial: figures[0] },
    hasCapacity
      ? { label: "Load", options: [AT_CAPACITY, ...loads], initial: AT_CAPACITY }
      : { label: "Load", options: loads, initial: loads.at(-1) },
    ...otherIndexes.map((index) => valueChoice(data, index)),
  ];

  return withSelectors(choices, (figure, load, ...others) => {
    const coordinates = [];
    otherIndexes.forEach((index, position) => (coordinates[index] = others[position].value));
    const cells = heatMapCells(data, { pair, figure, load, coordinates });
    return [
      note(
        `A stronger colour is better, which here is ${figure.better}.`,
        load === AT_CAPACITY && "Each cell is at the highest load that passed there.",
        cells.some((cell) => cell.text.endsWith("*")) && "* No higher load failed, so the capacity may be higher.",
        cells.some((cell) => cell.text.endsWith("✗")) && "✗ The case did not pass.",
      ),
      figureStack([heatMapFigure(data, cells, { pair, figure, load })]),
    ];
  });
}

/** Returns a cell for each pair of values. `coordinates` has the values of the dimensions that are not drawn. */
function heatMapCells(data, { pair, figure, load, coordinates }) {
  const cells = [];
  data.dimensions[pair.row].values.forEach((rowValue, row) => {
    data.dimensions[pair.column].values.forEach((columnValue, column) => {
      const wanted = Object.assign([...coordinates], { [pair.row]: rowValue, [pair.column]: columnValue });
      const isHere = (item) => item.coordinates.every((value, index) => value === wanted[index]);
      const results = data.cases.filter(isHere);
      const result = results.find(load.matches);
      const value = result ? figure.read(result) : null;

      let text = "not measured";
      if (value != null) text = formatNumber(value) + cellSuffix(result, load);
      else if (data.failed_points.some(isHere)) text = "failed";
      else if (load === AT_CAPACITY && results.length > 0 && !result) text = "none passed";
      cells.push({ row, column, rowValue, columnValue, result, value, text });
    });
  });
  return cells;
}

function cellSuffix(result, load) {
  if (result.missed) return " ✗";
  return load === AT_CAPACITY && !result.capacity.limit_found ? " *" : "";
}

/** Returns the function that gives a cell its style. */
function heatStyles(cells, figure) {
  const values = cells.map((cell) => cell.value).filter((value) => value != null);
  // The colours span at least a tenth of the highest value, so that differences within noise look alike.
  const span = Math.max(maxOf(values) - minOf(values), maxOf(values) / 10) || 1;
  const best = figure.better === "higher" ? maxOf(values) : minOf(values);
  return ({ value, text }) => {
    if (text === "failed") return { color: "color-mix(in srgb, var(--bad) 25%, var(--card))" };
    if (value == null) return { color: "var(--card)" };
    const percent = HEAT_RANGE.best - ((HEAT_RANGE.best - HEAT_RANGE.worst) * Math.abs(value - best)) / span;
    return { color: `color-mix(in srgb, var(--heat) ${percent.toFixed(1)}%, var(--card))` };
  };
}

function heatMapFigure(data, cells, { pair, figure, load }) {
  const rows = data.dimensions[pair.row];
  const columns = data.dimensions[pair.column];
  const chart = {
    xScale: categoryScale(columns.name, columns.values.map(truncateLabel)),
    yScale: { ...categoryScale(rows.name, rows.values.map(truncateLabel)), downward: true },
    height: Math.min(rows.values.length * HEAT_MAP_ROW_HEIGHT, MAX_HEAT_MAP_HEIGHT),
    table: () => [
      [rows.name, columns.name, "case", figure.name],
      ...cells.map((cell) => [cell.rowValue, cell.columnValue, cell.result?.name, cell.value]),
    ],
  };
  const styleOf = heatStyles(cells, figure);

  return chartFigure({ kind: "heat-map", name: figure.name, detail: load.name }, chart, (axes) => {
    for (const cell of cells) {
      const xRange = [cell.column - 0.5, cell.column + 0.5];
      const yRange = [cell.row - 0.47, cell.row + 0.47];
      axes.drawBar(xRange, yRange, styleOf(cell), { gap: 2 });
      axes.labelBar(xRange, yRange, cell.text);
      axes.addHoverBand({ xRange, yRange }, () => ({
        title: `${rows.name}=${cell.rowValue} ${columns.name}=${cell.columnValue}`,
        rows: [{ label: [figure.name, cell.result?.name].filter(Boolean).join(" at "), value: cell.text }],
      }));
    }
  });
}
