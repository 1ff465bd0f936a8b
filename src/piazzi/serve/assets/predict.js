// Predictions at typed values, and the predictor behind pasted readings.

import { Channel } from "./channel.js";
import { columnOf } from "./columns.js";
import { amend, change, doc, own, same, withKey } from "./document.js";
import { $, clockText, element, note, option, pairs, setValue, significant, table, toStep } from "./dom.js";
import { ask } from "./question.js";
import { DAY, dateLabel } from "./scales.js";
import { state } from "./state.js";

const predictions = new Channel();
const inversions = new Channel("Solving…", () => showSolved(note("quiet")("Stopped.")));
const STATUS = { ok: "", above_range: "above the standards", below_range: "below the standards", other_unit: "not in the data's unit" };

let fieldsShown = null;
let latest = {};

/** What the user has typed, or else a usual value of the data. A group may have been chosen under another name. */
const typedValues = () => Object.fromEntries(state.fit.predictors.map(({ name, usual, aliases }) => {
  const text = own(doc.at, name) ?? usual;
  return [name, own(aliases, text) ?? text];
}));

export const withUnknowns = () => ({ ...state.fit.asked, at: typedValues(), unknowns: doc.unknowns, first: doc.first });

/** A request for the first of these values that is empty, if one is. */
function lacking(values) {
  const [name] = values.find(([, text]) => !text.trim()) ?? [];
  return name === undefined ? null : note("quiet")(`Type a value of ${name} under Predict.`);
}

export function showPredictions() {
  const { fit } = state;
  if (!fit || state.stale) return;
  $("predicting").hidden = !fit.predicts;
  if (!fit.predicts) return;
  const at = typedValues();
  const held = Object.entries(at).filter(([name]) => name !== fit.sought);
  const isAsked = Boolean(doc.unknowns.trim() && fit.sought);
  // Usual values follow the rows that are fitted, and must not take the unknowns to another curve.
  if (isAsked && held.some(([name]) => own(doc.at, name) === undefined)) return amend({ at: { ...doc.at, ...Object.fromEntries(held) } });

  const fields = fit.predictors.map(({ name, levels }) => ({ name, label: (!levels.length && columnOf(state.table, name).label) || name, levels: levels.length ? [...new Set([...levels, at[name]])] : [] }));
  if (!same(fields, fieldsShown)) $("at").replaceChildren(...fields.flatMap(field));
  fieldsShown = fields;
  fields.forEach(({ name }, k) => setValue($(`at-${k}`), at[name]));
  $("inverse").hidden = !fit.sought;

  const isNew = latest.fit !== fit || !same(latest.at, at);
  if (isNew) predict(at);
  if (isNew || latest.unknowns !== doc.unknowns || latest.first !== doc.first) invert(isAsked, held);
  latest = { fit, at, unknowns: doc.unknowns, first: doc.first };
}

function field({ name, label, levels }, k) {
  const input = levels.length ? element("select", {}, ...levels.map((level) => option(level))) : element("input", { autocomplete: "off" });
  const oninput = () => change({ at: withKey(doc.at, name, input.value) }, { merge: `at ${name}` });
  return [element("label", { htmlFor: `at-${k}` }, label), Object.assign(input, { id: `at-${k}`, oninput })];
}

/** The least change worth showing in a value with this interval, which may be open, or this error. 0 if it is exact. */
function stepFor(value, ends = [], stderr = null) {
  const reaches = ends.filter((end) => end !== null).map((end) => Math.abs(end - value));
  const reach = reaches.length ? reaches.reduce((a, b) => a + b) / reaches.length : ends.length ? Math.min(2 * stderr || Infinity, Math.abs(value) / 5) : 0;
  return reach > 1e-12 * Math.abs(value) ? reach / 20 : 0;
}

const written = (number, step) => (step ? toStep(number ?? NaN, step) : significant(number, 8));

function predict(at) {
  const show = (...nodes) => $("prediction").replaceChildren(...nodes);
  const request = lacking(Object.entries(at));
  if (!request) return predictions.send(ask("predict", { ...state.fit.asked, at }), showPrediction, ({ message }) => show(note("error")(message)), 60);
  predictions.cancel();
  show(request);
}

function showPrediction({ value, confidence, prediction, warnings }) {
  if (!state.fit) return;
  const [{ label, kind, origin }, step] = [state.fit.picture.yAxis, stepFor(value, confidence)];
  const date = (days) => dateLabel(origin + (days ?? NaN) * DAY + 500, 2 * step * DAY); // To the nearest second.
  const write = kind === "date" ? date : (number) => (kind === "time" ? clockText(number, step || 1) : written(number, step));
  const spans = [["95% for the curve", confidence], ["95% for a new point", prediction]].filter(([, ends]) => ends?.some((end) => end !== null));
  const lines = [[label, write(value)], ...spans.map(([name, ends]) => [name, ends.map(write).join(" to ")])];
  $("prediction").replaceChildren(element("dl", {}, ...pairs(lines).flat()), ...warnings.map(note("finding")));
}

/** Only a table of answers can be downloaded. */
function showSolved(...nodes) {
  $("solved").replaceChildren(...nodes);
  $("unknowns-csv").hidden = !$("solved").querySelector("table");
}

function invert(isAsked, held) {
  const request = isAsked && lacking(held);
  if (isAsked && !request) return inversions.send(ask("invert", withUnknowns()), showUnknowns, ({ message }) => showSolved(note("error")(message)), 150);
  inversions.cancel();
  showSolved(...(request ? [request] : []));
}

/** Dates and times come as text, and lose the fields that their error does not support. */
function writerFor({ value, stderr, low, high }, unit) {
  if (unit === "days") return (date) => date.slice(0, stderr >= 3 ? 10 : stderr * 1440 >= 3 ? 16 : 19);
  if (unit) return (time) => clockText((time.startsWith("-") ? -1 : 1) * time.split(":").reduce((sum, field) => 60 * sum + Math.abs(field), 0), stderr / 2 || 1);
  return (number) => written(number, stepFor(value, [low, high], stderr));
}

function showUnknowns({ sought, unit, held, samples, readings, found }) {
  const rows = found.map((answer, k) => {
    const [{ value, low, high, status }, write] = [answer, writerFor(answer, unit)];
    const ends = [low, high].map((end) => (end === null ? "no limit" : write(end)));
    const interval = value === null ? "" : low === null && high === null ? "no limits" : ends.join(" to ");
    const doubt = element("div", { className: "doubt" }, STATUS[status] ?? status.replaceAll("_", " "));
    const given = element("div", {}, element("b", {}, samples?.[k] ?? ""), element("div", {}, readings[k].join("; ")));
    return [given, value === null ? "" : write(value), element("div", {}, interval, doubt)];
  });
  const places = Object.entries(held).map(([name, text]) => `${name} = ${text}`).join(", ");
  showSolved(...(places ? [note("quiet")(`On the curve for ${places}.`)] : []), table([samples ? "sample" : "reading", sought, "95%"], rows));
}
