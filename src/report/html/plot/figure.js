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

function figureCard({ kind, name, detail }, body) {
  const caption = html("figcaption", {}, name, " ", detail && html("small", {}, detail));
  return html("figure", { class: "card", "data-chart": kind }, caption, body);
}

/**
 * Returns a figure with a chart, which stays blank until `renderCharts` is called.
 * @param {Caption} caption
 * @param {{xScale: Scale, yScale: Scale, height?: number}} layout
 * @param {(axes: Axes) => void} draw Draws the chart's contents. It is called again whenever the width changes.
 */
function chartFigure(caption, { xScale, yScale, height = DEFAULT_PLOT_HEIGHT }, draw) {
  const container = html("div", { class: "plot" });
  chartRenderers.set(container, (width) => {
    const axes = new Axes(width, { name: caption.name, height, xScale, yScale });
    draw(axes);
    container.replaceChildren(axes.element);
  });
  return figureCard(caption, container);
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
