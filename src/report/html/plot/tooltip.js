// Shows and hides the page's one tooltip, and the highlight on the mark that it describes.

/**
 * @typedef {object} TooltipContent
 * @property {string} title
 * @property {{label: string, value: string, style?: MarkStyle}[]} rows A row with a style starts with a swatch.
 */

/** The distance between the pointer and the tooltip, in pixels. */
const TOOLTIP_OFFSET = 14;
/** The distance that the tooltip keeps from the edges of the window, in pixels. */
const TOOLTIP_MARGIN = 8;

const tooltip = document.getElementById("tip");
let tooltipHighlight = null;
let scrollYWhenShown = 0;

function hideTooltip() {
  tooltip.hidden = true;
  tooltipHighlight?.remove();
}

/**
 * Shows the tooltip beside the pointer.
 * @param {TooltipContent} content
 * @param {PointerEvent} event
 * @param {Element} highlight An element of the page, which is removed when the tooltip is hidden.
 */
function showTooltip({ title, rows }, event, highlight) {
  const rowElements = rows.map(({ label, value, style }) =>
    html("div", {}, style && swatch(style), html("span", {}, label), html("b", {}, value)));
  tooltip.replaceChildren(html("strong", {}, title), ...rowElements);
  tooltip.hidden = false;
  tooltip.style.left = tooltipPosition(event.clientX, tooltip.offsetWidth, document.documentElement.clientWidth);
  tooltip.style.top = tooltipPosition(event.clientY, tooltip.offsetHeight, window.innerHeight);

  tooltipHighlight = highlight;
  scrollYWhenShown = window.scrollY;
}

/** Returns the tooltip's CSS position along one axis: after the pointer if it fits there, and otherwise before it. */
function tooltipPosition(pointer, tooltipSize, windowSize) {
  const after = pointer + TOOLTIP_OFFSET;
  const before = pointer - TOOLTIP_OFFSET - tooltipSize;
  const overflows = after + tooltipSize > windowSize - TOOLTIP_MARGIN;
  return `${Math.max(TOOLTIP_MARGIN, overflows ? before : after)}px`;
}

function hideTooltipIfScrolled() {
  // A scroll event can arrive after the pointer's next move, and must not hide the tooltip that the move showed.
  if (window.scrollY !== scrollYWhenShown) hideTooltip();
}

addEventListener("scroll", hideTooltipIfScrolled, { passive: true });
addEventListener("pointerdown", hideTooltip, { capture: true });
