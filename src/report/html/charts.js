// The report's charts: what each plots, in which units, and what it says when there is nothing to plot. Each chart is
// a function from the data to the contents of its section. Colour always means the variant, except in the timeline.

const Charts = (() => {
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

  // Latency against throughput

  /** The statistic to open with: p90 if every case has the samples for it, else the median. */
  function defaultStatistic(data) {
    const enough = data.cases.every((run) => (run.metrics.latency_ms?.count ?? Infinity) >= 10);
    return STATISTICS.find(({ key }) => key === (enough ? "p90" : "p50"));
  }

  /** A member's place on the chart, or null if either figure was not measured. */
  function tradeOffPoint({ run, source }, timing, statistic, rate) {
    const distribution = source.metrics[seriesKey(timing, run)];
    const [x, y] = [source.metrics[rate.key], distribution?.[statistic.key]];
    if (x == null || y == null) return null;
    return { run, source, x, y, count: distribution.count, scant: distribution.count < statistic.needs };
  }

  function tradeOffTip(line, { run, source, x, y, count, scant }, timing, statistic, rate) {
    const { error_rate: failed, good_ratio: good, goodput_per_s: goodput } = source.metrics;
    const rows = [
      [`${timingName(timing, [run])}, ${statistic.name}`, ms(y)],
      [rate.name, number(x)],
      ["samples", number(count) + (scant ? `, too few for a ${statistic.name}` : "")],
      // The baseline may have had other SLOs than the one that is drawn.
      !line.baseline && good != null && ["within the SLO", percent(good)],
      !line.baseline && goodput != null && ["goodput, requests/s", number(goodput)],
      failed > 0 && ["failed", percent(failed)],
    ];
    return { title: line.baseline ? `${source.name} · ${line.label}` : caseTitle(source), rows: rows.filter(Boolean) };
  }

  /** Splits points into the stretches that a line may join: not over a missing case, nor two kinds of loop. */
  function stretches(points) {
    const found = [];
    points.forEach((point, index) => {
      if (!point) return;
      if (points[index - 1]?.run.open !== point.run.open) found.push([]);
      found.at(-1).push([point.x, point.y]);
    });
    return found;
  }

  function tradeOffFigure(data, { timing, lines, points }, statistic, rate) {
    const slo = data.slo?.[timing.key];
    const options = {
      kind: "latency-throughput",
      name: timingName(timing, data.cases),
      detail: timing.long,
      height: points.length > 1 ? 220 : 130,
      x: Plot.fromZero(rate.name, points.map(({ x }) => x)),
      y: timeScale(`${statistic.name}, ms`, points.map(({ y }) => y), slo),
    };
    return Plot.figure(options, (frame) => {
      drawSlo(frame, "y", slo);
      for (const line of [...lines].reverse()) {
        for (const stretch of stretches(line.points)) frame.line(stretch, line.pen);
        for (const point of line.points.filter(Boolean)) {
          frame.point(point.x, point.y, { ...line.pen, hollow: point.scant }, points.length > 24 ? 2.5 : 3.5);
        }
      }
      for (const line of lines) {
        for (const point of line.points.filter(Boolean)) {
          frame.hoverPoint(point.x, point.y, () => tradeOffTip(line, point, timing, statistic, rate));
        }
      }
      for (const { x, y, run, source } of points) {
        if (run === source) frame.label(x, y, points.length === 1 ? ms(y) : run.name);
      }
    });
  }

  function latencyThroughput(data, statistic, rate) {
    const series = allSeries(data, data.cases);
    const plots = TIMINGS.map((timing) => {
      const place = (member) => tradeOffPoint(member, timing, statistic, rate);
      const lines = series.map((one) => ({ ...one, points: one.members.map(place) }));
      return { timing, lines, points: lines.flatMap((line) => line.points).filter(Boolean) };
    });
    const hasOwn = ({ points }) => points.some(({ run, source }) => run === source);
    const shown = plots.filter(hasOwn);
    if (shown.length === 0) return nothingTimed(data.cases);

    const points = shown.flatMap((plot) => plot.points);
    const absent = data.cases.filter((run) => !points.some(({ source }) => source === run));
    const scant = [`too few samples for a ${statistic.name}`, { ...NEUTRAL, hollow: true }];
    return [
      note(
        "Each point is a case, over its successful requests. Lower and further right is better.",
        series.some(({ members }) => members.length > 1) && "Lines join cases in order of load.",
        fromDueNote(data.cases),
        unmeasured(plots.filter((plot) => !hasOwn(plot)).map((plot) => plot.timing)),
        absent.length > 0 && `Left out, having no timings: ${listed(absent.map(caseTitle))}.`,
      ),
      Plot.legend([...keys(series), ...(points.some((point) => point.scant) ? [scant] : [])]),
      panels(shown.map((plot) => tradeOffFigure(data, plot, statistic, rate))),
    ];
  }

  // The charts of one case. `runs` are its variants.

  /** The timings that some variant has, and sentences on the timings, variants and requests that are missing. */
  function timingsOf(runs) {
    const has = (run, timing) => run.metrics[seriesKey(timing, run)] != null;
    const timings = TIMINGS.filter((timing) => runs.some((run) => has(run, timing)));
    const absent = runs.filter((run) => !timings.some((timing) => has(run, timing)));
    const failures = runs
      .filter((run) => run.metrics.error_rate > 0 && !absent.includes(run))
      .map((run) => `${percent(run.metrics.error_rate)} of ${caseTitle(run)}`);
    const gaps = [
      failures.length > 0 && `Failed requests are not in these: ${listed(failures)}.`,
      unmeasured(TIMINGS.filter((timing) => !timings.includes(timing))),
      absent.length > 0 && `Left out, having no timings: ${listed(absent.map(caseTitle))}.`,
    ];
    return { timings, gaps };
  }

  /** "240 samples", or their range where the variants differ. */
  function samples(runs, key) {
    const counts = runs.map((run) => run.metrics[key]?.count).filter(Boolean);
    const [low, high] = [least(counts), most(counts)];
    return low === high ? counted(low, "sample") : `${number(low)} to ${number(high)} samples`;
  }

  function percentileFigure(data, runs, series, timing) {
    const key = seriesKey(timing, runs[0]);
    const options = { kind: "percentiles", name: timingName(timing, runs), detail: samples(runs, key) };
    const curves = series
      .map((one) => ({ ...one, points: one.members[0].source.curves[key] ?? [] }))
      .filter(({ points }) => points.length > 0);
    const points = curves.flatMap((curve) => curve.points);
    if (points.length === 0) return Plot.statement(options, "Too few samples for a curve.");
    if (points.length === 1 && !curves[0].baseline) {
      const { count, min } = curves[0].members[0].source.metrics[key];
      if (count === 1) return Plot.statement(options, `The only sample is ${ms(min)}.`);
    }

    const slo = data.slo?.[timing.key];
    const x = Plot.percentile("percentile", most(points.map(([p]) => p)));
    const y = timeScale("ms", points.map(([, value]) => value), slo);
    const tipAt = (p) => ({
      title: `${options.name}, p${number(p * 100, 6)}`,
      rows: curves.flatMap(({ label, pen, points }) =>
        points.filter(([other]) => other === p).map(([, value]) => [label, ms(value), pen])),
    });
    return Plot.figure({ ...options, x, y }, (frame) => {
      drawSlo(frame, "y", slo);
      for (const { pen, points } of [...curves].reverse()) {
        frame.line(points, pen);
        frame.point(...points.at(-1), pen, 2.5);
        for (const [p, value] of points) frame.hoverPoint(p, value, () => tipAt(p));
      }
    });
  }

  function percentiles(data, runs) {
    const { timings, gaps } = timingsOf(runs);
    if (timings.length === 0) return nothingTimed(runs);
    const series = allSeries(data, runs).map(withoutShape);
    return [
      note(
        "The time within which each share of the samples fell. A curve ends where its samples run out.",
        fromDueNote(runs),
        ...gaps,
      ),
      Plot.legend(keys(series)),
      panels(timings.map((timing) => percentileFigure(data, runs, series, timing))),
    ];
  }

  // Histograms

  /** A bin's range, with the digits that tell its edges apart. */
  function binRange([low, high], unit) {
    if (low === high) return `${number(low)} ${unit}`;
    const digits = Plot.clamp(Math.ceil(Math.log10(high / (high - low))) + 1, 3, 12);
    return `${number(low, digits)} to ${number(high, digits)} ${unit}`;
  }

  /** The histogram of `key`, in shares, so that variants with unequal counts compare. */
  function histogramFigure(runs, series, { kind, name, key, unit, slo }) {
    const options = { kind, name, detail: samples(runs, key) };
    const layers = series
      .map((one) => ({ ...one, ...one.members[0].source.histograms[key] }))
      .map((layer) => ({ ...layer, total: (layer.bins ?? []).reduce((sum, bin) => sum + bin[2], 0) }))
      .filter(({ total }) => total > 0);
    if (layers.length === 0) return Plot.statement({ kind, name }, "Not measured.");

    const bins = layers.flatMap((layer) => layer.bins);
    const [low, high] = [least(bins.map((bin) => bin[0])), most(bins.map((bin) => bin[1]))];
    if (low === high) {
      const subject = layers.length === 1 && layers[0].total === 1 ? "The only sample" : "Every sample";
      return Plot.statement(options, `${subject} is ${unit === "ms" ? ms(low) : counted(low, "token")}.`);
    }

    // A bin of tokens includes both of its edges, so it is drawn half a token wider on each side.
    const whole = unit === "tokens";
    const span = ([from, to]) => (whole ? [from - 0.5, to + 0.5] : [from, to]);
    const [from, to] = span([low, high]);
    const x = layers[0].log && from > 0 ? Plot.logarithmic(unit, from, to) : Plot.linear(unit, from, to, { whole });
    const steps = ({ bins, total }) => bins.map((bin) => [...span(bin), (100 * bin[2]) / total]);
    const y = Plot.fromZero("% of samples", layers.flatMap(steps).map((step) => step[2]));
    const tipAt = (index) => ({
      title: binRange(layers[0].bins[index], unit),
      rows: layers.map(({ label, pen, bins, total }) => {
        const count = bins[index][2];
        return [label, `${number(count)} of ${number(total)}, ${percent(count / total)}`, pen];
      }),
    });
    return Plot.figure({ ...options, x, y, height: 150 }, (frame) => {
      if (layers.length > 1) {
        for (const layer of [...layers].reverse()) frame.steps(steps(layer), layer.pen);
      } else {
        for (const [left, right, share] of steps(layers[0])) {
          if (share > 0) frame.bar([left, right], [0, share], layers[0].pen, 1);
        }
      }
      drawSlo(frame, "x", slo);
      layers[0].bins.forEach((bin, index) => frame.hoverBand(span(bin), null, () => tipAt(index)));
    });
  }

  function histograms(data, runs) {
    const { timings, gaps } = timingsOf(runs);
    if (timings.length === 0) return nothingTimed(runs);
    const series = variantSeries(data, runs).map(withoutShape);
    const figures = timings.map((timing) => histogramFigure(runs, series, {
      kind: "histogram",
      name: timingName(timing, runs),
      key: seriesKey(timing, runs[0]),
      unit: "ms",
      slo: data.slo?.[timing.key],
    }));
    return [
      note("The share of the samples in each range of times.", data.baseline && "The baseline is not drawn.", ...gaps),
      Plot.legend(keys(series)),
      panels(figures),
    ];
  }

  function lengths(data, runs) {
    const measured = [{ key: "input_tokens", name: "Input" }, { key: "output_tokens", name: "Output" }];
    if (!runs.some((run) => measured.some(({ key }) => run.histograms[key]))) {
      return empty("No request succeeded, so there are no lengths to plot.");
    }
    const series = variantSeries(data, runs).map(withoutShape);
    return [
      note(
        "Tokens in each successful request, by the server's count where it gave one.",
        runs.length > 1 && "Variants with the same lengths cover each other.",
      ),
      Plot.legend(keys(series)),
      panels(measured.map((one) => histogramFigure(runs, series, { ...one, kind: "lengths", unit: "tokens" }))),
    ];
  }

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

  return {
    STATISTICS, RATES, ALIGNMENTS, defaultStatistic, defaultAlignment,
    latencyThroughput, percentiles, histograms, timeline, throughput, lengths,
  };
})();
