// What the chart draws besides one response and its curve.

import { extent } from "./scales.js";

export const overlaidValues = (picture) => (picture.overlays ?? []).flatMap(({ curve, y }) => (y ? [curve, y] : [curve]));

/** Whether the other curves can share the y axis, and none be flattened. */
export function sharesScale(picture) {
  const height = ({ low, high }) => high - low;
  const others = (picture.overlays ?? []).filter(({ kind }) => kind !== "peak").map(({ curve }) => curve);
  const whole = height(extent(picture.y, ...others));
  return [picture.y, ...others].every((values) => 10 * height(extent(values)) >= whole);
}

/** A system's other responses and its states, or each peak with its number. */
export function drawOverlays(chart, overlays, grid) {
  const { pen, colours } = chart;
  overlays.forEach(({ kind, label, curve, x, y }, k) => {
    const colour = colours.series(kind === "peak" ? 1 : k + 1);
    chart.stroke(colour, kind === "peak" ? 1.2 : 1.8, 0.9, () => chart.trace(grid, curve), kind === "response" ? [] : [5, 4]);
    Object.assign(pen, { fillStyle: colour, textAlign: "center" });
    x?.forEach((value, i) => chart.dot(chart.x(value), chart.y(y[i]), x.length > 400 ? 1.5 : 3));
    if (kind !== "peak") return;
    const rise = (i) => curve[i] - curve[0] - ((curve.at(-1) - curve[0]) * (grid[i] - grid[0])) / (grid.at(-1) - grid[0]);
    const top = curve.reduce((best, _, i) => (Math.abs(rise(i)) > Math.abs(rise(best)) ? i : best), 0);
    pen.fillText(label, chart.x(grid[top]), chart.y(curve[top] - 0.7 * rise(top))); // Inside the peak.
  });
}

/** A mark on the axis under each row that has no value to draw. */
export function drawGaps(chart, gaps) {
  const { pen, top: { bottom } } = chart;
  pen.fillStyle = chart.colours.square;
  for (const x of gaps.map(chart.x)) {
    pen.beginPath();
    for (const [across, up] of [[-5, 0], [5, 0], [0, 9]]) pen.lineTo(x + across, bottom - up);
    pen.fill();
  }
}

/** Shade what lies outside the range that is fitted. */
export function drawSpan(chart, box, span) {
  const [from, to] = span.map((end) => Math.min(Math.max(chart.x(end) || box.left, box.left), box.right));
  Object.assign(chart.pen, { fillStyle: chart.colours.quiet, globalAlpha: 0.13 });
  chart.pen.fillRect(box.left, box.top, from - box.left, box.bottom - box.top);
  chart.pen.fillRect(to, box.top, box.right - to, box.bottom - box.top);
  chart.pen.globalAlpha = 1;
}
