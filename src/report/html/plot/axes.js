// `Axes` is the drawing surface of one chart: an SVG element with two axes, marks, labels and hover targets.

// These sizes are in pixels.
const MARGIN = { top: 28, right: 14, bottom: 40 };
const X_TICK_SPACING = 55;
const Y_TICK_SPACING = 30;
/** The distance from the top of the plot area up to the line of text that has the y axis's title. */
const TITLE_OFFSET = 13;
/** Marks are cut off this far outside the plot area, which leaves room for a marker on its edge. */
const CLIP_MARGIN = 5;

/** The number of clip paths so far. Each needs an id that is unique in the page. */
let clipPathCount = 0;

/** A pair of axes to draw on. Its public methods take data values, and convert them to pixels. */
class Axes {
  /** The left, right, top and bottom edges of the plot area, in pixels. */
  area;
  /** The group that holds the marks, and cuts off those that a zoom moves out of the plot area. */
  #marks;
  /** The keys of the series that are not drawn. */
  #hiddenKeys;
  /** Each target has the functions `distanceTo(pointer)`, `createHighlight()` and `getTooltip()`. */
  #hoverTargets = [];
  #markerCenters = [];
  /** The rectangles of the markers and labels drawn so far, which a new label must not cover. */
  #occupiedRects = [];

  /**
   * @param {number} width The width of the whole chart, in pixels.
   * @param {{name: string, height: number, xScale: Scale, yScale: Scale, hiddenKeys: Set<string>}} options `height`
   *   is the plot area's.
   */
  constructor(width, { name, height, xScale, yScale, hiddenKeys }) {
    const yTicks = visibleTicks(yScale, Math.max(2, Math.floor(height / Y_TICK_SPACING)));
    const yLabelLength = Math.max(4, maxOf(yTicks.map((tick) => tick.label.length)));
    const left = 10 + CHARACTER_WIDTH * yLabelLength;
    const right = width - MARGIN.right;
    const top = MARGIN.top;
    const bottom = top + height;
    const xTicks = visibleTicks(xScale, clamp(Math.floor((right - left) / X_TICK_SPACING), 2, 12));

    this.area = { left, right, top, bottom };
    this.#hiddenKeys = hiddenKeys;
    this.xToPixel = pixelMapping(xScale, left, right);
    this.yToPixel = yScale.downward ? pixelMapping(yScale, top, bottom) : pixelMapping(yScale, bottom, top);
    this.element = svg("svg", {
      viewBox: `0 0 ${width} ${bottom + MARGIN.bottom}`,
      role: "img",
      "aria-label": `${name}: ${yScale.title} against ${xScale.title}`,
    });

    this.#drawGrid(xTicks, yTicks);
    this.#drawText(yScale.title, 0, top - TITLE_OFFSET, "start");
    this.#drawText(xScale.title, (left + right) / 2, bottom + 34, "middle");
    this.#marks = this.#addClippedGroup();
    this.#listenToPointer();
  }

  /** Returns whether the series that has this style is drawn. The methods that take a style check this themselves. */
  shows(style) {
    return !this.#hiddenKeys.has(style.key);
  }

  /** Draws a line through a list of [x, y] points, if there are at least two. */
  drawLine(points, style) {
    if (points.length > 1) this.#drawPath("line", this.#toPixels(points), style);
  }

  /**
   * Draws a step function. If it is `filled`, the area between it and zero is shaded.
   * @param {{from: number, to: number, value: number}[]} steps Each step starts where the one before ends.
   * @param {MarkStyle} style
   */
  drawSteps(steps, style, { filled }) {
    const points = steps.flatMap(({ from, to, value }) => [[from, value], [to, value]]);
    if (filled) {
      const outline = [[steps[0].from, 0], ...points, [steps.at(-1).to, 0]];
      this.#drawPath("area", this.#toPixels(outline), style);
    }
    this.drawLine(points, style);
  }

