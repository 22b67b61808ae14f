// Start-up: reads the embedded data, lays out the chart sections, and wires the selectors, the theme and resizing.

(() => {
  const { html } = Plot;
  const data = JSON.parse(document.getElementById("data").textContent);
  const root = document.getElementById("charts");

  /** With more options than this, a selector is a menu and not a row of buttons. */
  const MOST_BUTTONS = 8;

  const CASE_SECTIONS = [
    ["Percentiles", Charts.percentiles],
    ["Histograms", Charts.histograms],
    ["Request timeline", Charts.timeline],
    ["Throughput over time", Charts.throughput],
    ["Workload lengths", Charts.lengths],
  ];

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

  function addLatencyThroughput() {
    const chosen = { statistic: Charts.defaultStatistic(data), rate: Charts.RATES[0] };
    const body = html("div");
    const draw = () => show(body, Charts.latencyThroughput(data, chosen.statistic, chosen.rate));
    const pick = (field) => (option) => {
      chosen[field] = option;
      draw();
    };
    const controls = html(
      "div",
      { class: "controls" },
      selector("Statistic", Charts.STATISTICS, chosen.statistic, pick("statistic")),
      selector("Throughput", Charts.RATES, chosen.rate, pick("rate")),
    );
    root.append(html("section", {}, html("h2", {}, "Latency against throughput"), controls, body));
    draw();
    controls.hidden = !body.querySelector("figure");
  }

  function addCases() {
    const cases = [...new Set(data.cases.map(({ name }) => name))]
      .map((name) => ({ name, runs: data.cases.filter((run) => run.name === name) }));
    const body = html("div");
    const draw = ({ name, runs }) => show(body, CASE_SECTIONS.map(([title, chart]) =>
      html("section", {}, html("h2", {}, title, " ", html("small", {}, name)), chart(data, runs))));
    const bar = cases.length > 1 && html("div", { class: "case-bar" }, selector("Case", cases, cases[0], draw));
    root.append(html("div", { id: "cases" }, bar, body));
    draw(cases[0]);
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
    addEventListener("scroll", Plot.hideTip, { passive: true });
    addEventListener("pointerdown", Plot.hideTip, { capture: true });
  }

  wireTheme();
  if (data.cases.length > 0) {
    addLatencyThroughput();
    addCases();
  }
  wireRepainting();
})();
