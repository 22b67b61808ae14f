// Helpers that create DOM elements and work with numbers.
//
// Text reaches the page only through `html` and `svg`, as text nodes, so text from a server can never become markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** Creates an HTML element. A string child becomes text, an array is flattened, and a falsy child is dropped. */
function html(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

/** Creates an SVG element from the same arguments as `html`. */
function svg(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

/** The number of significant digits for a value that should not look rounded, such as a tick or an SLO. */
const EXACT_DIGITS = 10;

/** Formats a number with at most `digits` significant digits, but keeps every digit before the decimal point. */
function formatNumber(value, digits = 3) {
  const isLarge = Math.abs(value) >= 10 ** digits;
  return value.toLocaleString("en-US", isLarge ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

const minOf = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const maxOf = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const unique = (values) => [...new Set(values)];
const reversed = (values) => [...values].reverse();
