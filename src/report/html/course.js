// The course of one case: its requests' timeline, and its throughput over time. `runs` are its variants.

// The timeline

const phase = (name, meaning, colour) => ({ name, meaning, pen: { ink: `var(--${colour})`, block: true } });
const PHASES = {
  waiting: phase("waiting", "due to sent", "waiting"),
  prefill: phase("prefill", "sent to first token", "prefill"),
  decode: phase("decode", "first token to end", "decode"),
  whole: phase("not streamed", "sent to end", "whole"),
  failed: phase("failed", "until the error", "bad"),
};

/** A request's [phase, from, to] spans, in seconds. */
function spansOf([due, sent, firstToken, end, ok]) {
  if (sent == null) return [[ok ? PHASES.whole : PHASES.failed, due, end]];
  const waiting = [PHASES.waiting, due, sent];
  if (!ok) return [waiting, [PHASES.failed, sent, end]];
  if (firstToken == null) return [waiting, [PHASES.whole, sent, end]];
  return [waiting, [PHASES.prefill, sent, firstToken], [PHASES.decode, firstToken, end]];
}

function requestTip(row) {
  const [due, sent, , , ok, input, output] = row;
  const outcome = ok ? "Request" : sent == null ? "Unsent request" : "Failed request";
  return {
    title: `${outcome} due at ${due.toFixed(3)} s`,
    rows: [
      ...spansOf(row).map(([{ name, pen }, from, to]) => [name, ms((to - from) * 1000), pen]),
      ["input tokens", input == null ? "not measured" : number(input)],
      ["output tokens", output == null ? "not measured" : number(output)],
    ],
  };
}

/** Where a request's bar starts: at its due time on the case's clock, or at zero, so that its phases compare. */
const ALIGNMENTS = [
  { name: "on the clock", title: "seconds from the case's start", origin: () => 0 },
  { name: "from due", title: "seconds from when each request was due", origin: ([due]) => due },
];

/** On the clock, unless the requests are so short beside the case that their phases would not show. */
function defaultAlignment(runs) {
  const rows = runs.flatMap((run) => run.timeline.rows);
  const mean = rows.reduce((sum, [due, , , end]) => sum + end - due, 0) / rows.length;
  return ALIGNMENTS[mean < most(rows.map(([, , , end]) => end)) / 60 ? 1 : 0];
}

function timelineFigure(run, x, { origin }, tallest) {
  const { rows, total } = run.timeline;
  const options = { kind: "timeline", name: run.variant ?? "Requests" };
  if (rows.length === 0) return Plot.statement(options, "No request was measured.");
  const detail = rows.length < total
    ? `an even sample of ${number(rows.length)} out of ${counted(total, "request")}`
    : counted(total, "request");
  const y = { ...Plot.linear("requests, in the order they fell due", 0, rows.length), downward: true };
  const height = Plot.clamp(rows.length * 8, 24, tallest);
  const gap = height / rows.length >= 3 ? 0.12 : 0;
  return Plot.figure({ ...options, detail, x, y: { ...y, ticks: () => [] }, height }, (frame) => {
    rows.forEach((row, index) => {
      for (const [phase, from, to] of spansOf(row)) {
        // A bar is at least a pixel wide, which would show a wait where there was next to none.
        if (phase === PHASES.waiting && frame.x(to) - frame.x(from) < 0.5) continue;
        frame.bar([from - origin(row), to - origin(row)], [index + gap, index + 1 - gap], phase.pen);
      }
      frame.hoverBand(null, [index, index + 1], () => requestTip(row));
    });
  });
}

const firstRepeat = (runs) => runs[0].repeats > 1 && `This is the first of ${runs[0].repeats} repeats.`;

function timeline(runs, alignment) {
  const rows = runs.flatMap((run) => run.timeline.rows);
  if (rows.length === 0) return empty("No request was measured.");
  const x = Plot.linear(alignment.title, 0, most(rows.map((row) => row[3] - alignment.origin(row))));
  const tallest = runs.length > 1 && runs.every((run) => run.timeline.rows.length <= 150) ? 180 : 300;
  const used = new Set(rows.flatMap(spansOf).map(([phase]) => phase));
  const phases = Object.values(PHASES).filter((phase) => used.has(phase));
  const sampled = runs.some(({ timeline }) => timeline.rows.length < timeline.total);
  return [
    note(
      "Each row is a measured request.",
      used.has(PHASES.prefill) && "Prefill includes the network and any queue in the target.",
      sampled && "Only a sample is drawn: the case had more requests than there are rows.",
      firstRepeat(runs),
    ),
    Plot.legend(phases.map(({ name, meaning, pen }) => [`${name}: ${meaning}`, pen])),
    html("div", { class: "panels stacked" }, runs.map((run) => timelineFigure(run, x, alignment, tallest))),
  ];
}

// Throughput over time

const FLOWS = [
  { key: "output_tokens_per_s", name: "Output tokens", unit: "tokens/s" },
  { key: "requests_per_s", name: "Successful requests", unit: "requests/s" },
  { key: "failed_per_s", name: "Failed requests", unit: "requests/s" },
];

function throughputFigure(series, { key, name, unit }) {
  const layers = series
    .map((one) => {
      const { step_s: step, [key]: values } = one.members[0].source.throughput;
      return { ...one, step, steps: values.map((value, index) => [index * step, (index + 1) * step, value]) };
    })
    .filter(({ steps }) => steps.length > 0);
  const steps = layers.flatMap((layer) => layer.steps);
  const x = Plot.linear("seconds from the case's start", 0, most(steps.map(([, to]) => to)));
  const y = Plot.fromZero(unit, steps.map(([, , value]) => value));
  const widths = unique(layers.map(({ step }) => number(step)));
  const detail = `in steps of ${widths.join(", ")} s`;

  // Variants may differ in their steps, so the pointer picks among the slices that all of their edges make.
  const edges = unique([0, ...steps.map(([, to]) => to)]).sort((a, b) => a - b);
  const tipAt = (from, to) => ({
    title: widths.length > 1 ? `At ${number((from + to) / 2, 4)} s` : `${number(from, 4)} to ${number(to, 4)} s`,
    rows: layers.flatMap(({ label, pen, step, steps }) => {
      const found = steps[Math.floor((from + to) / 2 / step)];
      return found ? [[label, `${number(found[2])} ${unit}`, pen]] : [];
    }),
  });
  return Plot.figure({ kind: "throughput", name, detail, x, y, height: 150 }, (frame) => {
    for (const { steps, pen } of [...layers].reverse()) frame.steps(steps, pen, layers.length === 1);
    edges.slice(1).forEach((to, index) => frame.hoverBand([edges[index], to], null, () => tipAt(edges[index], to)));
  });
}

function throughput(data, runs) {
  const flows = FLOWS.filter(({ key }) => runs.some((run) => run.throughput[key].some((value) => value > 0)));
  if (flows.length === 0) return empty("There is no throughput over time to plot.");
  const series = variantSeries(data, runs).map(withoutShape);
  const onlyFailures = flows.every(({ key }) => key === "failed_per_s");
  return [
    note("The mean rate within each step of time.", firstRepeat(runs), onlyFailures && "No request succeeded."),
    Plot.legend(keys(series)),
    panels(flows.map((flow) => throughputFigure(series, flow))),
  ];
}
