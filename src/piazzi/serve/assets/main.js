// The model, and the refit that follows every change.

import { Channel, unpack } from "./api.js";
import { watchData } from "./data.js";
import { $, element, reveal } from "./dom.js";
import { redraw, showPicture, watchFigure } from "./figure.js";
import { cancelTrial, showResults, watchResults } from "./results.js";
import { ask, question, renamed, request, spelt, state } from "./state.js";

const fits = new Channel();
const suggestions = new Channel();
const downloads = document.querySelectorAll("[data-download]");
let lastDuration = 0;
let waitingTimer = 0;
let typed = false; // Then the formula's field is the user's, and a name from the catalogue is not spelt out in it.
let columns = {}; // The x and y that the formula was written for.

/** Mark the page as busy. The words appear only if the wait is long enough to notice. */
function showWaiting(words) {
  clearTimeout(waitingTimer);
  document.body.ariaBusy = String(Boolean(words));
  if (words) waitingTimer = setTimeout(() => ($("busy").textContent = words), 250);
  else $("busy").textContent = "";
}

/** While the user types, wait about as long as a fit takes: quick fits follow each key, and slow ones do not pile up. */
function refit({ typing = false } = {}) {
  if (!state.table) return;
  const asked = question();
  const delay = typing && lastDuration > 30 ? Math.min(lastDuration, 500) : 0;
  const began = performance.now() + delay;
  showWaiting("Fitting…");
  reveal("shared", Boolean(asked.by));
  reveal("spread-text", Boolean($("spread").value));
  const onFit = (fit) => {
    lastDuration = performance.now() - began;
    showFit({ ...fit, asked });
  };
  fits.send(ask("fit", asked), onFit, (refusal) => showRefusal(refusal, asked), delay);
}

function showFit(fit) {
  cancelTrial();
  Object.assign(state, { fit, stale: false });
  if (!typed) $("formula").value = fit.model;
  document.body.classList.remove("stale", "empty");
  for (const button of downloads) button.disabled = false;
  $("results").inert = false;
  showError(null);
  showResults(hold);
  showPicture(unpack(fit.picture));
  showWaiting("");
  const drawn = { x: fit.along ?? columns.x, y: fit.y ?? columns.y };
  if (drawn.x !== columns.x || drawn.y !== columns.y) {
    [$("x").value, $("y").value] = [drawn.x, drawn.y]; // The menus follow a formula that names other columns.
    suggest();
  }
}

/** The last fit stays, faded, unless it was of other columns. */
function showRefusal(refusal, asked) {
  cancelTrial();
  showError(refusal);
  state.stale = true;
  for (const button of downloads) button.disabled = true;
  document.body.classList.add("stale");
  if (state.fit && !state.fit.outdated) {
    showPicture(state.picture);
    return showWaiting("");
  }
  state.fit = null;
  document.body.classList.add("empty");
  const onPoints = (picture) => {
    showPicture(unpack(picture));
    showWaiting("");
  };
  fits.send(ask("points", asked), onPoints, () => showWaiting(""));
}

function showError(refusal) {
  $("formula").ariaInvalid = String(Boolean(refusal?.span));
  $("formula-error").hidden = !refusal;
  $("formula-error").replaceChildren(refusal?.message ?? "");
  if (!refusal?.span) return;
  const [letters, [start, end]] = [[...refusal.text], refusal.span]; // Spans count code points.
  const part = (from, to) => letters.slice(Math.max(from, 0), to).join("");
  $("formula-error").append(element("code", {}, refusal.line ? `line ${refusal.line}: ` : "", part(start - 60, start), element("mark", {}, part(start, end) || " "), part(end, end + 60)));
}

function suggest() {
  const asked = question();
  columns = { x: asked.x, y: asked.y };
  const say = (words, ...chips) => $("suggestions").replaceChildren(element("span", { className: "quiet" }, words), ...chips);
  const chip = ({ name, model }) => element("button", { title: model, onclick: () => setModel(name) }, name.replaceAll("_", " "));
  const hint = () => say("Any name that is not a column is fitted.");
  suggestions.cancel();
  hint();
  if (asked.x) suggestions.send(ask("suggest", asked), (found) => found.length && say("Suggested", ...found.map(chip)), hint, 150);
}

