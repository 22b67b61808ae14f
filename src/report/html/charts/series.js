// Describes the report's data, and groups it into the series that the charts draw.
//
// Each chart file has a function that turns this data into the contents of one section of the page. Colour stands
// for the configuration, which is a variant at a point of a sweep, except in the request timeline and the heat map.

/**
 * The JSON that `chart_data.rs` embeds in the page.
 * @typedef {object} ReportData
 * @property {Object<string, ?number> | null} slo The SLO's limits in milliseconds, by the key of their timing.
 * @property {CaseResult[]} cases
 * @property {{name: string, cases: CaseResult[]} | null} baseline
 * @property {Dimension[]} dimensions The swept keys, and then the variants if there are any.
 * @property {{coordinates: string[]}[]} failed_points The points that could not be measured.
 * @property {number} first_case The index of the case whose details are shown first.
 */

/**
 * The result of one case. A baseline's results have only `name`, `configuration`, `open`, `metrics` and `curves`.
 * A page of very many cases leaves out the fields from `timeline` on for some of them, and then those from `curves` on.
 * @typedef {object} CaseResult
 * @property {string} name
 * @property {string | null} configuration The variant and the point, or null in a run with neither.
 * @property {number} load Its concurrency, rate or speed.
 * @property {string} group The label of the cases whose details are charted together.
 * @property {string[]} coordinates Its value in each of the report's `dimensions`.
 * @property {number | null} baseline The index of the baseline's result that it is compared with.
 * @property {boolean} missed Whether a gate did not pass, or the load is above the configuration's capacity.
 * @property {boolean} doubted Whether it has a validity issue, or many failures.
 * @property {{limit_found: boolean} | null} capacity Set if its load is the configuration's capacity.
 * @property {boolean} open Whether the load was an open loop.
 * @property {number} repeats
 * @property {object} metrics The case's `metrics` that are charted, rounded. Those that are null are left out.
 * @property {object | null} ramp A ramp's `from`, `to`, `duration_s` and `unit`, and as `figures` the case's `ramp`.
 * @property {Object<string, number[][]>} curves The [quantile, value] points of each metric's percentile curve.
 * @property {Object<string, {log: boolean, low: number, high: number, counts: number[]}>} histograms By metric.
 * @property {{total: number, rows: Array[]}} timeline A sample of the requests of the first repeat.
 * @property {object} throughput Lists of rates in the first repeat, with one value every `step_s` seconds.
 * @property {object | null} server Lists of the server's gauges in the first repeat, at the times in `times_s`.
 * @property {object[]} ttft_by_turn The `ttft_ms` and the cached shares of each group of turns, in order.
 * @property {object[]} ttft_by_context The `ttft_ms` and the mean `input_tokens` of each range of prompt lengths.
 */

/**
 * The results of one configuration, of this run or of the baseline, which are drawn in one style.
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

function sortedByLoad(results) {
  return [...results].sort((a, b) => a.load - b.load);
}

function configurationsOf(results) {
  return unique(results.map((result) => result.configuration));
}

/** Returns a configuration's colour and marker. One that only the baseline has is grey. */
function configurationStyle(data, configuration) {
  const index = configurationsOf(data.cases).indexOf(configuration);
  if (index < 0) return NEUTRAL_STYLE;
  return { color: `var(--variant-${index % VARIANT_COLOR_COUNT})`, shape: index };
}

/** Returns a `Series` for each configuration among some results of this run. */
function configurationSeries(data, results) {
  return configurationsOf(results).map((configuration) => ({
    label: configuration ?? "this run",
    style: { ...configurationStyle(data, configuration), key: `run ${configuration}` },
    isBaseline: false,
    members: results
      .filter((result) => result.configuration === configuration)
      .map((result) => ({ result, current: result })),
  }));
}

/** Returns a `Series` for each configuration of the baseline that some results of this run are compared with. */
function baselineSeries(data, results) {
  const members = [];
  for (const current of results) {
    const result = data.baseline?.cases[current.baseline];
    // Several variants may be compared with one result of the baseline, which is drawn only once.
    if (result && !members.some((member) => member.result === result)) members.push({ result, current });
  }

  return configurationsOf(members.map((member) => member.result)).map((configuration) => ({
    label: [`baseline ${data.baseline.name}`, configuration].filter(Boolean).join(" · "),
    style: { ...configurationStyle(data, configuration), dash: "dashed", key: `baseline ${configuration}` },
    isBaseline: true,
    members: members.filter((member) => member.result.configuration === configuration),
  }));
}

function runAndBaselineSeries(data, results) {
  return [...configurationSeries(data, results), ...baselineSeries(data, results)];
}

/** Returns a copy of a series that has no marker shape of its own, and so no marker in the legend. */
function withoutMarkerShape(series) {
  return { ...series, style: { ...series.style, shape: undefined } };
}

/** Returns the first result of a series, which is its only one in a chart of a single case. */
function firstResult(series) {
  return series.members[0].result;
}

/** Returns the series that a legend should list. A single series without a name needs no legend. */
function legendEntries(seriesList) {
  const isUnnamed = seriesList.length === 1 && firstResult(seriesList[0]).configuration == null;
  return isUnnamed ? [] : seriesList;
}
