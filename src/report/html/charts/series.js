// Describes the report's data, and groups it into the series that the charts draw.
//
// Each chart file has a function that turns this data into the contents of one section of the page. Colour always
// stands for the variant, except in the request timeline.

/**
 * The JSON that `chart_data.rs` embeds in the page.
 * @typedef {object} ReportData
 * @property {Object<string, ?number> | null} slo The SLO's limits in milliseconds, by the key of their timing.
 * @property {CaseResult[]} cases
 * @property {{name: string, cases: CaseResult[]} | null} baseline
 */

/**
 * The result of one case on one variant. A baseline's results lack the fields from `histograms` on.
 * @typedef {object} CaseResult
 * @property {string} name
 * @property {string | null} variant The variant's name, or null in a run without variants.
 * @property {boolean} open Whether the load was an open loop.
 * @property {number} repeats
 * @property {object} metrics The case's `metrics`, as in `summary.json`.
 * @property {Object<string, number[][]>} curves The [quantile, value] points of each metric's percentile curve.
 * @property {Object<string, {log: boolean, bins: number[][]}>} histograms The [low, high, count] bins of each metric.
 * @property {{total: number, rows: Array[]}} timeline A sample of the requests of the first repeat.
 * @property {object} throughput Lists of rates in the first repeat, with one value every `step_s` seconds.
 * @property {object[]} ttft_by_turn The `ttft_ms` and the cached shares of each group of turns, in order.
 * @property {object[]} ttft_by_context The `ttft_ms` and the mean `input_tokens` of each range of prompt lengths.
 */

/**
 * The results of one variant, of this run or of the baseline, which are drawn in one style.
 * @typedef {object} Series
 * @property {string} label
 * @property {MarkStyle} style
 * @property {boolean} isBaseline
 * @property {{result: CaseResult, current: CaseResult}[]} members `result` is what is drawn, and `current` is the same
 *   case in this run. The two differ only in a baseline series.
 */

/** The timings that are charted. In an open loop, the SLO applies to `fromDueKey`, so that is charted instead. */
const TIMINGS = [
  { key: "ttft_ms", fromDueKey: "ttft_from_due_ms", name: "TTFT", description: "time to first token" },
  { key: "tpot_ms", name: "TPOT", description: "time per output token" },
  { key: "itl_ms", name: "ITL", description: "gap between output chunks" },
  { key: "latency_ms", fromDueKey: "latency_from_due_ms", name: "Latency", description: "time to last token" },
];
/** Embeddings and rerank have only a latency. */
const BATCH_TIMINGS = [{ ...TIMINGS.at(-1), description: "time to the whole reply" }];

/** The number of `--variant-N` colours in `style.css`. */
const VARIANT_COLOR_COUNT = 8;
const NEUTRAL_STYLE = { color: "var(--muted)", shape: 0 };
const SLO_STYLE = { color: "var(--bad)", dash: "dotted" };

/** A time axis is logarithmic if its longest time is more than this many times its shortest. */
const LOG_SCALE_RATIO = 40;
/** The factor by which a logarithmic axis extends beyond its values, at each end. */
const LOG_SCALE_PADDING = 1.4;
/** A linear axis leaves out an SLO that is more than this many times its longest time. */
const MAX_SLO_RATIO = 5;

// Timings

/** Returns whether a result is of embeddings or rerank, which generate no text. */
function isBatchResult(result) {
  return result.metrics.inputs_per_s != null;
}

/** Returns the timings that the API of the results has. */
function timingsOfApi(results) {
  return results.some(isBatchResult) ? BATCH_TIMINGS : TIMINGS;
}

/** Returns the key of the metric that is charted for a timing. A baseline is read with the key of the current case. */
function metricKey(timing, result) {
  return result.open && timing.fromDueKey ? timing.fromDueKey : timing.key;
}

function timingName(timing, results) {
  const isFromDue = timing.fromDueKey && results.every((result) => result.open);
  return isFromDue ? `${timing.name} from due` : timing.name;
}

function hasTiming(result, timing) {
  return result.metrics[metricKey(timing, result)] != null;
}

/** Returns the timings that at least one of the results has. */
function measuredTimings(results) {
  return timingsOfApi(results).filter((timing) => results.some((result) => hasTiming(result, timing)));
}

/** Returns the SLO's limit on a timing in milliseconds, or null if there is none. */
function sloLimit(data, timing) {
  return data.slo?.[timing.key] ?? null;
}

/**
 * Returns a scale for times, which is logarithmic if they span a wide range and otherwise starts at zero.
 * The scale includes the SLO's limit, unless that would flatten the data.
 */
function timeScale(title, times, slo) {
  const low = minOf(times);
  const high = maxOf(times);
  if (low > 0 && high / low > LOG_SCALE_RATIO) {
    const included = slo > 0 ? [low, high, slo] : [low, high];
    return logScale(title, minOf(included) / LOG_SCALE_PADDING, maxOf(included) * LOG_SCALE_PADDING);
  }
  const includesSlo = slo != null && slo <= MAX_SLO_RATIO * high;
  return zeroBasedScale(title, includesSlo ? [high, slo] : [high]);
}

// Series

function variantsOf(results) {
  return unique(results.map((result) => result.variant));
}

/** Returns a variant's colour and marker. A variant that only the baseline has is grey. */
function variantStyle(data, variant) {
  const index = variantsOf(data.cases).indexOf(variant);
  if (index < 0) return NEUTRAL_STYLE;
  return { color: `var(--variant-${index % VARIANT_COLOR_COUNT})`, shape: index };
}

/** Returns the baseline's result for the same case: of the same variant if it has that, and otherwise of its first. */
function findBaselineResult(data, current) {
  const sameCase = (data.baseline?.cases ?? []).filter((result) => result.name === current.name);
  return sameCase.find((result) => result.variant === current.variant) ?? sameCase[0];
}

/** Returns a `Series` for each variant among some results of this run. */
function variantSeries(data, results) {
  return variantsOf(results).map((variant) => ({
    label: variant ?? "this run",
    style: variantStyle(data, variant),
    isBaseline: false,
    members: results.filter((result) => result.variant === variant).map((result) => ({ result, current: result })),
  }));
}

/** Returns a `Series` for each variant of the baseline that some results of this run are compared with. */
function baselineSeries(data, results) {
  const members = [];
  for (const current of results) {
    const result = findBaselineResult(data, current);
    // Several variants may be compared with one result of the baseline, which is drawn only once.
    if (result && !members.some((member) => member.result === result)) members.push({ result, current });
  }

  return variantsOf(members.map((member) => member.result)).map((variant) => ({
    label: variant == null ? `baseline ${data.baseline.name}` : `baseline ${data.baseline.name} · ${variant}`,
    style: { ...variantStyle(data, variant), dash: "dashed" },
    isBaseline: true,
    members: members.filter((member) => member.result.variant === variant),
  }));
}

function variantAndBaselineSeries(data, results) {
  return [...variantSeries(data, results), ...baselineSeries(data, results)];
}

/** Returns a copy of a series that has no marker shape of its own, and so no marker in the legend. */
function withoutMarkerShape(series) {
  return { ...series, style: { ...series.style, shape: undefined } };
}

/** Returns the first result of a series, which is its only one in a chart of a single case. */
function firstResult(series) {
  return series.members[0].result;
}

/** Returns the series that a legend should list. A single series that is not a named variant needs no legend. */
function legendEntries(seriesList) {
  const isUnnamed = seriesList.length === 1 && firstResult(seriesList[0]).variant == null;
  return isUnnamed ? [] : seriesList;
}
