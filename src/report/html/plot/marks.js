// Creates the SVG marks that charts are made of, and samples of them. All coordinates here are in pixels.

/**
 * Says how a series is drawn.
 * @typedef {object} MarkStyle
 * @property {string} color A CSS colour.
 * @property {string} [key] Identifies the series, so that its entry in the legend can hide it.
 * @property {"dashed" | "dotted"} [dash] The pattern of a line, which is otherwise solid.
 * @property {number} [shape] The marker's index in `MARKER_SHAPES`. Without it, the legend shows no marker.
 * @property {boolean} [hollow] Whether markers are drawn as outlines. The legend then shows no line.
 * @property {boolean} [isBar] Whether the legend shows a bar instead of a line.
 */

const MARKER_RADIUS = 3.5;
const SMALL_MARKER_RADIUS = 2.5;

/** The corners of each marker shape, for a radius of one. The circle has none. */
const MARKER_SHAPES = [
  null, // circle
  [[-0.9, -0.9], [0.9, -0.9], [0.9, 0.9], [-0.9, 0.9]], // square
  [[0, -1.2], [1.1, 0.8], [-1.1, 0.8]], // triangle, pointing up
  [[0, -1.2], [1.2, 0], [0, 1.2], [-1.2, 0]], // diamond
  [[0, 1.2], [1.1, -0.8], [-1.1, -0.8]], // triangle, pointing down
];

/**
 * Returns the attributes through which `style.css` styles a mark.
 * @param {"line" | "area" | "bar" | "point"} kind
 * @param {MarkStyle} style
 */
function markAttributes(kind, style) {
  const classes = [kind, style.dash, style.hollow && "hollow"];
  return { class: classes.filter(Boolean).join(" "), style: `--mark-color: ${style.color}` };
}

/** Returns the SVG path data for straight lines through a list of [x, y] points. */
function pathData(points) {
  const coordinates = points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`);
  return `M${coordinates.join("L")}`;
}

function marker(x, y, style, radius) {
  const attributes = markAttributes("point", style);
  const corners = MARKER_SHAPES[(style.shape ?? 0) % MARKER_SHAPES.length];
  if (!corners) return svg("circle", { cx: x, cy: y, r: radius, ...attributes });

  const points = corners.map(([dx, dy]) => [x + dx * radius, y + dy * radius]);
  return svg("path", { d: `${pathData(points)}Z`, ...attributes });
}

/** Returns a small sample of a style, for a legend or a tooltip. */
function swatch(style) {
  const element = svg("svg", { class: "swatch", viewBox: "0 0 26 12", "aria-hidden": true });
  if (style.isBar) {
    element.append(svg("rect", { x: 4, y: 1, width: 18, height: 10, rx: 2, ...markAttributes("bar", style) }));
  } else if (!style.hollow) {
    element.append(svg("path", { d: "M1,6H25", ...markAttributes("line", style) }));
  }
  if (style.shape !== undefined) element.append(marker(13, 6, style, MARKER_RADIUS));
  return element;
}
