// The pointer on the chart: it reads values, leaves out a point, or drags a range.

import { change } from "./document.js";
import { $, toStep } from "./dom.js";
import { excludedRows } from "./exclusions.js";
import { canDrag, chart, pointer, redraw } from "./figure.js";
import { toggleRow } from "./rows.js";
import { state } from "./state.js";

const LEAST_DRAG = 10; // Pixels.

/** What lies under the pointer: a point, or else the curves at that x. */
function reading(x, y) {
  const [{ picture, trial }, { hovered }] = [state, pointer];
  const line = (axis, scale, value) => `${axis.label}: ${scale.format(value)}`;
  pointer.marks = [];
  if (hovered >= 0) {
    const row = picture.rows[hovered];
    const action = excludedRows().includes(row) ? "click to put it back" : picture.unfitted?.[hovered] ? "not fitted" : "click to leave it out";
    return [`Row ${row + 1}: ${action}`, line(picture.xAxis, chart.x, picture.x[hovered]), line(picture.yAxis, chart.y, picture.y[hovered])];
  }
  const { curve } = trial ?? picture;
  const at = chart.x.invert(x);
  const k = picture.grid?.findIndex((value) => value >= at);
  if (!curve || picture.isotropic || state.stale || !(k > 0) || y > chart.top.bottom) return [];
  const groups = picture.groups ?? [picture.yAxis.label];
  const length = picture.grid.length / groups.length;
  pointer.marks = groups.slice(0, 8).map((_, g) => [picture.grid[k], curve[g * length + k]]);
  const lines = pointer.marks.map(([, value], g) => line({ label: groups[g] }, chart.y, value));
  return [line(picture.xAxis, chart.x, picture.grid[k]), ...lines];
}

function showTip({ offsetX, offsetY }) {
  const [{ clientWidth }, tip] = [$("chart"), $("tip")];
  tip.textContent = pointer.span ? pointer.span.map(chart.x.format).join(" to ") : reading(offsetX, offsetY).join("\n");
  tip.hidden = !tip.textContent;
  const flipped = offsetX > clientWidth / 2;
  tip.style.left = flipped ? "" : `${offsetX + 14}px`;
  tip.style.right = flipped ? `${clientWidth - offsetX + 14}px` : "";
  tip.style.top = `${Math.max(0, offsetY - tip.offsetHeight - 10)}px`;
}

/** An end of a range, with no more digits than a pixel is worth. */
function written(value) {
  if (state.picture.xAxis.kind === "date") return new Date(value).toISOString().slice(0, 19).replace("T", " ");
  const pixel = chart.x(value);
  return toStep(value, Math.abs(chart.x.invert(pixel + 1) - chart.x.invert(pixel)) || 1);
}

export function watchPointer() {
  const canvas = $("chart");
  const pointAt = (event) => chart.pointAt(event.offsetX, event.offsetY, event.pointerType === "touch" ? 22 : 10);
  const on = (type, handle) => canvas.addEventListener(type, (event) => state.picture && handle(event));
  let pressedAt = null;
  const release = () => {
    pressedAt = pointer.span = null;
    $("tip").hidden = true;
    redraw();
  };
  on("pointerdown", (event) => {
    if (event.button) return;
    pressedAt = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  });
  on("pointermove", (event) => {
    const isDrag = pressedAt !== null && canDrag() && (pointer.span || Math.abs(event.offsetX - pressedAt) > LEAST_DRAG);
    if (isDrag) pointer.span = [pressedAt, event.offsetX].map(chart.x.invert).sort((a, b) => a - b);
    pointer.hovered = isDrag ? -1 : pointAt(event);
    canvas.style.cursor = isDrag ? "ew-resize" : pointer.hovered < 0 ? "" : "pointer";
    showTip(event);
    redraw();
  });
  on("pointerup", (event) => {
    const [{ span }, index] = [pointer, pressedAt === null ? -1 : pointAt(event)];
    if (span) change({ range: { column: state.picture.along, low: written(span[0]), high: written(span[1]) } });
    else if (index >= 0) toggleRow(state.picture.rows[index]);
    release();
  });
  on("pointercancel", release);
  on("pointerleave", () => {
    Object.assign(pointer, { hovered: -1, marks: [] });
    $("tip").hidden = true;
    redraw();
  });
}
