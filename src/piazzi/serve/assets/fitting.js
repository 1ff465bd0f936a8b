// The refit that follows every change of the question.

import { unpack } from "./api.js";
import { Channel } from "./channel.js";
import { showFormula } from "./controls.js";
import { amend, doc, same } from "./document.js";
import { $, button } from "./dom.js";
import { showRefusal } from "./errors.js";
import { redraw, showPicture } from "./figure.js";
import { showParameters } from "./parameters.js";
import { showPredictions } from "./predict.js";
import { ask, question } from "./question.js";
import { remedyButtons } from "./remedies.js";
import { showResults } from "./results.js";
import { markRows } from "./rows.js";
import { state } from "./state.js";
import { cancelTrial } from "./trial.js";

export const fits = new Channel("Fitting…", () => refuse({ message: "The fit was stopped.", again: true }));
const sketches = new Channel();
const SLOW = 400; // Milliseconds after which the last fit fades, and new data is shown without one.

let latest = {}; // The table and the question that were last asked about.
let lastDuration = 0;
let isDue = false;
let slowTimer = 0;

/** While the user types, wait about as long as a fit takes. While a held value is dragged, finish each fit. */
export function refit(manner = "") {
  const [{ table }, asked] = [state, question()];
  if (latest.table === table && same(latest.asked, asked)) return;
  isDue = manner === "dragging" && fits.waiting;
  if (isDue) return;
  if (latest.table !== table) forget();
  latest = { table, asked };
  const delay = manner === "typing" && lastDuration > 30 ? Math.min(lastDuration, 500) : 0;
  const began = performance.now() + delay;
  const settle = (show) => (outcome) => {
    lastDuration = performance.now() - began;
    show(outcome);
    if (isDue) refit();
  };
  clearTimeout(slowTimer);
  slowTimer = setTimeout(() => fits.waiting && (state.fit ? document.body.classList.add("stale") : sketch()), delay + SLOW);
  fits.send(ask("fit", asked), settle((fit) => showFit({ ...fit, asked })), settle(refuse), delay);
}

/** Nothing of another table's fit may be clicked. A download waits for the new one, so its button stays. */
function forget() {
  cancelTrial();
  sketches.cancel();
  Object.assign(state, { fit: null, picture: null });
  setStale(true);
  showRefusal(null);
  $("estimates").inert = true;
  redraw();
}

function setStale(stale) {
  state.stale = stale;
  $("naming").hidden = true;
  document.body.classList.toggle("stale", stale);
}

/** Whether or not there is a fit. `text` is the model in full, if that is known. */
function conclude(isFitted, text) {
  cancelTrial();
  setStale(!isFitted);
  $("estimates").inert = false;
  for (const download of document.querySelectorAll("[data-download]")) download.disabled = !isFitted;
  state.spelt = text ? { model: latest.asked.model, text } : null;
}

function showFit(fit) {
  sketches.cancel();
  state.fit = fit;
  conclude(true, fit.model);
  document.body.classList.remove("empty");
  const drawn = { x: fit.picture.along || doc.x, y: fit.picture.response || doc.y };
  if (!isDue && (drawn.x !== doc.x || drawn.y !== doc.y)) {
    latest.asked = fit.asked = question({ ...doc, ...drawn });
    amend(drawn); // The menus follow a formula that names other columns.
  }
  showRefusal(null);
  showFaults();
  showFormula();
  showResults();
  showParameters();
  showPicture(unpack(fit.picture));
  showPredictions();
  markRows();
}

/** The last fit stays, faded, unless it was of other columns. */
function refuse(refusal) {
  if (state.fit && !["x", "y"].every((axis) => state.fit.asked[axis] === doc[axis])) state.fit = null;
  conclude(false, refusal.model || (state.fit?.asked.model === doc.model && state.fit.model));
  showFormula();
  document.body.classList.toggle("empty", !state.fit);
  const fault = state.table.faults.find(({ column }) => column === refusal.column);
  const again = () => {
    latest.asked = null;
    showRefusal(null);
    refit();
  };
  showParameters();
  showRefusal(refusal, refusal.again || refusal.status === 0 ? [button("Fit again", again)] : remedyButtons(fault?.remedies));
  showFaults(fault);
  $("naming").hidden = Boolean(refusal.span || fault) || refusal.control !== "model"; // A start cannot mend the others.
  markRows();
  if (state.fit) showPicture(state.picture);
  else sketch();
}

/** A fault that stops the fit is told beside its control, and not twice. Groups may hold any text. */
function showFaults(told) {
  state.table.faults.forEach((fault, k) => ($("faults").children[k].hidden = fault === told || fault.column === doc.by));
}

function sketch() {
  document.body.classList.add("empty");
  sketches.send(ask("points", { x: doc.x, y: doc.y }), (picture) => showPicture(unpack(picture)), () => {});
}