  drawMarker(x, y, style, radius) {
    const center = this.#toPixel(x, y);
    if (!this.shows(style) || !this.#contains(center)) return;
    this.#marks.append(marker(center.x, center.y, style, radius));
    this.#markerCenters.push(center);
    this.#occupiedRects.push({ x: center.x - radius, y: center.y - radius, width: 2 * radius, height: 2 * radius });
  }

  /** Draws a bar over two [from, to] ranges. It is narrowed by `gap` pixels, but is at least a pixel each way. */
  drawBar(xRange, yRange, style, { gap = 0 } = {}) {
    if (!this.shows(style)) return;
    this.#marks.append(svg("rect", { ...this.#toRect(xRange, yRange, gap), ...markAttributes("bar", style) }));
  }

  /** Writes text in the middle of two [from, to] ranges, if it fits there. */
  labelBar(xRange, yRange, text) {
    const { x, y, width, height } = this.#toRect(xRange, yRange);
    if (text.length * CHARACTER_WIDTH > width || LABEL_HEIGHT > height) return;
    const attributes = { class: "value", x: x + width / 2, y: y + height / 2 + 4, "text-anchor": "middle" };
    this.#marks.append(svg("text", attributes, text));
  }

  /**
   * Labels the marker at a point, if there is free space that is no nearer to any other marker.
   * Call it after all markers have been drawn.
   */
  labelMarker(x, y, text) {
    const label = truncateLabel(text);
    const center = this.#toPixel(x, y);
    if (!this.#contains(center)) return;
    const candidates = labelCandidates(center, label.length * CHARACTER_WIDTH);
    const rect = candidates.find((candidate) => this.#canPlaceLabel(candidate, center));
    if (!rect) return;

    const padding = 4;
    this.#occupiedRects.push({ ...rect, x: rect.x - padding, width: rect.width + 2 * padding });
    this.#drawText(label, rect.x + rect.width / 2, rect.y + 10, "middle", "label");
  }

  /** Draws a labelled vertical line at `value`. If the value is outside the x axis, only a note is drawn. */
  drawXThreshold(value, label, style) {
    const { left, right, top, bottom } = this.area;
    const x = this.xToPixel(value);
    const isInRange = x >= left && x <= right;
    if (!isInRange) {
      this.#noteThresholdOutOfRange(label, x > right ? "above" : "below");
      return;
    }

    this.#drawPath("line", [[x, top], [x, bottom]], style);
    const gap = 5;
    const fitsOnTheRight = x + label.length * CHARACTER_WIDTH + gap <= right;
    if (fitsOnTheRight) {
      this.#labelThreshold(label, x + gap, top + 8, "start");
    } else {
      this.#labelThreshold(label, x - gap, top + 8, "end");
    }
  }

  /** Draws a labelled horizontal line at `value`. If the value is outside the y axis, only a note is drawn. */
  drawYThreshold(value, label, style) {
    const { left, right, top, bottom } = this.area;
    const y = this.yToPixel(value);
    const isInRange = y >= top && y <= bottom;
    if (!isInRange) {
      this.#noteThresholdOutOfRange(label, y < top ? "above" : "below");
      return;
    }

    this.#drawPath("line", [[left, y], [right, y]], style);
    this.#labelThreshold(label, left + 4, y - 5, "start");
  }

  /** Shows the tooltip that `getTooltip` returns whenever this point is the target nearest to the pointer. */
  addHoverPoint(x, y, getTooltip) {
    const center = this.#toPixel(x, y);
    if (!this.#contains(center)) return;
    this.#hoverTargets.push({
      distanceTo: (pointer) => Math.hypot(pointer.x - center.x, pointer.y - center.y),
      createHighlight: () => svg("circle", { class: "focus-ring", cx: center.x, cy: center.y, r: 6.5 }),
      getTooltip,
    });
  }

  /** Does the same as `addHoverPoint` for a band over [from, to] ranges. A range that is left out spans its axis. */
  addHoverBand({ xRange, yRange }, getTooltip) {
    const band = this.#toRect(xRange, yRange);
    this.#hoverTargets.push({
      distanceTo: (pointer) => distanceToRect(band, pointer),
      createHighlight: () => svg("rect", { class: "focus-band", ...band }),
      getTooltip,
    });
  }

