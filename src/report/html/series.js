// What all the charts share: their words, their series and the SLO. Each chart is a function from the data to the
// contents of its section. Colour always means the variant, except in the timeline.

const { html, number, least, most } = Plot;

/** The timings that are charted. In an open loop, an SLO applies to the `fromDue` series, which is plotted there. */
const TIMINGS = [
  { key: "ttft_ms", fromDue: "ttft_from_due_ms", name: "TTFT", long: "time to first token" },
  { key: "tpot_ms", name: "TPOT", long: "time per output token" },
  { key: "itl_ms", name: "ITL", long: "gap between output chunks" },
  { key: "latency_ms", fromDue: "latency_from_due_ms", name: "Latency", long: "time to last token" },
];

/** A percentile p needs 1 / (1 − p) samples, as it does in a gate. */
const STATISTICS = [
  { key: "mean", name: "mean", needs: 1 },
  { key: "p50", name: "p50", needs: 2 },
  { key: "p90", name: "p90", needs: 10 },
  { key: "p99", name: "p99", needs: 100 },
];

const RATES = [
  { key: "output_tokens_per_s", name: "output tokens/s" },
  { key: "total_tokens_per_s", name: "total tokens/s" },
  { key: "requests_per_s", name: "requests/s" },
];

const VARIANT_INKS = 8;
const NEUTRAL = { ink: "var(--muted)", shape: 0 };
const SLO_PEN = { ink: "var(--bad)", stroke: "dotted" };

// Words

const ms = (value) => `${number(value)} ms`;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const unique = (values) => [...new Set(values)];
const note = (...sentences) => html("p", { class: "note" }, sentences.filter(Boolean).join(" "));
const empty = (text) => [html("p", { class: "empty" }, text)];
const panels = (figures) => html("div", { class: "panels" }, figures);
const caseTitle = (run) => (run.variant == null ? run.name : `${run.name} · ${run.variant}`);

/** A share as a percentage, with the digits that keep one just short of the whole from reading as 100%. */
const percent = (share) => `${number(share * 100, share > 0.999 ? 7 : 3)}%`;

function listed(names) {
  const rest = names.length - 6;
  return names.slice(0, 6).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

function nothingTimed(runs) {
  const failed = runs.length > 0 && runs.every((run) => run.metrics.error_rate === 1);
  return empty(failed ? "Every request failed, so there are no timings to plot." : "No timings were measured.");
}

function unmeasured(timings) {
  return timings.length > 0 && `Not measured: ${timings.map((timing) => timing.name).join(", ")}.`;
}

function fromDueNote(runs) {
  const where = runs.every((run) => run.open) ? "The loop is open, so" : "In the open-loop cases,";
  return runs.some((run) => run.open) &&
    `${where} TTFT and latency count from when a request was due, not from when it was sent.`;
}

// Series

/** The key of a timing in a case. A baseline is read by the key of the case that it is set against. */
const seriesKey = (timing, run) => (run.open && timing.fromDue) || timing.key;

function timingName(timing, runs) {
  return timing.fromDue && runs.every((run) => run.open) ? `${timing.name} from due` : timing.name;
}

const variantsOf = (data) => unique(data.cases.map((run) => run.variant));
const variantLabel = (variant) => variant ?? "this run";

function variantPen(data, variant) {
  const index = variantsOf(data).indexOf(variant);
  return index < 0 ? NEUTRAL : { ink: `var(--variant-${index % VARIANT_INKS})`, shape: index };
}

function baselineOf(data, run) {
  const named = (data.baseline?.cases ?? []).filter((old) => old.name === run.name);
  return named.find((old) => old.variant === run.variant) ?? named[0];
}

/** The series to overlay for some cases: one a variant, as {label, pen, members: [{run, source}]}. */
function variantSeries(data, runs) {
  return unique(runs.map((run) => run.variant)).map((variant) => ({
    label: variantLabel(variant),
    pen: variantPen(data, variant),
    members: runs.filter((run) => run.variant === variant).map((run) => ({ run, source: run })),
  }));
}

/** The same for the baseline. Each `source` is a case of the baseline, once, and `run` is the case it matches. */
function baselineSeries(data, runs) {
  const members = runs
    .map((run) => ({ run, source: baselineOf(data, run) }))
    .filter(({ source }, index, all) => source && all.findIndex((other) => other.source === source) === index);
  return unique(members.map(({ source }) => source.variant)).map((variant) => ({
    label: `baseline ${data.baseline.name}${variant == null ? "" : ` · ${variant}`}`,
    pen: { ...variantPen(data, variant), stroke: "dashed" },
    members: members.filter(({ source }) => source.variant === variant),
    baseline: true,
  }));
}

const allSeries = (data, runs) => [...variantSeries(data, runs), ...baselineSeries(data, runs)];
const withoutShape = (series) => ({ ...series, pen: { ...series.pen, shape: undefined } });

/** Legend entries. A lone series without a name needs none. */
function keys(series) {
  const anonymous = series.length === 1 && series[0].members[0].source.variant == null;
  return anonymous ? [] : series.map(({ label, pen }) => [label, pen]);
}

// SLOs

function drawSlo(frame, axis, slo) {
  if (slo != null) frame.limit(axis, slo, `SLO ${number(slo, 10)} ms`, SLO_PEN);
}

/** A scale of times: from zero, or logarithmic over a wide range. It takes in the SLO unless that flattens it. */
function timeScale(title, values, slo) {
  const [low, high] = [least(values), most(values)];
  if (low > 0 && high / low > 40) {
    const reach = slo > 0 ? [low, high, slo] : [low, high];
    return Plot.logarithmic(title, least(reach) / 1.4, most(reach) * 1.4);
  }
  return Plot.fromZero(title, slo != null && slo <= 5 * high ? [high, slo] : [high]);
}
