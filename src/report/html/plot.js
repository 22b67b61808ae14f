// A small SVG plotting kit: elements, numbers, scales, axes, marks, legends and the tooltip. It knows nothing of
// benchmarks. Text reaches the page only as text nodes.
//
// A pen says how a series is drawn: {ink: a CSS colour, stroke?: "dashed" | "dotted", shape?: a number, hollow?: bool,
// block?: bool}. A tip is {title, rows: [[label, value, pen?]]}.
"use strict";

const Plot = (() => {
  // Elements

  function populate(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children.flat().filter(Boolean));
    return node;
  }

  /** An HTML element. Children that are strings become text, and falsy ones are dropped. */
  const html = (tag, attributes = {}, ...children) => populate(document.createElement(tag), attributes, children);

  const svg = (tag, attributes = {}, ...children) =>
    populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

  // Numbers

  /** A number with at most so many significant digits, though never rounded left of the point. */
  function number(value, digits = 3) {
    const whole = Math.abs(value) >= 10 ** digits;
    return value.toLocaleString("en-US", whole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
  }

  const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
  const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

  // Scales. A scale is {title, low, high, warp(value), ticks(room): [[value, text]]}, with room for so many ticks.

  const labelled = (values) => values.map((value) => [value, number(value, 10)]);

  /** The smallest of 1, 2 and 5 times a power of ten that is at least `rough`. */
  function roundStep(rough) {
    const power = 10 ** Math.floor(Math.log10(rough));
    return power * [1, 2, 5, 10].find((factor) => factor * power >= rough * (1 - 1e-9));
  }

  /** A linear scale. With `whole`, its ticks are whole numbers. */
  function linear(title, low, high, { whole = false } = {}) {
    if (!(high > low)) high = low + 1;
    const ticks = (room) => {
      const step = Math.max(roundStep((high - low) / room), whole ? 1 : 0);
      const first = Math.ceil(low / step - 1e-9);
      const length = Math.floor(high / step + 1e-9) - first + 1;
      const found = labelled(Array.from({ length }, (_, index) => (first + index) * step));
      return found.length < 2 && room < 8 ? ticks(room + 1) : found;
    };
    return { title, low, high, warp: (value) => value, ticks };
  }

  /** A linear scale from zero to a little beyond the largest value. */
  const fromZero = (title, values) => linear(title, 0, most(values) * 1.1);

  /** A logarithmic scale, whose title says that it is one. `low` must be positive. */
  function logarithmic(title, low, high) {
    const multiples = (factors) => {
      const values = [];
      for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power++) {
        values.push(...factors.map((factor) => factor * 10 ** power));
      }
      return values.filter((value) => value >= low && value <= high);
    };
    const ticks = (room) => {
      const fine = multiples([1, 2, 5]);
      if (fine.length < 3) return linear(title, low, high).ticks(Math.min(room, 4));
      if (fine.length <= Math.max(room + 1, 5)) return labelled(fine);
      const decades = multiples([1]);
      return labelled(decades.filter((_, index) => index % Math.ceil(decades.length / (room + 1)) === 0));
    };
    return { title: `${title} (log scale)`, low, high, warp: Math.log10, ticks };
  }

  /** A scale of fractions in [0, 1), on which each further nine takes the same room. It reaches at least p90. */
  function percentile(title, highest) {
    const high = Math.max(highest, 0.9);
    const nines = Array.from({ length: 9 }, (_, index) => 1 - 10 ** -(index + 1));
    const marks = [0, 0.5, ...(high < 0.99 ? [0.95] : []), ...nines];
    const ticks = () => marks.filter((p) => p <= high + 1e-12).map((p) => [p, number(p * 100, 10)]);
    return { title, low: 0, high, warp: (p) => -Math.log10(1 - p), ticks };
  }

  /** The function from a scale's values to the pixels between `from` and `to`. */
  function projection({ low, high, warp }, from, to) {
    return (value) => from + ((warp(value) - warp(low)) / (warp(high) - warp(low))) * (to - from);
  }

  // Marks, in pixels

  const inked = (kind, pen) => ({
    class: [kind, pen.stroke, pen.hollow && "hollow"].filter(Boolean).join(" "),
    style: `--ink: ${pen.ink}`,
  });
  const outline = (pixels) => `M${pixels.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join("L")}`;

  /** The corners of the shapes that follow the circle, for a radius of one. */
  const POLYGONS = [
    [[-0.9, -0.9], [0.9, -0.9], [0.9, 0.9], [-0.9, 0.9]],
    [[0, -1.2], [1.1, 0.8], [-1.1, 0.8]],
    [[0, -1.2], [1.2, 0], [0, 1.2], [-1.2, 0]],
    [[0, 1.2], [1.1, -0.8], [-1.1, -0.8]],
  ];

  function marker(x, y, pen, radius) {
    const corners = POLYGONS[((pen.shape ?? 0) % (POLYGONS.length + 1)) - 1];
    if (!corners) return svg("circle", { cx: x, cy: y, r: radius, ...inked("point", pen) });
    const pixels = corners.map(([dx, dy]) => [x + dx * radius, y + dy * radius]);
    return svg("path", { d: `${outline(pixels)}Z`, ...inked("point", pen) });
  }

  function swatch(pen) {
    const body = pen.block
      ? svg("rect", { x: 4, y: 1, width: 18, height: 10, rx: 2, ...inked("bar", pen) })
      : !pen.hollow && svg("path", { d: "M1,6H25", ...inked("line", pen) });
    const point = pen.shape !== undefined && marker(13, 6, pen, 3.5);
    return svg("svg", { class: "swatch", viewBox: "0 0 26 12", "aria-hidden": true }, body, point);
  }

  /** A legend of [label, pen] entries, or nothing when there are none. */
  function legend(entries) {
    const items = entries.map(([label, pen]) => html("li", {}, swatch(pen), label));
    return items.length > 0 && html("ul", { class: "legend" }, items);
  }

  // The tooltip

  const tip = document.getElementById("tip");
  let focus = null;
  let shownAtScroll = 0;

  function hideTip() {
    tip.hidden = true;
    focus?.remove();
  }

  function showTip({ title, rows }, { clientX, clientY }) {
    const lines = rows.map(([label, value, pen]) =>
      html("div", {}, pen && swatch(pen), html("span", {}, label), html("b", {}, value)));
    tip.replaceChildren(html("strong", {}, title), ...lines);
    tip.hidden = false;
    shownAtScroll = window.scrollY;
    const beside = (pointer, size, room) =>
      `${Math.max(8, pointer + 14 + size > room - 8 ? pointer - 14 - size : pointer + 14)}px`;
    tip.style.left = beside(clientX, tip.offsetWidth, document.documentElement.clientWidth);
    tip.style.top = beside(clientY, tip.offsetHeight, window.innerHeight);
  }

  // A scroll's event can arrive after the pointer's next move, whose tip must stay.
  addEventListener("scroll", () => window.scrollY === shownAtScroll || hideTip(), { passive: true });
  addEventListener("pointerdown", hideTip, { capture: true });

  // Frames

  /** A generous width for one character of a chart's text, and the room above and below the axes, in pixels. */
  const CHARACTER = 7;
  const MARGIN = { top: 28, bottom: 40 };

  const distanceTo = ({ x, y, width, height }, px, py) =>
    Math.hypot(px - clamp(px, x, x + width), py - clamp(py, y, y + height));

  /** A pair of axes to draw on. Its methods take data coordinates. */
  class Frame {
    #targets = [];
    #points = [];
    #taken = [];

    constructor(width, { height, x, y, name }) {
      const [top, bottom] = [MARGIN.top, MARGIN.top + height];
      const yTicks = y.ticks(Math.max(2, Math.floor(height / 30)));
      const left = 10 + CHARACTER * most([4, ...yTicks.map(([, text]) => text.length)]);
      const right = width - 14;
      this.box = { left, right, top, bottom };
      this.x = projection(x, left, right);
      this.y = y.downward ? projection(y, top, bottom) : projection(y, bottom, top);
      const viewBox = `0 0 ${width} ${bottom + MARGIN.bottom}`;
      this.node = svg("svg", { viewBox, role: "img", "aria-label": `${name}: ${y.title} against ${x.title}` });

      for (const [value, text] of yTicks) {
        this.#rule("gridline", left, this.y(value), right, this.y(value));
        this.#text(text, left - 7, this.y(value) + 4, "end");
      }
      for (const [value, text] of x.ticks(clamp(Math.floor((right - left) / 55), 2, 12))) {
        this.#rule("gridline", this.x(value), top, this.x(value), bottom);
        this.#rule("axis", this.x(value), bottom, this.x(value), bottom + 4);
        this.#text(text, this.x(value), bottom + 17, "middle");
      }
      this.#rule("axis", left, bottom, right, bottom);
      this.#text(y.title, 0, top - 13, "start");
      this.#text(x.title, (left + right) / 2, bottom + 34, "middle");

      this.node.addEventListener("pointermove", (event) => this.#hover(event));
      this.node.addEventListener("pointerdown", (event) => this.#hover(event));
      this.node.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hideTip());
    }

    line(points, pen) {
      if (points.length > 1) this.node.append(svg("path", { d: this.#path(points), ...inked("line", pen) }));
    }

    /** The outline of contiguous [from, to, value] steps, over a faint fill down to zero if `filled`. */
    steps(steps, pen, filled = true) {
      const points = steps.flatMap(([from, to, value]) => [[from, value], [to, value]]);
      const closed = [[points[0][0], 0], ...points, [points.at(-1)[0], 0]];
      if (filled) this.node.append(svg("path", { d: this.#path(closed), ...inked("area", pen) }));
      this.line(points, pen);
    }

    point(x, y, pen, radius = 3.5) {
      const [px, py] = [this.x(x), this.y(y)];
      this.node.append(marker(px, py, pen, radius));
      this.#points.push([px, py]);
      this.#taken.push({ x: px - radius, y: py - radius, width: 2 * radius, height: 2 * radius });
    }

    /** A rectangle, narrowed by `gap` pixels, and never so thin that it vanishes. */
    bar(xs, ys, pen, gap = 0) {
      this.node.append(svg("rect", { ...this.#rectangle(xs, ys, gap), ...inked("bar", pen) }));
    }

    /** Names a point, if there is free room that is nearer to it than to any other. Call it after drawing them all. */
    label(x, y, text) {
      const shown = [...text].length > 14 ? `${[...text].slice(0, 13).join("")}…` : text;
      const [px, py, width, height] = [this.x(x), this.y(y), shown.length * CHARACTER, 12];
      const { left, right, top, bottom } = this.box;
      const inside = (a) => a.x >= left && a.x + width <= right + 12 && a.y >= top - 8 && a.y + height <= bottom;
      const overlap = (a, b) => a.x < b.x + b.width && b.x < a.x + width && a.y < b.y + b.height && b.y < a.y + height;
      const own = (a) => this.#points.every(([qx, qy]) => distanceTo(a, qx, qy) >= distanceTo(a, px, py));
      const spot = [[-width / 2, -19], [-width - 5, -16], [6, 3], [-width / 2, 7], [7, -6], [-width - 7, -6]]
        .map(([dx, dy]) => ({ x: px + dx, y: py + dy, width, height }))
        .find((a) => inside(a) && own(a) && !this.#taken.some((b) => overlap(a, b)));
      if (!spot) return;
      this.#taken.push({ ...spot, x: spot.x - 4, width: width + 8 });
      this.#text(shown, spot.x + width / 2, spot.y + 10, "middle", "label");
    }

    /** A labelled limit at a value of the "x" or "y" axis. One beyond the axis is named, and not drawn. */
    limit(axis, value, text, pen) {
      const { left, right, top, bottom } = this.box;
      const at = this[axis](value);
      if (!(axis === "x" ? at >= left && at <= right : at >= top && at <= bottom)) {
        const side = (axis === "x" ? at > right : at < top) ? "above" : "below";
        this.#text(`${text}, ${side} this range`, right, top - 13, "end", "label limit");
        return;
      }
      const width = text.length * CHARACTER;
      const ends = axis === "x" ? [[at, top], [at, bottom]] : [[left, at], [right, at]];
      const [x, y] = axis === "x" ? [at + width + 5 > right ? at - 5 : at + 5, top + 8] : [left + 4, at - 5];
      this.node.append(svg("path", { d: outline(ends), ...inked("line", pen) }));
      this.#text(text, x, y, axis === "x" && x < at ? "end" : "start", "label limit");
      this.#taken.push({ x, y: y - 11, width, height: 13 });
    }

    /** Shows the tip that `describe` returns while this point is the nearest to the pointer. */
    hoverPoint(x, y, describe) {
      const [cx, cy] = [this.x(x), this.y(y)];
      const mark = () => svg("circle", { class: "focus-ring", cx, cy, r: 6.5 });
      this.#targets.push({ distance: (px, py) => Math.hypot(px - cx, py - cy), mark, describe });
    }

    /** Likewise for a band. Where `xs` or `ys` is null, it spans that axis. */
    hoverBand(xs, ys, describe) {
      const band = this.#rectangle(xs, ys);
      const distance = (px, py) => distanceTo(band, px, py);
      this.#targets.push({ distance, mark: () => svg("rect", { class: "focus-band", ...band }), describe });
    }

    #hover(event) {
      hideTip();
      const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.node.getScreenCTM().inverse());
      const distances = this.#targets.map((target) => target.distance(x, y));
      const nearest = this.#targets[distances.indexOf(least(distances))];
      if (!nearest) return;
      focus = this.node.appendChild(nearest.mark());
      showTip(nearest.describe(), event);
    }

    #rectangle(xs, ys, gap = 0) {
      const across = xs ? xs.map(this.x) : [this.box.left, this.box.right];
      const down = ys ? ys.map(this.y) : [this.box.top, this.box.bottom];
      const width = Math.max(most(across) - least(across) - gap, 1);
      const height = Math.max(most(down) - least(down), 1);
      return { x: least(across) + gap / 2, y: most(down) - height, width, height };
    }

    #path(points) {
      return outline(points.map(([x, y]) => [this.x(x), this.y(y)]));
    }

    #rule(kind, x1, y1, x2, y2) {
      this.node.append(svg("line", { class: kind, x1, y1, x2, y2 }));
    }

    #text(text, x, y, anchor, kind = "") {
      this.node.append(svg("text", { class: kind, x, y, "text-anchor": anchor }, text));
    }
  }

  // Figures

  const painters = new WeakMap();

  function card({ kind, name, detail }, body) {
    const caption = html("figcaption", {}, name, " ", detail && html("small", {}, detail));
    return html("figure", { class: "card", "data-chart": kind }, caption, body);
  }

  /** A figure with the scales `x` and `y`. It stays blank until `paint` hands `draw` a frame of the right width. */
  function figure(options, draw) {
    const host = html("div", { class: "plot" });
    painters.set(host, (width) => {
      const frame = new Frame(width, { height: 190, ...options });
      draw(frame);
      host.replaceChildren(frame.node);
    });
    return card(options, host);
  }

  /** A figure that has a sentence in place of axes. */
  const statement = (options, text) => card(options, html("p", { class: "statement" }, text));

  /** Draws every figure under `root` at its present width, so that text keeps its size on any screen. */
  function paint(root) {
    hideTip();
    const hosts = [...root.querySelectorAll(".plot")];
    const widths = hosts.map((host) => Math.max(host.clientWidth, 240));
    hosts.forEach((host, index) => painters.get(host)(widths[index]));
  }

  return {
    html, number, least, most, clamp,
    linear, fromZero, logarithmic, percentile,
    legend, figure, statement, paint,
  };
})();
