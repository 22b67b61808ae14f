// The labels and sentences that the charts share.
//
// A function whose name ends in `Sentence` returns null when it has nothing to say, and `note` then leaves it out.

/** The most names that a sentence lists before it ends with "and N more". */
const MAX_LISTED_NAMES = 6;

function formatMs(milliseconds) {
  return `${formatNumber(milliseconds)} ms`;
}

/** Formats a count with its noun, such as "1 request" or "240 requests". */
function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Formats a ratio as a percentage. A ratio just below 1 gets more digits, so that it does not read as 100%. */
function formatPercent(ratio) {
  const digits = ratio > 0.999 ? 7 : 3;
  return `${formatNumber(ratio * 100, digits)}%`;
}

function formatList(names) {
  const listed = names.slice(0, MAX_LISTED_NAMES).join(", ");
  const omitted = names.length - MAX_LISTED_NAMES;
  return omitted > 0 ? `${listed} and ${omitted} more` : listed;
}

/** Formats the number of samples of a metric, such as "240 samples", or its range if the results differ in it. */
function formatSampleCount(results, key) {
  const counts = results.map((result) => result.metrics[key]?.count).filter(Boolean);
  const low = minOf(counts);
  const high = maxOf(counts);
  return low === high ? formatCount(low, "sample") : `${formatNumber(low)} to ${formatNumber(high)} samples`;
}

function resultTitle(result) {
  return result.configuration == null ? result.name : `${result.name} · ${result.configuration}`;
}

function sloLabel(milliseconds) {
  return `SLO ${formatNumber(milliseconds, EXACT_DIGITS)} ms`;
}

/** Returns the paragraph that explains a section's charts. Falsy sentences are left out. */
function note(...sentences) {
  return html("p", { class: "note" }, sentences.filter(Boolean).join(" "));
}

/** Returns the contents of a section that has nothing to plot. */
function emptySection(reason) {
  return [html("p", { class: "empty" }, reason)];
}

/** Returns the contents of a section whose results have no timings. */
function noTimingsSection(results) {
  const allFailed = results.length > 0 && results.every((result) => result.metrics.error_rate === 1);
  if (allFailed) return emptySection("Every request failed, so there are no timings to plot.");
  return emptySection("No timings were measured.");
}

function unmeasuredTimingsSentence(timings) {
  if (timings.length === 0) return null;
  return `Not measured: ${timings.map((timing) => timing.name).join(", ")}.`;
}

function omittedResultsSentence(results) {
  if (results.length === 0) return null;
  return `Left out, having no timings: ${formatList(results.map(resultTitle))}.`;
}

function failedRequestsSentence(results) {
  const failures = results
    .filter((result) => result.metrics.error_rate > 0)
    .map((result) => `${formatPercent(result.metrics.error_rate)} of ${resultTitle(result)}`);
  if (failures.length === 0) return null;
  return `Failed requests are not in these: ${formatList(failures)}.`;
}

/** Returns the sentences that say which requests, timings and variants are missing from the charts of one case. */
function missingDataSentences(results) {
  const timings = measuredTimings(results);
  const isPlotted = (result) => timings.some((timing) => hasTiming(result, timing));
  return [
    failedRequestsSentence(results.filter(isPlotted)),
    unmeasuredTimingsSentence(timingsOfApi(results).filter((timing) => !timings.includes(timing))),
    omittedResultsSentence(results.filter((result) => !isPlotted(result))),
  ];
}

function openLoopSentence(results) {
  if (!results.some((result) => result.open)) return null;
  const opening = results.every((result) => result.open) ? "The loop is open, so" : "In the open-loop cases,";
  const timings = results.some(isBatchResult) ? "latency counts" : "TTFT and latency count";
  return `${opening} ${timings} from when a request was due, not from when it was sent.`;
}

function firstRepeatSentence(results) {
  const { repeats } = results[0];
  return repeats > 1 ? `This is the first of ${repeats} repeats.` : null;
}
