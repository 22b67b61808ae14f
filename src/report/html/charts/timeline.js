// Charts the requests of one case as a timeline, with a row for each request and a bar for each of its phases.

function definePhase(name, description, colorName) {
  return { name, description, style: { color: `var(--${colorName})`, isBar: true, key: name } };
}

const REQUEST_PHASES = {
  waiting: definePhase("waiting", "due to sent", "waiting"),
  prefill: definePhase("prefill", "sent to first token", "prefill"),
  decode: definePhase("decode", "first token to end", "decode"),
  notStreamed: definePhase("not streamed", "sent to end", "not-streamed"),
  failed: definePhase("failed", "until the error", "bad"),
  abandoned: definePhase("abandoned", "sent until the client left", "abandoned"),
};

/**
 * The ways to align the rows. `origin` returns the time of a request that is drawn at zero. Aligning them from their
 * due times makes the phases of different requests easy to compare.
 */
const TIMELINE_ALIGNMENTS = {
  clock: { name: "on the clock", axisTitle: "seconds from the case's start", origin: () => 0 },
  due: { name: "from due", axisTitle: "seconds from when each request was due", origin: (request) => request.due },
};

/** On the case's clock, a request's phases cannot be seen if the case lasts more than this many times as long. */
const MAX_CASE_TO_REQUEST_RATIO = 60;
/** The timelines of several variants are drawn shorter if none has more rows than this. */
const MAX_COMPACT_ROWS = 150;

// These sizes are in pixels.
const TIMELINE_HEIGHT = { perRow: 8, min: 24, max: 300, maxCompact: 180 };
const MIN_ROW_HEIGHT_FOR_PADDING = 3;
const MIN_WAITING_WIDTH = 0.5;

/** The space above and below each bar, as a fraction of its row. */
const ROW_PADDING = 0.12;

/** Returns a result's sampled requests. Times are in seconds from the case's start, and null if they never came. */
function timelineRequests(result) {
  return result.timeline.rows.map(([due, sent, firstToken, end, succeeded, inputTokens, outputTokens, abandoned]) =>
    ({ due, sent, firstToken, end, succeeded, inputTokens, outputTokens, abandoned }));
}

/** Returns the phases that a request went through, each as {phase, from, to}. */
function phaseSpans({ due, sent, firstToken, end, succeeded, abandoned }) {
  const { waiting, prefill, decode, notStreamed, failed } = REQUEST_PHASES;
  const span = (phase, from, to) => ({ phase, from, to });
  if (sent == null) return [span(succeeded ? notStreamed : failed, due, end)];

  const wait = span(waiting, due, sent);
  if (abandoned) return [wait, span(REQUEST_PHASES.abandoned, sent, end)];
  if (!succeeded) return [wait, span(failed, sent, end)];
  if (firstToken == null) return [wait, span(notStreamed, sent, end)];
  return [wait, span(prefill, sent, firstToken), span(decode, firstToken, end)];
}

/** Returns the alignment that is shown first: the case's clock, unless the requests are too short to see on it. */
function defaultTimelineAlignment(results) {
  const requests = results.flatMap(timelineRequests);
  const meanDuration = requests.reduce((sum, { due, end }) => sum + end - due, 0) / requests.length;
  const caseDuration = maxOf(requests.map((request) => request.end));
  const areTooShort = meanDuration < caseDuration / MAX_CASE_TO_REQUEST_RATIO;
  return areTooShort ? TIMELINE_ALIGNMENTS.due : TIMELINE_ALIGNMENTS.clock;
}

/** Returns the time axis that the timelines of some results share. */
function timelineScale(results, alignment) {
  const ends = results.flatMap(timelineRequests).map((request) => request.end - alignment.origin(request));
  return linearScale(alignment.axisTitle, 0, maxOf(ends));
}

/**
 * Returns the contents of the section "Request timeline".
 * @param {CaseResult[]} results The results of one case, one for each configuration.
 * @param alignment One of `TIMELINE_ALIGNMENTS`.
 */