function setModel(model, { typing = false } = {}) {
  state.model = model;
  typed = typing;
  if (!typing) $("formula").value = model;
  state.fixed.clear();
  refit({ typing });
}

function simplestModel() {
  const [x, y] = [$("x").value, $("y").value];
  if (!x) return `${spelt(y)} ~ 1`;
  return state.table.columns.find(({ name }) => name === x).kind === "text" ? `${spelt(y)} ~ ${spelt(x)}` : "line";
}

function startOver() {
  const { model, errors = "normal", by = "", shared = "" } = state.table.opening ?? {};
  for (const [id, value] of Object.entries({ errors, by, shared, spread: "", "spread-text": "" })) $(id).value = value;
  cancelTrial();
  Object.assign(state, { fit: null, picture: null, excluded: new Set() });
  $("results").inert = true;
  for (const button of downloads) button.disabled = true;
  redraw();
  setModel(model ?? simplestModel());
  suggest();
}

function changeColumns() {
  const [x, y] = ["x", "y"].map((id) => $(id).value);
  if (state.fit?.system && !state.stale && x === columns.x && state.fit.responses.includes(y)) {
    refit(); // To show another of its responses.
    return suggest();
  }
  if (x === y) [$("x").value, $("y").value] = [columns.y, columns.x || y]; // Choosing the other's column swaps them.
  const names = new Map([[columns.x, $("x").value], [columns.y, $("y").value]]);
  const kept = columns.x && simplestModel() === "line" && !state.fit?.system;
  if (state.fit) state.fit.outdated = true;
  setModel(!kept ? simplestModel() : /[=~]/.test(state.model) ? renamed(state.model, names) : state.model);
  suggest();
}

function offerSpread() {
  const [x, y] = [$("x").value, $("y").value];
  const spare = state.table.columns.findLast(({ name, kind }) => kind === "number" && name !== x && name !== y);
  $("spread-text").value = $("spread").value === "weights" ? `1/${spelt(y)}^2` : (spare?.name ?? "1");
}

function toggleRow(row) {
  if (!state.excluded.delete(row)) state.excluded.add(row);
  refit();
}

function hold(name, value) {
  if (value === null) state.fixed.delete(name);
  else state.fixed.set(name, value);
  refit();
}

async function download({ target: { dataset } }) {
  while (fits.waiting) await new Promise((done) => setTimeout(done, 30)); // The file must be of the latest choices.
  if (state.stale) return;
  showWaiting("Preparing the file…");
  try {
    const stem = state.source.label.replace(/\.\w+$/, "").replace(/[^\p{L}\p{N}]+/gu, "_").toLowerCase();
    const href = URL.createObjectURL(await (await request(`download/${dataset.download}`, state.fit.asked)).blob());
    element("a", { href, download: stem + dataset.suffix }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (refusal) {
    showError(refusal);
  }
  showWaiting(fits.waiting ? "Fitting…" : "");
}

const menus = await (await fetch("api/menus")).json();
const byName = menus.models.toSorted((a, b) => a.name.localeCompare(b.name));
$("catalogue").append(...byName.map(({ name, formula, description }) => element("option", { value: name, title: formula }, `${name.replaceAll("_", " ")}: ${description}`)));
$("catalogue").addEventListener("change", ({ target }) => {
  setModel(target.value);
  target.value = "";
});
$("formula").addEventListener("input", ({ target }) => setModel(target.value, { typing: true }));
$("formula").addEventListener("keydown", (event) => event.key === "Enter" && !event.shiftKey && event.preventDefault());
$("restore").addEventListener("click", () => {
  state.excluded.clear();
  refit();
});
for (const id of ["x", "y"]) $(id).addEventListener("change", changeColumns);
for (const id of ["by", "shared"]) {
  $(id).addEventListener("input", () => {
    state.fixed.clear(); // The parameters get other names.
    refit({ typing: true });
  });
}
$("spread").addEventListener("input", offerSpread);
for (const id of ["errors", "spread", "spread-text"]) {
  $(id).addEventListener("input", () => refit({ typing: id === "spread-text" }));
  $(id).addEventListener("change", suggest);
}
for (const button of downloads) button.addEventListener("click", download);
watchFigure(toggleRow);
watchResults();
watchData(menus, startOver, toggleRow, showWaiting);
