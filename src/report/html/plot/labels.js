// Finds places for the labels of a chart's points.

/** @typedef {{x: number, y: number, width: number, height: number}} Rect A rectangle in pixels. */

// These sizes are in pixels. The width of a character is a generous estimate, since text is never measured.
const CHARACTER_WIDTH = 7;
const LABEL_HEIGHT = 12;

/** The longest label of a point, in characters. */
const MAX_LABEL_LENGTH = 18;

/** Returns the distance from a point to the nearest part of a rectangle, which is zero inside it. */
function distanceToRect(rect, point) {
  const nearestX = clamp(point.x, rect.x, rect.x + rect.width);
  const nearestY = clamp(point.y, rect.y, rect.y + rect.height);
  return Math.hypot(point.x - nearestX, point.y - nearestY);
}

function rectsOverlap(a, b) {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}

function truncateLabel(text) {
  const characters = [...text];
  if (characters.length <= MAX_LABEL_LENGTH) return text;
  return `${characters.slice(0, MAX_LABEL_LENGTH - 1).join("")}…`;
}

/** Returns the rectangles around a point where a label of this width may go, the most preferred first. */
function labelCandidates(point, width) {
  const offsets = [
    [-width / 2, -19], // above
    [-width - 5, -16], // above left
    [6, 3], // below right
    [-width / 2, 7], // below
    [7, -6], // right
    [-width - 7, -6], // left
  ];
  return offsets.map(([dx, dy]) => ({ x: point.x + dx, y: point.y + dy, width, height: LABEL_HEIGHT }));
}