  #addClippedGroup() {
    const { x, y, width, height } = this.#toRect();
    const id = `clip-${clipPathCount++}`;
    const size = { width: width + 2 * CLIP_MARGIN, height: height + 2 * CLIP_MARGIN };
    this.element.append(svg("clipPath", { id }, svg("rect", { x: x - CLIP_MARGIN, y: y - CLIP_MARGIN, ...size })));
    return this.element.appendChild(svg("g", { "clip-path": `url(#${id})` }));
  }

  #contains(pixel) {
    return distanceToRect(this.#toRect(), pixel) < 1;
  }

  #drawGrid(xTicks, yTicks) {
    const { left, right, top, bottom } = this.area;
    for (const tick of yTicks) {
      const y = this.yToPixel(tick.value);
      this.#drawSegment("gridline", left, y, right, y);
      this.#drawText(tick.label, left - 7, y + 4, "end");
    }
    for (const tick of xTicks) {
      const x = this.xToPixel(tick.value);
      this.#drawSegment("gridline", x, top, x, bottom);
      this.#drawSegment("axis", x, bottom, x, bottom + 4);
      this.#drawText(tick.label, x, bottom + 17, "middle");
    }
    this.#drawSegment("axis", left, bottom, right, bottom);
  }

  #listenToPointer() {
    this.element.addEventListener("pointermove", (event) => this.#showNearestTooltip(event));
    this.element.addEventListener("pointerdown", (event) => this.#showNearestTooltip(event));
    this.element.addEventListener("pointerleave", (event) => {
      // A finger leaves as soon as it is lifted, which would hide the tooltip before it could be read.
      if (event.pointerType !== "touch") hideTooltip();
    });
  }

  #showNearestTooltip(event) {
    hideTooltip();
    const pointer = pointerPosition(this.element, event);
    const distances = this.#hoverTargets.map((target) => target.distanceTo(pointer));
    const nearest = this.#hoverTargets[distances.indexOf(minOf(distances))];
    if (!nearest) return;

    const highlight = this.#marks.appendChild(nearest.createHighlight());
    showTooltip(nearest.getTooltip(), event, highlight);
  }

  #canPlaceLabel(rect, markerCenter) {
    const { left, right, top, bottom } = this.area;
    // A label may reach a little into the right and top margins.
    const fitsAcross = rect.x >= left && rect.x + rect.width <= right + 12;
    const fitsDown = rect.y >= top - 8 && rect.y + rect.height <= bottom;
    const distance = distanceToRect(rect, markerCenter);
    const isUnambiguous = this.#markerCenters.every((other) => distanceToRect(rect, other) >= distance);
    const isFree = !this.#occupiedRects.some((occupied) => rectsOverlap(rect, occupied));
    return fitsAcross && fitsDown && isUnambiguous && isFree;
  }

  #labelThreshold(label, x, y, anchor) {
    this.#drawText(label, x, y, anchor, "label limit");
    this.#occupiedRects.push({ x, y: y - 11, width: label.length * CHARACTER_WIDTH, height: 13 });
  }

  #noteThresholdOutOfRange(label, side) {
    const { right, top } = this.area;
    this.#drawText(`${label}, ${side} this range`, right, top - TITLE_OFFSET, "end", "label limit");
  }

  #toPixel(x, y) {
    return { x: this.xToPixel(x), y: this.yToPixel(y) };
  }

  #toPixels(points) {
    return points.map(([x, y]) => [this.xToPixel(x), this.yToPixel(y)]);
  }

  /** Converts two [from, to] ranges to a `Rect` of at least a pixel each way. A missing range spans its axis. */
  #toRect(xRange, yRange, gap = 0) {
    const { left, right, top, bottom } = this.area;
    const xEdges = xRange ? xRange.map(this.xToPixel) : [left, right];
    const yEdges = yRange ? yRange.map(this.yToPixel) : [top, bottom];
    const width = Math.max(maxOf(xEdges) - minOf(xEdges) - gap, 1);
    const height = Math.max(maxOf(yEdges) - minOf(yEdges), 1);
    return { x: minOf(xEdges) + gap / 2, y: maxOf(yEdges) - height, width, height };
  }

  #drawPath(kind, pixels, style) {
    if (this.shows(style)) this.#marks.append(svg("path", { d: pathData(pixels), ...markAttributes(kind, style) }));
  }

  #drawSegment(className, x1, y1, x2, y2) {
    this.element.append(svg("line", { class: className, x1, y1, x2, y2 }));
  }

  #drawText(text, x, y, anchor, className = "") {
    this.element.append(svg("text", { class: className, x, y, "text-anchor": anchor }, text));
  }
}
