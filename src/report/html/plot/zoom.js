// Lets the reader drag a rectangle over a chart, to zoom in on it.

/** A drag of fewer pixels than this along an axis leaves that axis as it is. */
const MIN_DRAG_PIXELS = 12;
/** An axis is not zoomed once it covers less than this share of its values, as its ticks would all read the same. */
const MIN_ZOOMED_SHARE = 1e-6;

/** Returns the position of a pointer in the pixels of a chart. */
function pointerPosition(chartElement, event) {
  return new DOMPoint(event.clientX, event.clientY).matrixTransform(chartElement.getScreenCTM().inverse());
}

/**
 * Calls `onZoom` with the new `xScale` and `yScale` whenever the reader has dragged over a chart.
 * @param {Axes} axes
 * @param {{xScale: Scale, yScale: Scale}} scales The scales that the chart was drawn with.
 */
function listenForZoom({ element, area }, { xScale, yScale }, onZoom) {
  const outline = svg("rect", { class: "selection" });
  let start = null;

  /** Returns the [from, to] pixels that the drag covers along each axis, or null for an axis that it leaves alone. */
  function draggedRanges(event) {
    const end = pointerPosition(element, event);
    function range(from, to, low, high) {
      const ends = [from, to].map((pixel) => clamp(pixel, low, high));
      return maxOf(ends) - minOf(ends) < MIN_DRAG_PIXELS ? null : [minOf(ends), maxOf(ends)];
    }
    return { x: range(start.x, end.x, area.left, area.right), y: range(start.y, end.y, area.top, area.bottom) };
  }

  function endDrag() {
    start = null;
    outline.remove();
  }

  element.addEventListener("pointerdown", (event) => {
    // A finger has to be able to scroll the page.
    if (event.pointerType === "touch" || event.button !== 0) return;
    start = pointerPosition(element, event);
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    if (!start) return;
    const { x, y } = draggedRanges(event);
    if (!x && !y) return outline.remove();
    hideTooltip();
    const [left, right] = x ?? [area.left, area.right];
    const [top, bottom] = y ?? [area.top, area.bottom];
    element.append(populateElement(outline, { x: left, y: top, width: right - left, height: bottom - top }, []));
  });
  element.addEventListener("pointercancel", endDrag);
  element.addEventListener("pointerup", (event) => {
    if (!start) return;
    const { x, y } = draggedRanges(event);
    endDrag();
    if (!x && !y) return;
    const yEnds = yScale.downward ? [area.top, area.bottom] : [area.bottom, area.top];
    onZoom({ xScale: zoomToPixels(xScale, x, [area.left, area.right]), yScale: zoomToPixels(yScale, y, yEnds) });
  });
}

/** Returns the part of a scale that a range of pixels covers, on an axis from `startPixel` to `endPixel`. */
function zoomToPixels(scale, pixelRange, [startPixel, endPixel]) {
  const isAtLimit = scale.high - scale.low < MIN_ZOOMED_SHARE * Math.max(Math.abs(scale.high), 1);
  if (!pixelRange || isAtLimit) return scale;
  const fractions = pixelRange.map((pixel) => (pixel - startPixel) / (endPixel - startPixel));
  return zoomedScale(scale, minOf(fractions), maxOf(fractions));
}