function timelineSection(results, alignment) {
  const requests = results.flatMap(timelineRequests);
  if (requests.length === 0) return emptySection("No request was measured.");

  const xScale = timelineScale(results, alignment);
  const isCompact = results.length > 1 && results.every(({ timeline }) => timeline.rows.length <= MAX_COMPACT_ROWS);
  const maxHeight = isCompact ? TIMELINE_HEIGHT.maxCompact : TIMELINE_HEIGHT.max;

  const usedPhases = new Set(requests.flatMap(phaseSpans).map((span) => span.phase));
  const entries = Object.values(REQUEST_PHASES)
    .filter((phase) => usedPhases.has(phase))
    .map(({ name, description, style }) => ({ label: `${name}: ${description}`, style }));
  const isSampled = results.some(({ timeline }) => timeline.rows.length < timeline.total);

  return [
    note(
      "Each row is a measured request.",
      usedPhases.has(REQUEST_PHASES.prefill) && "Prefill includes the network and any queue in the target.",
      isSampled && "Only a sample is drawn: the case had more requests than there are rows.",
      firstRepeatSentence(results),
    ),
    legend(entries),
    figureStack(results.map((result) => timelineFigure(result, { xScale, alignment, maxHeight }))),
  ];
}

function timelineFigure(result, { xScale, alignment, maxHeight }) {
  const requests = timelineRequests(result);
  const caption = { kind: "timeline", name: result.configuration ?? "Requests" };
  if (requests.length === 0) return textFigure(caption, "No request was measured.");

  const total = formatCount(result.timeline.total, "request");
  const isSampled = requests.length < result.timeline.total;
  caption.detail = isSampled ? `an even sample of ${formatNumber(requests.length)} out of ${total}` : total;

  const rowScale = linearScale("requests, in the order they fell due", 0, requests.length);
  const yScale = { ...rowScale, downward: true, ticks: () => [] };
  const height = clamp(requests.length * TIMELINE_HEIGHT.perRow, TIMELINE_HEIGHT.min, maxHeight);
  const padding = height / requests.length >= MIN_ROW_HEIGHT_FOR_PADDING ? ROW_PADDING : 0;
  const table = () => [
    ["due (s)", "sent (s)", "first token (s)", "end (s)", "succeeded", "input tokens", "output tokens", "abandoned"],
    ...result.timeline.rows,
  ];

  return chartFigure(caption, { xScale, yScale, height, table }, (axes) => {
    requests.forEach((request, row) => {
      const origin = alignment.origin(request);
      for (const { phase, from, to } of phaseSpans(request)) {
        // Every bar is at least a pixel wide, which would show a wait where there was almost none.
        const width = axes.xToPixel(to) - axes.xToPixel(from);
        if (phase === REQUEST_PHASES.waiting && width < MIN_WAITING_WIDTH) continue;
        axes.drawBar([from - origin, to - origin], [row + padding, row + 1 - padding], phase.style);
      }
      axes.addHoverBand({ yRange: [row, row + 1] }, () => requestTooltip(request));
    });
  });
}

function requestTooltip(request) {
  const formatTokens = (count) => (count == null ? "not measured" : formatNumber(count));
  const phaseRows = phaseSpans(request).map(({ phase, from, to }) =>
    ({ label: phase.name, value: formatMs((to - from) * 1000), style: phase.style }));
  return {
    title: `${requestNoun(request)} due at ${request.due.toFixed(3)} s`,
    rows: [
      ...phaseRows,
      { label: "input tokens", value: formatTokens(request.inputTokens) },
      { label: "output tokens", value: formatTokens(request.outputTokens) },
    ],
  };
}

function requestNoun(request) {
  if (request.succeeded) return "Request";
  if (request.abandoned) return "Abandoned request";
  return request.sent == null ? "Unsent request" : "Failed request";
}
