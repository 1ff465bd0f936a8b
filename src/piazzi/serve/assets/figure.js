// The chart with its legend and switches.

import { Chart, darkScheme, palette } from "./chart.js";
import { columnOf } from "./columns.js";
import { change, doc, withKey } from "./document.js";
import { $, clockText, counted, element, fill } from "./dom.js";
import { excludedRows } from "./exclusions.js";
import { sharesScale } from "./overlays.js";
import { putBack } from "./rows.js";
import { extent, spansDecades } from "./scales.js";
import { state } from "./state.js";

export const chart = new Chart($("chart"));
export const pointer = { hovered: -1, marks: [], span: null }; // A point, the curves at its x, and a drag.
const QUICK_FIT = 80; // Milliseconds.

let switches = {};
let interim = 0;

export function redraw() {
  const { picture, trial, stale } = state;
  const { column, low, high } = doc.range;
  const position = (end) => (picture.xAxis.kind === "date" ? Date.parse(`${end.replace(" ", "T")}Z`) : Number(end));
  const span = pointer.span ?? (column && column === picture?.along ? [low, high].map(position) : null);
  chart.draw({ picture, trial, stale, excluded: new Set(picture ? excludedRows() : []), ...pointer, span, squares: doc.squares, bands: doc.bands, ...switches });
}

export function showPicture(picture) {
  if (picture.x.length !== state.picture?.x.length) pointer.hovered = -1;
  state.picture = picture;
  pointer.marks = [];
  $("tip").hidden = true;
  picture.suited ??= { logX: spansDecades(picture.x, true), logY: spansDecades(picture.y), others: sharesScale(picture) };
  showView();
}

/** Follow the document. If a fit is on its way, a quick one is drawn in place of this. */
export function showView(isFitting = false) {
  const show = () => {
    interim = clearTimeout(interim);
    if (state.picture) showSwitches();
    redraw();
  };
  if (isFitting) interim ||= setTimeout(show, QUICK_FIT);
  else show();
}

function whyNotLog(values, { kind, label }) {
  if (kind === "date" || kind === "text") return `${label} holds ${kind === "date" ? "dates" : "labels"}, so it has no log axis.`;
  const { low, high } = extent(values);
  return low < 0 ? `${label} has negative values, so it has no log axis.` : high > 0 ? "" : `${label} is all zero, so it has no log axis.`;
}

function showSwitches() {
  const { picture } = state;
  switches = { ...picture.suited, ...doc.switches };
  for (const id of Object.keys(picture.suited)) $(id).checked = switches[id];
  const reasons = [["logX", picture.x, picture.xAxis], ["logY", picture.y, picture.yAxis]].map(([id, values, axis]) => {
    const reason = switches[id] ? whyNotLog(values, axis) : "";
    switches[id] &&= !reason;
    return reason;
  });
  $("view-note").textContent = reasons.join(" ").trim();
  $("others").parentNode.hidden = !picture.overlays?.length;
  fill($("others-name"), picture.overlays?.[0]?.kind === "peak" ? "Peaks" : "All curves");
  $("squares").parentNode.hidden = !picture.fitted;
  fill($("squares-name"), picture.squares === false ? "Residuals" : "Squares");
  $("bands").parentNode.hidden = !picture.confidence;
  showLegend();
  showLeftOut();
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
  const others = (switches.others && picture.overlays?.filter(({ kind }) => kind !== "peak")) || [];
  const lines = picture.groups ?? (others.length ? [picture.yAxis.label, ...others.map(({ label }) => label)] : picture.fitted || picture.outline?.length ? ["fit"] : []);
  const bands = [["confidence", 0.3], ["prediction", 0.13]].filter(([kind]) => picture[kind] && doc.bands);
  const excluded = new Set(excludedRows());
  const hasUnfitted = !state.stale && picture.unfitted?.some((flag, i) => flag && !excluded.has(picture.rows[i]));
  const remarks = [picture.caption, hasUnfitted && "○ not fitted", picture.gaps?.length && "▴ no value"].filter(Boolean);
  fill(
    $("legend"),
    ...remarks.map((remark) => element("span", {}, remark)),
    ...(lines.length <= 8 ? lines : []).map((label, k) => key(label, colours.series(k), 1, "3px")),
    ...bands.map(([kind, opacity]) => key(`95% ${kind}`, tone, opacity)),
  );
}

function showLeftOut() {
  const [{ picture, table, fit }, count, { column, low, high }] = [state, excludedRows().length, doc.range];
  const sampled = picture.x.length < (fit?.nobs ?? table.rows) ? `${counted(picture.x.length, "point")} are drawn. ` : "";
  const { kind, label = column } = columnOf(table, column);
  const written = (end) => (kind === "time" ? clockText(Number(end), 10 ** -(end.split(".")[1]?.length ?? 0)) : end);
  const hint = column ? "" : `Click a point to leave it out${canDrag() ? ", or drag a range" : ""}.`;
  fill($("left-out"), sampled + (count ? `${counted(count, "row")} left out.` : hint));
  $("restore").hidden = !count;
  $("range").textContent = column ? `Only ${label} from ${written(low)} to ${written(high)}.` : "";
  $("range").hidden = $("whole").hidden = !column;
}

export const canDrag = () => Boolean(state.picture?.along) && !state.picture.xAxis.levels;

export function watchFigure() {
  for (const id of ["logX", "logY", "others"]) $(id).addEventListener("change", ({ target }) => change({ switches: withKey(doc.switches, id, target.checked) }));
  $("restore").addEventListener("click", putBack);
  $("whole").addEventListener("click", () => change({ range: {} }));
  darkScheme.addEventListener("change", () => showView());
  new ResizeObserver(redraw).observe($("chart"));
}
