// The script's entry point. It reads the embedded data, and adds the sections of charts to the page.

function overviewSection(title, contents) {
  return html("section", {}, html("h2", {}, title), contents);
}

function paretoOverview(data) {
  const throughput = paretoThroughput(data);
  const build = (...filters) => paretoSection(filteredData(data, filters), throughput);
  const contents = withSelectors(filterChoices(data, workloadIndexes(data)), build);
  return overviewSection("Throughput and speed", contents);
}

function rampOverview(data) {
  const build = (...filters) => {
    const shown = filteredData(data, filters);
    const ramps = shown.cases.filter(hasRampCharts);
    return ramps.length > 0 ? rampSection(shown, ramps) : emptySection("The page has no requests of these ramps.");
  };
  const choices = filterChoices(data, indexesToFixForLines(data));
  return overviewSection("Latency as the rate rises", withSelectors(choices, build));
}

function latencyOverview(data) {
  const rates = throughputRates(data);
  const choices = [
    { label: "Statistic", options: Object.values(STATISTICS), initial: defaultStatistic(data) },
    { label: "Throughput", options: rates, initial: rates[0] },
    ...filterChoices(data, indexesToFixForLines(data)),
  ];
  const build = (statistic, rate, ...filters) => latencyThroughputSection(filteredData(data, filters), statistic, rate);
  return overviewSection("Latency against throughput", withSelectors(choices, build));
}

/** Returns the sections of the cases in one group. */
function caseSections(allData, group) {
  const results = allData.cases.filter((result) => result.group === group);
  // A configuration keeps its colour from case to case, unless there are too few colours for that.
  const hasEnoughColors = configurationsOf(allData.cases).length <= VARIANT_COLOR_COUNT;
  const data = hasEnoughColors ? allData : { ...allData, cases: results };
  // Each heading names the case, since a printed page does not show the case selector.
  const section = (title, contents) =>
    html("section", {}, html("h2", {}, title, " ", html("small", {}, group)), contents);
  const leftOut = (what) => emptySection(`To keep this page small, ${what} of this case are left out.`);
  if (!results[0].histograms) return [section("Details", leftOut("the charts"))];

  const distributions = [
    section("Percentiles", percentilesSection(data, results)),
    section("Histograms", timingHistogramsSection(data, results)),
  ];
  const lengths = section("Workload lengths", lengthHistogramsSection(data, results));
  if (!results[0].timeline) return [...distributions, lengths, section("Over time", leftOut("the charts over time"))];

  const alignmentChoice = {
    label: "Align",
    options: Object.values(TIMELINE_ALIGNMENTS),
    // The server's figures are on the case's clock.
    initial: hasServerCharts(results) ? TIMELINE_ALIGNMENTS.clock : defaultTimelineAlignment(results),
  };
  return [
    ...distributions,
    hasContextCharts(results) && section("TTFT as the context grows", contextSection(data, results)),
    section("Request timeline", withSelectors([alignmentChoice], (alignment) => timelineSection(results, alignment))),
    hasServerCharts(results) && section("The server's own figures", serverSection(data, results)),
    section("Throughput over time", timeSeriesSection(data, results)),
    lengths,
  ];
}

/** Returns the part of the page that shows one case at a time, with a selector if there are several. */
function caseDetails(data) {
  // A group that is named only by its load spans all configurations, and each of a search has other loads.
  const ordered = data.cases.every((result) => result.group === result.name) ? sortedByLoad(data.cases) : data.cases;
  const options = unique(ordered.map((result) => result.group)).map((name) => ({ name }));
  const initial = options.find(({ name }) => name === data.cases[data.first_case].group);
  const container = html("div", {}, caseSections(data, initial.name));
  const showCase = ({ name }) => replaceContents(container, caseSections(data, name));
  const caseSelector = selector({ label: "Case", options, initial }, showCase);
  const caseBar = options.length > 1 && html("div", { class: "case-bar" }, caseSelector);
  return html("div", { id: "cases" }, caseBar, container);
}

function main() {
  const data = JSON.parse(document.getElementById("data").textContent);

  setUpThemeButton();
  if (data.cases.length === 0) return;
  replaceContents(document.getElementById("overview"), [
    data.cases.some(hasRampCharts) && rampOverview(data),
    hasParetoChart(data) && paretoOverview(data),
    hasHeatMap(data) && overviewSection("Heat map", heatMapSection(data)),
    latencyOverview(data),
    html("p", { class: "note hint" }, "Drag over a chart to zoom in. Press an entry of a legend to hide its series."),
  ]);
  replaceContents(document.getElementById("charts"), [caseDetails(data)]);
  redrawOnResize(document.querySelector("main"));
}

main();
