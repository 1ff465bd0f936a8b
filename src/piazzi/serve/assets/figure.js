// The chart with its legend, switches and pointer.

import { Chart, palette } from "./chart.js";
import { $, counted, element } from "./dom.js";
import { extent, spansDecades } from "./scales.js";
import { state } from "./state.js";

export const chart = new Chart($("chart"));
let hovered = -1;
let marks = []; // Where the pointer's x meets each curve.
let axesShown = "";

export function redraw() {
  const on = (id) => $(id).checked && !$(id).disabled;
  const { picture, trial, excluded, stale } = state;
  chart.draw({ picture, trial, excluded, stale, hovered, marks, squares: on("squares"), bands: on("bands"), logX: on("log-x"), logY: on("log-y") });
}

export function showPicture(picture) {
  if (picture.x.length !== state.picture?.x.length) hovered = -1;
  state.picture = picture;
  marks = [];
  $("tip").hidden = true;
  const axes = JSON.stringify([state.source.path, state.table.rows, picture.xAxis.label, picture.yAxis.label]);
  for (const [id, values, axis] of [["log-x", picture.x, picture.xAxis], ["log-y", picture.y, picture.yAxis]]) {
    $(id).disabled = axis.kind !== "number" || !(extent(values).low > 0);
    if (axes !== axesShown) $(id).checked = spansDecades(values);
  }
  axesShown = axes;
  $("squares").disabled = !picture.fitted;
  $("squares-name").textContent = picture.squares === false ? "Residuals" : "Squares";
  $("bands").disabled = !picture.confidence;
  showLegend();
  showLeftOut();
  redraw();
}

function showLegend() {
  const { picture } = state;
  const colours = palette();
  const key = (label, colour, opacity, height = "") => {
    const swatch = element("i");
    Object.assign(swatch.style, { background: colour, opacity, height, verticalAlign: height && "3px" });
    return element("span", {}, swatch, label);
  };
  const tone = picture.groups ? colours.quiet : colours.series(0);
  const lines = picture.groups ?? (picture.fitted ? ["fit"] : []);
  const bands = [["confidence", 0.3], ["prediction", 0.13]].filter(([kind]) => picture[kind] && $("bands").checked);
  $("legend").replaceChildren(
    ...(lines.length <= 8 ? lines : []).map((label, k) => key(label, colours.series(k), 1, "3px")),
    ...bands.map(([kind, opacity]) => key(`95% ${kind}`, tone, opacity)),
  );
}

function showLeftOut() {
  const { excluded, picture, table } = state;
  const sampled = picture?.x.length < (state.fit?.nobs ?? table.rows) ? `${counted(picture.x.length, "point")} are drawn. ` : "";
  $("left-out").textContent = sampled + (excluded.size ? `${counted(excluded.size, "point")} left out.` : "Click a point to leave it out.");
  $("restore").hidden = !excluded.size;
  for (const box of $("preview").querySelectorAll("input")) box.checked = !excluded.has(Number(box.value));
}

/** What lies under the pointer: a point, or else the curves at that x. */
function reading(x, y) {
  const { picture, trial, excluded } = state;
  const line = (axis, scale, value) => `${axis.label}: ${scale.format(value)}`;
  marks = [];
  if (hovered >= 0) {
    const row = picture.rows[hovered];
    const action = excluded.has(row) ? "put it back" : "leave it out";
    return [`Row ${row + 1}: click to ${action}`, line(picture.xAxis, chart.x, picture.x[hovered]), line(picture.yAxis, chart.y, picture.y[hovered])];
  }
  const { curve } = trial ?? picture;
  const at = chart.x.invert(x);
  const k = picture.grid?.findIndex((value) => value >= at);
  if (!curve || state.stale || !(k > 0) || y > chart.top.bottom) return [];
  const groups = picture.groups ?? [picture.yAxis.label];
  const length = picture.grid.length / groups.length;
  marks = groups.slice(0, 8).map((_, g) => [picture.grid[k], curve[g * length + k]]);
  const lines = marks.map(([, value], g) => line({ label: groups[g] }, chart.y, value));
  return [line(picture.xAxis, chart.x, picture.grid[k]), ...lines];
}

export function watchFigure(toggleRow) {
  const [canvas, tip] = [$("chart"), $("tip")];
  const pointAt = (event) => (state.picture ? chart.pointAt(event.offsetX, event.offsetY, event.pointerType === "touch" ? 22 : 10) : -1);
  canvas.addEventListener("pointermove", (event) => {
    hovered = pointAt(event);
    canvas.style.cursor = hovered < 0 ? "" : "pointer";
    tip.textContent = state.picture ? reading(event.offsetX, event.offsetY).join("\n") : "";
    tip.hidden = !tip.textContent;
    const flipped = event.offsetX > canvas.clientWidth / 2;
    tip.style.left = flipped ? "" : `${event.offsetX + 14}px`;
    tip.style.right = flipped ? `${canvas.clientWidth - event.offsetX + 14}px` : "";
    tip.style.top = `${Math.max(0, event.offsetY - tip.offsetHeight - 10)}px`;
    redraw();
  });
  canvas.addEventListener("pointerleave", () => {
    tip.hidden = true;
    [hovered, marks] = [-1, []];
    redraw();
  });
  canvas.addEventListener("click", (event) => {
    const index = pointAt(event);
    tip.hidden = true;
    if (index >= 0) toggleRow(state.picture.rows[index]);
  });
  const refresh = () => state.picture && showPicture(state.picture);
  $("view").addEventListener("change", refresh);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", refresh);
  new ResizeObserver(redraw).observe(canvas);
}
