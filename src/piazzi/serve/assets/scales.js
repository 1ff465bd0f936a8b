// From values to pixels, with ticks.

import { clockText, significant, toStep } from "./dom.js";

export const DAY = 864e5;
const ROUND_SECONDS = [1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800, 1209600];

export function extent(...arrays) {
  let low = Infinity, high = -Infinity, least = Infinity;
  for (const values of arrays) {
    for (const value of values) {
      if (!Number.isFinite(value)) continue;
      if (value < low) low = value;
      if (value > high) high = value;
      if (value > 0 && value < least) least = value;
    }
  }
  return low <= high ? { low, high, least } : { low: 0, high: 1, least: 1 };
}

/** Whether the values cover decades, and are spread more evenly by their logarithms than as they are. */
export function spansDecades(values, mayHaveZero = false) {
  const sorted = values.filter((value) => Number.isFinite(value) && !(mayHaveZero && value === 0)).sort();
  const [low, middle, high] = [sorted[0], sorted[sorted.length >> 1], sorted.at(-1)];
  return low > 0 && high >= 100 * low && middle < low + 0.12 * (high - low);
}

/** Maps the range, with a margin, onto the pixels from `start` to `end`. On a log axis, zero stands apart. */
export function makeScale(range, axis, logarithmic, start, end, tickCount) {
  const least = Math.log10(range.least);
  const zero = logarithmic && range.low === 0 ? least - Math.max(0.5, 0.18 * (Math.log10(range.high) - least)) : -Infinity;
  const [forward, backward] = logarithmic ? [(v) => Math.max(Math.log10(v), zero), (v) => (v <= zero ? 0 : 10 ** v)] : [(v) => v, (v) => v];
  let low = forward(range.low), high = forward(range.high);
  const margin = axis.padded ? 0.5 : 0.05 * (high - low) || 0.1 * Math.abs(low) || 1;
  low -= margin;
  high += margin;
  const scale = (value) => start + ((forward(value) - low) / (high - low)) * (end - start);
  scale.invert = (pixel) => backward(low + ((pixel - start) / (end - start)) * (high - low));
  const [origin, unit] = "origin" in axis ? [axis.origin, DAY] : [0, 1]; // A response's dates are days since an origin.
  scale.format = (value) => {
    if (axis.levels) return axis.levels[value] ?? significant(value, 3);
    if (axis.kind === "date") return dateLabel(origin + unit * value, (unit * (high - low)) / 300);
    if (axis.kind === "time") return clockText(value, (logarithmic ? value : high - low) / 300);
    return logarithmic ? significant(value, 4) : toStep(value, (high - low) / 1000);
  };
  if (zero > -Infinity) {
    scale.gap = scale(10 ** ((zero + least) / 2));
    scale.ticks = [tick(0, "0"), ...logTicks(least - (least - zero) / 4, high, tickCount)];
  } else if (axis.levels) scale.ticks = levelTicks(axis.levels, tickCount);
  else if (axis.kind === "date") {
    const ticks = dateTicks(origin + unit * low, origin + unit * high, Math.ceil(tickCount * 0.7));
    scale.ticks = ticks.map(({ value, label }) => ({ value: (value - origin) / unit, label }));
  } else if (logarithmic && high - low > 0.9) scale.ticks = logTicks(low, high, tickCount);
  else if (axis.kind === "time") scale.ticks = timeTicks(backward(low), backward(high), tickCount);
  else scale.ticks = linearTicks(backward(low), backward(high), axis.whole ? Math.min(tickCount, high - low) : tickCount);
  if (axis.kind === "time" && logarithmic) scale.ticks = scale.ticks.map(({ value }) => tick(value, clockText(value, value || 1)));
  return scale;
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.min(Math.floor(high / step) - first + 1, 50) }, (_, k) => (first + k) * step);
}

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((factor) => factor * power * 1.3 >= rough) ?? 10);
}

const tick = (value, label) => ({ value, label: label.replace("-", "−") });

function linearTicks(low, high, count) {
  const step = roundStep((high - low) / count);
  return multiples(step, low, high).map((value) => tick(value, toStep(value, step)));
}

function logTicks(low, high, count) {
  const factors = 3 * (high - low) <= 1.3 * count ? [1, 2, 5] : [1];
  return multiples(Math.ceil((high - low) / count), low - 1, high)
    .flatMap((power) => factors.map((factor) => factor * 10 ** power))
    .filter((value) => value >= 10 ** low && value <= 10 ** high)
    .map((value) => tick(value, low < -4.5 || high > 6.5 ? value.toExponential(0).replace("+", "") : significant(value, 1)));
}

function levelTicks(levels, count) {
  const every = Math.ceil(levels.length / count / 1.5);
  const short = (label) => (label.length > 14 ? `${label.slice(0, 13)}…` : label);
  return levels.map((label, value) => ({ value, label: short(label) })).filter(({ value }) => value % every === 0);
}

function timeTicks(low, high, count) {
  const rough = (high - low) / count;
  const step = rough < 1 ? roundStep(rough) : (ROUND_SECONDS.find((length) => length >= rough) ?? 3600 * roundStep(rough / 3600));
  return multiples(step, low, high).map((value) => tick(value, clockText(value, step)));
}

function dateTicks(low, high, count) {
  const rough = (high - low) / count;
  if (rough > 14 * DAY) {
    const month = 30.44 * DAY;
    const step = [1, 2, 3, 6, 12].find((months) => months * month >= rough) ?? 12 * roundStep(rough / month / 12);
    return multiples(step, low / month + 1970 * 12, high / month + 1970 * 12)
      .map((months) => Date.UTC(1970, months - 1970 * 12))
      .map((value) => ({ value, label: new Date(value).toISOString().slice(0, step < 12 ? 7 : 4) }));
  }
  const step = 1000 * ROUND_SECONDS.find((length) => 1000 * length >= rough);
  return multiples(step, low, high).map((value) => ({ value, label: dateLabel(value, step).slice(step < DAY ? 5 : 0) }));
}

/** Milliseconds as a date, with the fields that show a change of one `step`. */
export function dateLabel(value, step) {
  const text = new Date(value).toJSON() ?? "";
  return /^\d/.test(text) ? text.replace("T", " ").slice(0, step >= DAY / 2 ? 10 : step >= 6e4 ? 16 : 19) : "n/a";
}
