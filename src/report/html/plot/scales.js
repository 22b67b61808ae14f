// Scales, which map the values on an axis to pixels and choose its ticks.

/**
 * @typedef {object} Scale
 * @property {string} title
 * @property {number} low The value at the start of the axis.
 * @property {number} high The value at the end of the axis.
 * @property {(value: number) => number} transform Maps a value to a number that is linear in pixels.
 * @property {(count: number) => {value: number, label: string}[]} ticks Returns about `count` ticks.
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

/** Returns a linear scale. With `integerTicks`, every tick is a whole number. */
function linearScale(title, low, high, { integerTicks = false } = {}) {
  if (!(high > low)) high = low + 1;

  function ticks(count) {
    const step = Math.max(niceStep((high - low) / count), integerTicks ? 1 : 0);
    const first = Math.ceil(low / step - TICK_TOLERANCE);
    const last = Math.floor(high / step + TICK_TOLERANCE);
    const values = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
    if (values.length < 2 && count < MAX_TICK_RETRY_COUNT) return ticks(count + 1);
    return ticksAt(values);
  }
  return { title, low, high, transform: (value) => value, ticks };
}

/** Returns a linear scale from zero to a little beyond the largest of `values`. */
function zeroBasedScale(title, values) {
  return linearScale(title, 0, maxOf(values) * AXIS_HEADROOM);
}

/** Returns a logarithmic scale, and says so in its title. `low` must be positive. */
function logScale(title, low, high) {
  /** Returns the values in the scale's range that are one of `factors` times a power of ten. */
  function roundValues(factors) {
    const values = [];
    for (let exponent = Math.floor(Math.log10(low)); exponent <= Math.log10(high); exponent++) {
      values.push(...factors.map((factor) => factor * 10 ** exponent));
    }
    return values.filter((value) => value >= low && value <= high);
  }

  function ticks(count) {
    const candidates = roundValues([1, 2, 5]);
    const isNarrow = candidates.length < 3;
    if (isNarrow) return linearScale(title, low, high).ticks(Math.min(count, 4));

    const allFit = candidates.length <= Math.max(count + 1, 5);
    if (allFit) return ticksAt(candidates);

    const powersOfTen = roundValues([1]);
    const stride = Math.ceil(powersOfTen.length / (count + 1));
    return ticksAt(powersOfTen.filter((_, index) => index % stride === 0));
  }
  return { title: `${title} (log scale)`, low, high, transform: Math.log10, ticks };
}

/** Returns a scale of quantiles in [0, 1) on which p90, p99, p99.9 and so on are evenly spaced. It includes p90. */
function percentileScale(title, maxQuantile) {
  const high = Math.max(maxQuantile, 0.9);
  const nines = Array.from({ length: 9 }, (_, index) => 1 - 10 ** -(index + 1));
  const candidates = high < 0.99 ? [0, 0.5, 0.95, ...nines] : [0, 0.5, ...nines];
  const ticks = candidates
    .filter((quantile) => quantile <= high + 1e-12)
    .map((quantile) => ({ value: quantile, label: formatNumber(quantile * 100, EXACT_DIGITS) }));
  return { title, low: 0, high, transform: (quantile) => -Math.log10(1 - quantile), ticks: () => ticks };
}

/** Returns the function that maps a scale's values to the pixels from `startPixel` to `endPixel`. */
function pixelMapping({ low, high, transform }, startPixel, endPixel) {
  return (value) => {
    const fraction = (transform(value) - transform(low)) / (transform(high) - transform(low));
    return startPixel + fraction * (endPixel - startPixel);
  };
}
