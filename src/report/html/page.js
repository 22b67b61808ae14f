// Start-up: reads the embedded data, lays out the chart sections, and wires the selectors, the theme and resizing.

(() => {
  const data = JSON.parse(document.getElementById("data").textContent);
  const root = document.getElementById("charts");

  /** With more options than this, a selector is a menu and not a row of buttons. */
  const MOST_BUTTONS = 8;

  function menu(label, options, initial, choose) {
    const select = html("select", { "aria-label": label }, options.map(({ name }) => html("option", {}, name)));
    select.selectedIndex = options.indexOf(initial);
    select.addEventListener("change", () => choose(options[select.selectedIndex]));
    return select;
  }

  function buttonRow(options, initial, choose) {
    const buttons = options.map((option) => {
      const button = html("button", { type: "button", "aria-pressed": option === initial }, option.name);
      button.addEventListener("click", () => {
        for (const other of buttons) other.setAttribute("aria-pressed", other === button);
        choose(option);
      });
      return button;
    });
    return buttons;
  }

  /** A labelled choice among options that each have a name. It calls `choose` with the one picked. */
  function selector(label, options, initial, choose) {
    const control = options.length > MOST_BUTTONS
      ? menu(label, options, initial, choose)
      : buttonRow(options, initial, choose);
    return html("div", { class: "choice", role: "group", "aria-label": label }, html("span", {}, label), control);
  }

  /** Replaces what `host` holds, and keeps the page where it was scrolled to. */
  function show(host, nodes) {
    const { scrollX, scrollY } = window;
    host.replaceChildren(...nodes.filter(Boolean));
    Plot.paint(host);
    if (window.scrollY !== scrollY) window.scrollTo(scrollX, scrollY);
  }

  /** A chart under its selectors, each {label, options, initial}. `chart` takes the picked options, in order. */
  function adjustable(choices, chart) {
    const picked = choices.map(({ initial }) => initial);
    const body = html("div", {}, chart(...picked));
    const selectors = choices.map(({ label, options, initial }, index) =>
      selector(label, options, initial, (option) => {
        picked[index] = option;
        show(body, chart(...picked));
      }));
    return [body.querySelector("figure") && html("div", { class: "controls" }, selectors), body];
  }

  function overviewSection() {
    const choices = [
      { label: "Statistic", options: STATISTICS, initial: defaultStatistic(data) },
      { label: "Throughput", options: RATES, initial: RATES[0] },
    ];
    const contents = adjustable(choices, (statistic, rate) => latencyThroughput(data, statistic, rate));
    return html("section", {}, html("h2", {}, "Latency against throughput"), contents);
  }

  /** Each heading names the case, since the selector is not printed. */
  function caseSections({ name, runs }) {
    const section = (title, contents) =>
      html("section", {}, html("h2", {}, title, " ", html("small", {}, name)), contents);
    const align = { label: "Align", options: ALIGNMENTS, initial: defaultAlignment(runs) };
    return [
      section("Percentiles", percentiles(data, runs)),
      section("Histograms", histograms(data, runs)),
      section("Request timeline", adjustable([align], (alignment) => timeline(runs, alignment))),
      section("Throughput over time", throughput(data, runs)),
      section("Workload lengths", lengths(data, runs)),
    ];
  }

  function casePicker() {
    const cases = [...new Set(data.cases.map(({ name }) => name))]
      .map((name) => ({ name, runs: data.cases.filter((run) => run.name === name) }));
    const body = html("div", {}, caseSections(cases[0]));
    const picker = selector("Case", cases, cases[0], (picked) => show(body, caseSections(picked)));
    return html("div", { id: "cases" }, cases.length > 1 && html("div", { class: "case-bar" }, picker), body);
  }

  /** The page follows the system's theme until the button picks the other one. */
  function wireTheme() {
    const button = document.getElementById("theme");
    const system = matchMedia("(prefers-color-scheme: dark)");
    const { dataset } = document.documentElement;
    const isDark = () => (dataset.theme ? dataset.theme === "dark" : system.matches);
    const relabel = () => (button.textContent = isDark() ? "Light theme" : "Dark theme");
    button.addEventListener("click", () => {
      dataset.theme = isDark() ? "light" : "dark";
      relabel();
    });
    system.addEventListener("change", relabel);
    relabel();
    button.hidden = false;
  }

  function wireRepainting() {
    let width = root.clientWidth;
    const repaint = () => {
      width = root.clientWidth;
      Plot.paint(root);
    };
    addEventListener("resize", () => root.clientWidth === width || repaint());
    matchMedia("print").addEventListener("change", repaint);
  }

  wireTheme();
  if (data.cases.length > 0) show(root, [overviewSection(), casePicker()]);
  wireRepainting();
})();
