// Scales, which map the values on an axis to pixels and choose its ticks.

/**
 * @typedef {object} Scale
 * @property {string} title
 * @property {number} low The value at the start of the axis.
 * @property {number} high The value at the end of the axis.
 * @property {(value: number) => number} transform Maps a value to a number that is linear in pixels.
 * @property {(linear: number) => number} untransform The inverse of `transform`.
 * @property {(count: number, low: number, high: number) => {value: number, label: string}[]} ticks Returns about
 *   `count` ticks between two values, which are the ends of the axis or of the part that the reader zoomed in on.
 * @property {boolean} [downward] Whether a y axis starts at the top.
 */

/** The tolerance that keeps floating-point error from adding or dropping a tick. */
const TICK_TOLERANCE = 1e-9;
/** The highest tick count that a linear scale tries in order to get two ticks. */
const MAX_TICK_RETRY_COUNT = 8;
/** The factor by which an axis that starts at zero extends beyond its largest value. */
const AXIS_HEADROOM = 1.1;

function ticksAt(values) {
  return values.map((value) => ({ value, label: formatNumber(value, EXACT_DIGITS) }));
}

/** Rounds a step up to 1, 2 or 5 times a power of ten. */
function niceStep(step) {
  const power = 10 ** Math.floor(Math.log10(step));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= step * (1 - TICK_TOLERANCE));
}

/** Returns about `count` round values between two others, at least `minStep` apart. */
function linearTicks(count, low, high, minStep = 0) {
  const step = Math.max(niceStep((high - low) / count), minStep);
  const first = Math.ceil(low / step - TICK_TOLERANCE);
  const last = Math.floor(high / step + TICK_TOLERANCE);
  const values = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
  if (values.length < 2 && count < MAX_TICK_RETRY_COUNT) return linearTicks(count + 1, low, high, minStep);
  return ticksAt(values);
}

/** Returns a linear scale. With `integerTicks`, every tick is a whole number. */
function linearScale(title, low, high, { integerTicks = false } = {}) {
  const identity = (value) => value;
  const ticks = (count, from, to) => linearTicks(count, from, to, integerTicks ? 1 : 0);
  return { title, low, high: high > low ? high : low + 1, transform: identity, untransform: identity, ticks };
}

/** Returns a scale that gives each label an equal share of the axis. The first label is at 0, the next at 1. */
function categoryScale(title, labels) {
  // Labels are dropped from the end back if they would touch.
  function ticks(count, low, high) {
    const stride = Math.ceil((high - low) / (count + 3));
    const allTicks = labels.map((label, value) => ({ label, value }));
    return allTicks.filter(({ value }) => (labels.length - 1 - value) % stride === 0);
  }
  return { ...linearScale(title, -0.5, labels.length - 0.5), ticks };
}

/** Returns a linear scale from zero to a little beyond the largest of `values`. */
function zeroBasedScale(title, values) {
  return linearScale(title, 0, maxOf(values) * AXIS_HEADROOM);
}

/** Returns a linear scale that reaches a little beyond the smallest and the largest of some positive values. */
function fittedScale(title, values) {
  return linearScale(title, minOf(values) / AXIS_HEADROOM, maxOf(values) * AXIS_HEADROOM);
}

function logTicks(count, low, high) {
  /** Returns the values in the range that are one of `factors` times a power of ten. */
  function roundValues(factors) {
    const values = [];
    for (let exponent = Math.floor(Math.log10(low)); exponent <= Math.log10(high); exponent++) {
      values.push(...factors.map((factor) => factor * 10 ** exponent));
    }
    return values.filter((value) => value >= low && value <= high);
  }

  const candidates = roundValues([1, 2, 5]);
  const isNarrow = candidates.length < 3;
  if (isNarrow) return linearTicks(Math.min(count, 4), low, high);

  const allFit = candidates.length <= Math.max(count + 1, 5);
  if (allFit) return ticksAt(candidates);

  const powersOfTen = roundValues([1]);
  const stride = Math.ceil(powersOfTen.length / (count + 1));
  return ticksAt(powersOfTen.filter((_, index) => index % stride === 0));
}

/** Returns a logarithmic scale, and says so in its title. `low` must be positive. */
function logScale(title, low, high) {
  const untransform = (exponent) => 10 ** exponent;
  return { title: `${title} (log scale)`, low, high, transform: Math.log10, untransform, ticks: logTicks };
}

/** Returns a scale of quantiles in [0, 1) on which p90, p99, p99.9 and so on are evenly spaced. It includes p90. */
function percentileScale(title, maxQuantile) {
  const high = Math.max(maxQuantile, 0.9);
  const nines = Array.from({ length: 9 }, (_, index) => 1 - 10 ** -(index + 1));
  const candidates = high < 0.99 ? [0, 0.5, 0.95, ...nines] : [0, 0.5, ...nines];

  function ticks(count, from, to) {
    const inRange = candidates.filter((quantile) => quantile >= from && quantile <= to + 1e-12);
    const quantiles = inRange.length > 1 ? inRange : linearTicks(3, from, to).map((tick) => tick.value);
    return quantiles.map((quantile) => ({ value: quantile, label: formatNumber(quantile * 100, EXACT_DIGITS) }));
  }
  const transform = (quantile) => -Math.log10(1 - quantile);
  return { title, low: 0, high, transform, untransform: (digits) => 1 - 10 ** -digits, ticks };
}

/** Returns about `count` ticks that are within a scale's range. */
function visibleTicks({ low, high, ticks }, count) {
  const tolerance = (high - low) * TICK_TOLERANCE;
  return ticks(count, low, high).filter(({ value }) => value >= low - tolerance && value <= high + tolerance);
}

/** Returns the part of a scale between two fractions of its length. */
function zoomedScale(scale, fromFraction, toFraction) {
  const start = scale.transform(scale.low);
  const length = scale.transform(scale.high) - start;
  const valueAt = (fraction) => scale.untransform(start + fraction * length);
  return { ...scale, low: valueAt(fromFraction), high: valueAt(toFraction) };
}

/** Returns the function that maps a scale's values to the pixels from `startPixel` to `endPixel`. */
function pixelMapping({ low, high, transform }, startPixel, endPixel) {
  return (value) => {
    const fraction = (transform(value) - transform(low)) / (transform(high) - transform(low));
    return startPixel + fraction * (endPixel - startPixel);
  };
}
