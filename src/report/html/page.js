// The script's entry point. It reads the embedded data, and adds the sections of charts to the page.

/** Returns the section that compares all cases. */
function overviewSection(data) {
  const rates = throughputRates(data);
  const choices = [
    { label: "Statistic", options: Object.values(STATISTICS), initial: defaultStatistic(data) },
    { label: "Throughput", options: rates, initial: rates[0] },
  ];
  const contents = withSelectors(choices, (statistic, rate) => latencyThroughputSection(data, statistic, rate));
  return html("section", {}, html("h2", {}, "Latency against throughput"), contents);
}

/** Returns the sections of the case with this name. */
function caseSections(data, name) {
  const results = data.cases.filter((result) => result.name === name);
  const alignmentChoice = {
    label: "Align",
    options: Object.values(TIMELINE_ALIGNMENTS),
    initial: defaultTimelineAlignment(results),
  };
  // Each heading names the case, since a printed page does not show the case selector.
  const section = (title, contents) =>
    html("section", {}, html("h2", {}, title, " ", html("small", {}, name)), contents);
  return [
    section("Percentiles", percentilesSection(data, results)),
    section("Histograms", timingHistogramsSection(data, results)),
    hasContextCharts(results) && section("TTFT as the context grows", contextSection(data, results)),
    section("Request timeline", withSelectors([alignmentChoice], (alignment) => timelineSection(results, alignment))),
    section("Throughput over time", timeSeriesSection(data, results)),
    section("Workload lengths", lengthHistogramsSection(data, results)),
  ];
}

/** Returns the part of the page that shows one case at a time, with a selector if there are several. */
function caseDetails(data) {
  const options = unique(data.cases.map((result) => result.name)).map((name) => ({ name }));
  const container = html("div", {}, caseSections(data, options[0].name));
  const showCase = ({ name }) => replaceContents(container, caseSections(data, name));
  const caseSelector = selector({ label: "Case", options, initial: options[0] }, showCase);
  const caseBar = options.length > 1 && html("div", { class: "case-bar" }, caseSelector);
  return html("div", { id: "cases" }, caseBar, container);
}

/** Redraws the charts under `root` when its width changes, and before and after printing. */
function redrawOnResize(root) {
  let drawnWidth = root.clientWidth;
  function redraw() {
    drawnWidth = root.clientWidth;
    renderCharts(root);
  }

  addEventListener("resize", () => {
    if (root.clientWidth !== drawnWidth) redraw();
  });
  matchMedia("print").addEventListener("change", redraw);
}

function main() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const root = document.getElementById("charts");

  setUpThemeButton();
  if (data.cases.length > 0) replaceContents(root, [overviewSection(data), caseDetails(data)]);
  redrawOnResize(root);
}

main();
