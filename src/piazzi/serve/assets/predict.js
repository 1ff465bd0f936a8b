// Predictions at typed values, and the predictor behind pasted readings.

import { Channel } from "./channel.js";
import { change, doc, own, same, withKey } from "./document.js";
import { $, element, note, option, pairs, setValue, significant, table, toStep } from "./dom.js";
import { ask } from "./question.js";
import { state } from "./state.js";

const predictions = new Channel();
const inversions = new Channel("Solving…", () => $("solved").replaceChildren(note("quiet")("Stopped.")));
const STATUS = { ok: "", above_range: "above the standards", below_range: "below the standards" };

let fieldsShown = null;
let latest = {};

const refuseIn = (id) => ({ message }) => $(id).replaceChildren(note("error")(message));

/** What the user has typed, or else a value from the middle of the data. */
export function typedValues() {
  return Object.fromEntries(state.fit.predictors.map(({ name, middle, levels }) => {
    const text = own(doc.at, name);
    return [name, text === undefined || (levels.length && !levels.includes(text)) ? middle : text];
  }));
}

export function showPredictions() {
  const { fit } = state;
  if (!fit || state.stale) return;
  $("predicting").hidden = !fit.predicts;
  if (!fit.predicts) return;
  const [at, signature] = [typedValues(), fit.predictors.map(({ name, levels }) => [name, levels])];
  if (!same(signature, fieldsShown)) $("at").replaceChildren(...fit.predictors.flatMap(field));
  fieldsShown = signature;
  fit.predictors.forEach(({ name }, k) => setValue($(`at-${k}`), at[name]));
  $("inverse").hidden = !fit.invertible;

  const isNew = latest.fit !== fit || !same(latest.at, at);
  if (isNew) predictions.send(ask("predict", { ...fit.asked, at }), showPrediction, refuseIn("prediction"), 60);
  if (isNew || latest.unknowns !== doc.unknowns) invert(at);
  latest = { fit, at, unknowns: doc.unknowns };
}

function field({ name, levels }, k) {
  const input = levels.length ? element("select", {}, ...levels.map((level) => option(level))) : element("input", { autocomplete: "off" });
  const oninput = () => change({ at: withKey(doc.at, name, input.value) }, { merge: `at ${name}` });
  return [element("label", { htmlFor: `at-${k}` }, name), Object.assign(input, { id: `at-${k}`, oninput })];
}

/** Writes numbers with the digits that an interval warrants. */
function writer(value, [low, high] = []) {
  const width = low === null || high === null ? NaN : high - low;
  return (number) => (typeof number === "string" ? number : width > 1e-12 * Math.abs(value) ? toStep(number ?? NaN, width / 40) : significant(number, 8));
}

function showPrediction({ value, confidence, prediction, warnings }) {
  if (!state.fit) return;
  const write = writer(value, confidence);
  const spans = [["95% for the curve", confidence], ["95% for a new point", prediction]].filter(([, ends]) => ends?.some((end) => end !== null));
  const lines = [[state.fit.picture.yAxis.label, write(value)], ...spans.map(([name, ends]) => [name, ends.map(write).join(" to ")])];
  $("prediction").replaceChildren(element("dl", {}, ...pairs(lines).flat()), ...warnings.map(note("finding")));
}

function invert(at) {
  const isAsked = Boolean(doc.unknowns.trim()) && !$("inverse").hidden;
  $("unknowns-csv").hidden = !isAsked;
  if (isAsked) return inversions.send(ask("invert", { ...state.fit.asked, at, unknowns: doc.unknowns }), showUnknowns, refuseIn("solved"), 150);
  inversions.cancel();
  $("solved").replaceChildren();
}

function showUnknowns({ sought, rows }) {
  const cells = rows.map(([reading, value, , low, high, status]) => {
    const [write, remark] = [writer(value, [low, high]), STATUS[status] ?? status.replaceAll("_", " ")];
    const interval = value === null ? "" : [low, high].map((end) => (end === null ? "no limit" : write(end))).join(" to ");
    const doubt = element("div", { className: "doubt" }, remark);
    return [reading.replaceAll("\t", " "), value === null ? "" : write(value), element("div", {}, interval, doubt)];
  });
  $("solved").replaceChildren(table(["reading", sought, "95%"], cells));
}
