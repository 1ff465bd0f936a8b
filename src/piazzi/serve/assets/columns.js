// Which columns are x and y: the first guess, and what becomes of the model when they change.

import { doc, own } from "./document.js";
import { isEquation, mentions, renamed, spelt } from "./formula.js";
import { state } from "./state.js";

export const namesOf = (table, keep = () => true) => table.columns.filter(keep).map(({ name }) => name);
export const isNumber = ({ kind }) => kind === "number" || kind === "time";
export const columnOf = (table, name) => table.columns.find((column) => column.name === name) ?? {};
const asColumn = (name) => own(state.table.titles, name)?.[0] ?? name; // Only y may be a name over several columns.
const isText = (table, name) => columnOf(table, name).kind === "text";

/** The columns that may be more readings of y, and any others that are ticked as such. */
export function possibleReplicates() {
  const ours = columnOf(state.table, asColumn(doc.y)).kind;
  return namesOf(state.table, ({ name, kind }) => name !== doc.x && name !== doc.y && ((kind === ours && kind !== "text") || doc.replicates.includes(name)));
}

export function firstChoices(table, noise = "normal") {
  const [all, numbers, measured] = [namesOf(table), namesOf(table, isNumber), namesOf(table, ({ kind }) => kind !== "text")];
  const called = (letter) => all.find((name) => name.toLowerCase() === letter);
  const [outcome] = namesOf(table, ({ outcome }) => outcome);
  if (outcome && measured.length === 1 && measured[0] !== called("y")) {
    return { x: measured[0], y: outcome, model: simplestModel(table, measured[0], outcome, "binomial"), typed: false, noise: "binomial" };
  }
  const first = called("x") ?? (numbers.length > 1 ? measured[0] : all.find((name) => name !== numbers[0]));
  const y = called("y") ?? numbers.find((name) => name !== first) ?? all.at(-1);
  const x = (first === y ? all.find((name) => name !== y) : first) ?? "";
  return { x, y, model: simplestModel(table, x, y, noise), typed: false };
}

/** A ~ formula takes the family's link, so that a share follows a logistic curve. A straight line would leave 0 to 1. */
function simplestModel(table, x, y, noise) {
  if (!x) return `${spelt(y)} ~ 1`;
  return isText(table, x) || noise === "binomial" ? `${spelt(y)} ~ ${spelt(x)}` : "line";
}

/** Binomial makes the opening model logistic; and of a pair of words, if y cannot be a share. */
export function withNoise(noise) {
  const { table } = state;
  if (noise !== "binomial" || doc.model !== simplestModel(table, doc.x, doc.y, "normal")) return { noise };
  const [ours, other] = [columnOf(table, asColumn(doc.y)), columnOf(table, doc.x)];
  const [x, y] = other.pair && !ours.share && !ours.pair ? [ours.name, doc.x] : [doc.x, doc.y];
  return { noise, x, y, model: simplestModel(table, x, y, noise), typed: false };
}

/** With a name from the catalogue, x and y stand for its columns. An equation needs their own names. */
export function withTyped(model) {
  if (isEquation(doc.model) || !isEquation(model)) return { model, typed: true };
  const taken = namesOf(state.table).map((name) => name.toLowerCase());
  const names = new Map(["x", "y"].filter((axis) => doc[axis] && !taken.includes(axis) && !mentions(model, axis)).map((axis) => [axis, doc[axis]]));
  return { model, typed: true, where: renamed(doc.where, names), spreadText: renamed(doc.spreadText, names) };
}

/** The changes for a choice of x or y. A column that the model has already is only another view of it. */
export function withColumn(axis, name) {
  const { table, fit } = state;
  const chosen = { x: doc.x, y: doc.y, [axis]: name };
  const swapped = chosen.x === chosen.y;
  if (swapped) Object.assign(chosen, { x: asColumn(doc.y), y: doc.x || name });
  const isIn = (column) => (isEquation(doc.model) && mentions(doc.model, column)) || (!state.stale && fit?.predictors.some((each) => each.name === column));
  const isView = axis === "x" ? (name ? isIn(name) : fit?.predictors.length > 1) : fit?.system && isIn(name);
  if (isView && (!swapped || fit?.system)) return chosen;

  const names = new Map([[doc.x, chosen.x], [doc.y, chosen.y]]);
  if (axis === "y" && !swapped && isIn(name)) names.set(name, doc.y); // A predictor and the response trade places.
  const keeps = doc.x && chosen.x && !fit?.system && (isText(table, doc.x) === isText(table, chosen.x) || doc.model.includes("~"));
  const model = !keeps ? simplestModel(table, chosen.x, chosen.y, doc.noise) : isEquation(doc.model) ? renamed(doc.model, names) : doc.model;
  const readings = [doc.y, ...doc.replicates]; // They are not replicates of any other y.
  const replicates = readings.includes(chosen.y) && !swapped ? readings.filter((each) => each !== chosen.x && each !== chosen.y) : [];
  return { ...chosen, model, typed: false, switches: {}, replicates };
}

/** The pairs of names, one of each object, that have the same value. */
function matched(ours, theirs) {
  const names = new Map(Object.entries(theirs).map(([name, value]) => [JSON.stringify(value), name]));
  return Object.entries(ours).map(([name, value]) => [name, names.get(JSON.stringify(value))]).filter(([, next]) => next);
}

/** Some choices, as far as they suit another table. Columns that are renamed are followed. */
export function carriedOver(work, before, after) {
  const [old, now] = [namesOf(before), namesOf(after)];
  const moved = old.map((name, k) => [name, now[k]]).filter(([name, next]) => !now.includes(name) && !old.includes(next));
  const retitled = matched(before.titles, after.titles).filter(([title, next]) => !own(after.titles, title) && !own(before.titles, next));
  const names = new Map([...(old.length === now.length ? moved : []), ...retitled, ...matched(before.keys, after.keys)]);
  const follow = (name) => names.get(name) ?? (now.includes(name) ? name : "");
  const kept = { x: follow(work.x), y: own(after.titles, work.y) ? work.y : follow(work.y) };
  const isWhole = kept.y && (kept.x || !work.x);
  const first = firstChoices(after, work.noise);
  const { x, y } = isWhole ? kept : first;
  const replicates = isWhole ? work.replicates.map(follow).filter(Boolean) : [];
  const roles = new Map(isWhole ? names : [[work.x, x || work.x], [work.y, y]]);
  if (work.replicates.length && !replicates.length && !old.includes("y")) roles.set("y", y); // It stood for them.
  const [, cluster] = work.stderr.match(/^cluster=(.*)$/s) ?? [];
  return {
    ...work, x, y, replicates,
    model: isEquation(work.model) ? renamed(work.model, roles) : isWhole || x ? work.model : first.model,
    where: renamed(work.where, names),
    spreadText: renamed(work.spreadText, names),
    stderr: cluster ? follow(cluster) && `cluster=${follow(cluster)}` : work.stderr,
    by: follow(work.by),
    candidates: work.candidates.map(follow).filter(Boolean),
    range: follow(work.range.column) ? { ...work.range, column: follow(work.range.column) } : {},
  };
}
