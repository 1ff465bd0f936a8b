// Having the server read the document's data. Only what can be read becomes a step, so a bad file changes nothing.

import { onAnswer } from "./api.js";
import { Channel } from "./channel.js";
import { firstChoices } from "./columns.js";
import { BLANK, amend, change, doc, same, withKey } from "./document.js";
import { $, button, element, setValue } from "./dom.js";
import { clearBeside, controlFor, showBeside } from "./errors.js";
import { withNumbering } from "./exclusions.js";
import { movedTo } from "./parking.js";
import { upload } from "./question.js";
import { state } from "./state.js";
import { fileOf, keepFile } from "./storage.js";

const following = new Channel("Reading…", () => offerAgain("The reading was stopped."));
const opening = new Channel("Reading…", () => giveUp());
let wanted = null; // The options that are being tried, so that a second change adds to the first.
let isUnanswered = false; // The failure on show is that the server was down.

export const isRead = () => state.table?.source.id === doc.source.id && same(state.table.reading, doc.reading);

function showFailure(message, ...more) {
  $("data-error").replaceChildren(message, ...more);
  $("data-error").hidden = false;
  $("data-error").scrollIntoView({ block: "nearest" });
}

const offerAgain = (message) => showFailure(message, element("div", { className: "actions" }, button("Try again", () => amend({}))));

function clearFailures() {
  isUnanswered = false;
  $("data-error").hidden = true;
  clearBeside("reading");
}

function adopt(table, source, reading, changes) {
  clearFailures();
  following.cancel();
  const drafts = wanted ? untried() : (changes.drafts ?? {});
  state.table = { ...table, source, reading };
  wanted = null;
  change({ ...changes, source, reading, drafts });
}

/** The drafts that have been typed since the last options were sent. */
const untried = () => Object.fromEntries(Object.entries(doc.drafts).filter(([id, text]) => !wanted || text !== (wanted[id] ?? "")));

function giveUp() {
  if (!wanted) return;
  const drafts = untried();
  wanted = null;
  amend({ drafts });
}

/** After a reload, an undo or a redo, the table may be another than the one on show. */
export function followSource(onRead) {
  following.cancel();
  if (isRead()) return onRead();
  const { source, reading } = doc;
  opening.cancel();
  const read = async (signal) => upload(await fileOf(source.id), source.file, reading, signal);
  following.send(read, (table) => {
    clearFailures();
    state.table = { ...table, source, reading };
    onRead();
  }, ({ message }) => offerAgain(`${source.label} was not opened. ${message}`));
}

/** Open new data. `load` gives its bytes, and may give the choices that go with it. */
export function openData(source, load, options = {}) {
  const read = async (signal) => {
    const { bytes, choices = {} } = await load(signal);
    const [reading, named] = [{ ...choices.reading, ...options }, { ...source, ...choices.source }];
    const table = await upload(bytes, named.file, reading, signal);
    return [table, { ...named, id: await keepFile(bytes) }, reading, { ...BLANK, ...firstChoices(table), ...choices }];
  };
  const refuse = ({ message, control, status }) => {
    isUnanswered = status === 0;
    const retry = (value) => openData(source, load, { ...options, [control]: value });
    showFailure(`${source.label} was not opened. ${message}`, ...retryField(control, options, retry));
  };
  wanted = null;
  opening.send(read, (parts) => adopt(...parts), refuse);
}

/** The reading options act on the table shown, so a file that needs one gets a copy of its control. */
function retryField(name, options, retry) {
  const control = controlFor(name);
  if (!control?.closest("#reading")) return [];
  const field = Object.assign(control.cloneNode(true), { id: "retry", value: options[name] ?? "", onchange: () => retry(field.value) });
  return [element("div", { className: "fields" }, element("label", { htmlFor: "retry" }, control.labels[0].textContent), field)];
}

/** Read the same data with other options. */
export function reread(changes) {
  if (!isRead()) return;
  const base = opening.waiting && wanted ? wanted : doc.reading;
  const options = Object.entries({ ...base, ...("sheet" in changes && { table: "" }), ...changes }).filter(([, value]) => value);
  const [{ source }, reading] = [doc, (wanted = Object.fromEntries(options))];
  const read = async (signal) => {
    const file = await fileOf(source.id);
    const table = await upload(file, source.file, reading, signal);
    const again = "sheet" in changes && withTableShown(table, reading);
    return again ? [await upload(file, source.file, again, signal), again] : [table, reading];
  };
  opening.send(read, ([table, reading]) => {
    adopt(table, source, reading, { ...withNumbering(), ...movedTo(state.table, table) });
  }, (refusal) => {
    giveUp();
    isUnanswered = refusal.status === 0;
    showBeside("reading", $(Object.keys(changes)[0]), { message: `${refusal.message} The table is as it was.` });
  });
}

/** Tables are numbered within the sheet that is named. These options keep to the one shown, if that needs any. */
function withTableShown({ tables, number }, reading) {
  const shown = tables.find(({ place }) => state.table.place.split("\n").includes(place));
  if (!shown || (shown.number === number && !doc.reading.table)) return null;
  return { ...reading, table: doc.reading.table === "all" ? "all" : String(shown.number) };
}

/** Try what is typed for the options. Unless `all`, not that in which the cursor still is. */
export function tryDrafts(all = false) {
  const due = Object.entries(opening.waiting ? untried() : doc.drafts).filter(([id]) => isReadingOption(id) && (all || $(id) !== document.activeElement));
  if (due.length && !(opening.waiting && !wanted)) reread(Object.fromEntries(due));
}

/** Until the table is as the controls say, or cannot be. */
export async function whenRead() {
  await following.idle();
  tryDrafts(true);
  await opening.idle();
}

const fields = () => [$("table"), ...$("reading").querySelectorAll("input, select")];
export const isReadingOption = (name) => fields().some(({ id }) => id === name);

export function showReading() {
  const shown = { ...(opening.waiting && wanted ? wanted : { ...doc.reading, table: String(state.table.number) }), ...doc.drafts };
  for (const field of fields()) setValue(field, shown[field.id] ?? "");
}

export function watchReading() {
  for (const field of fields()) {
    const { id, tagName } = field;
    const draft = () => amend({ drafts: withKey(doc.drafts, id, field.value === (doc.reading[id] ?? "") && !opening.waiting ? undefined : field.value) });
    if (tagName === "SELECT") field.addEventListener("change", () => reread({ [id]: field.value }));
    else for (const [event, handle] of [["input", draft], ["change", () => tryDrafts(true)], ["blur", () => tryDrafts()]]) field.addEventListener(event, handle);
  }
  onAnswer(() => isUnanswered && clearFailures());
}
