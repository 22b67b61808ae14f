// Creates figures, which are captioned cards, and draws their charts once the page's layout gives them a width.

/**
 * @typedef {object} Caption
 * @property {string} kind The figure's `data-chart` attribute.
 * @property {string} name
 * @property {string} [detail] Smaller text after the name.
 */

// These sizes are in pixels.
const DEFAULT_PLOT_HEIGHT = 190;
const SHORT_PLOT_HEIGHT = 150;
const MIN_CHART_WIDTH = 240;

/** Maps each chart's container to the function that draws the chart at a given width. */
const chartRenderers = new WeakMap();

function figureCard({ kind, name, detail }, ...body) {
  const caption = html("figcaption", {}, name, " ", detail && html("small", {}, detail));
  return html("figure", { class: "card", "data-chart": kind }, caption, body);
}

function toolButton(label, title, onClick) {
  const button = html("button", { type: "button", title }, label);
  button.addEventListener("click", onClick);
  return button;
}

/**
 * Returns a figure with a chart, which stays blank until `renderCharts` is called.
 * @param {Caption} caption
 * @param {{xScale: Scale, yScale: Scale, height?: number, table: () => Array[]}} chart `table` returns the data that
 *   is drawn, as rows under a row of headings.
 * @param {(axes: Axes) => void} draw Draws the chart's contents. It is called again whenever the width, the zoom or
 *   the hidden series change.
 */
function chartFigure(caption, { xScale, yScale, height = DEFAULT_PLOT_HEIGHT, table }, draw) {
  const container = html("div", { class: "plot" });
  const resetButton = toolButton("Reset zoom", "Show the whole chart", () => zoomTo(null));
  const tools = html("div", { class: "tools" }, [
    resetButton,
    toolButton("SVG", "Save the chart as SVG", () => saveSvg(figure, caption)),
    toolButton("PNG", "Save the chart as PNG", () => savePng(figure, caption)),
    toolButton("CSV", "Save the chart's data as CSV", () => saveCsv(table(), caption)),
  ]);
  const figure = figureCard(caption, tools, container);

  let zoomedScales = null;
  function zoomTo(scales) {
    zoomedScales = scales;
    renderCharts(figure);
  }

  chartRenderers.set(container, (width) => {
    const scales = zoomedScales ?? { xScale, yScale };
    const axes = new Axes(width, { name: caption.name, height, ...scales, hiddenKeys: hiddenSeriesKeys(container) });
    draw(axes);
    listenForZoom(axes, scales, zoomTo);
    resetButton.hidden = !zoomedScales;
    container.replaceChildren(axes.element);
  });
  return figure;
}

/** Returns a figure that has a sentence instead of a chart. */
function textFigure(caption, text) {
  return figureCard(caption, html("p", { class: "statement" }, text));
}

/** Lays figures out side by side, in as many columns as fit. */
function figureGrid(figures) {
  return html("div", { class: "panels" }, figures);
}

/** Lays figures out one above the other. */
function figureStack(figures) {
  return html("div", { class: "panels stacked" }, figures);
}

/** Draws every chart under `root` at its current width, so that text has the same size on any screen. */
function renderCharts(root) {
  hideTooltip();
  const containers = [...root.querySelectorAll(".plot")];
  // All widths are read before any chart is drawn, so that the browser lays the page out only once.
  const widths = containers.map((container) => Math.max(container.clientWidth, MIN_CHART_WIDTH));
  containers.forEach((container, index) => chartRenderers.get(container)(widths[index]));
}
