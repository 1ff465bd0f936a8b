// Each set of columns in a file has its own choices, which are parked while other columns are on show.

import { carriedOver } from "./columns.js";
import { choicesOf, doc, same, validated } from "./document.js";
import { mentions } from "./formula.js";

const TOGETHER = [["x", "y", "model", "typed", "replicates"], ["by", "shared"], ["spread", "spreadText"]];

const names = (value, name) => (typeof value === "string" ? mentions(value, name) : Object.values(value).some((part) => names(part, name)));

/** The changes that go with another table, or another reading of this one. Columns that are new start from the present work. */
export function movedTo(before, after) {
  const isOf = (table) => ({ heading, stack }) => heading === table.heading && stack === table.stack;
  const left = { heading: before.heading, stack: before.stack, keys: before.keys, choices: choicesOf(doc) };
  const all = [left, ...doc.parked.filter((each) => !isOf(before)(each))]; // The latest is first.
  const [own, latest] = [all.find(isOf(after)), all.find(({ heading }) => heading === after.heading)];
  const [ours, theirs] = [own, latest ?? left].map((each) => each && choicesFor(after, each));
  const choices = own ? shared(ours, theirs, after.stack || latest.stack) : carriedOver(theirs, latest ? after : before, after);
  return { ...choices, parked: all.filter((each) => each !== own) };
}

/** Tables with the same columns may have their groups in another order, so that r1 of one is r1_2 of the other. */
function choicesFor(table, { heading, stack, keys = table.keys, choices }) {
  const work = choicesOf(validated(choices));
  if (heading !== table.heading || same(keys, table.keys)) return work;
  const stacked = { ...table, columns: [...table.columns, { name: stack }] };
  return carriedOver(work, { ...stacked, keys }, stacked);
}

/** Stacked tables and their parts have the same choices, but for those that name the column that only the stack has. */
function shared(ours, theirs, stack) {
  const isApart = (key) => (TOGETHER.find((keys) => keys.includes(key)) ?? [key]).some((each) => names([ours[each], theirs[each]], stack));
  return Object.fromEntries(Object.keys(ours).map((key) => [key, (stack && isApart(key) ? ours : theirs)[key]]));
}
