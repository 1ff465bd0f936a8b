// The verdict, the estimates with their sliders, and predictions.

import { Channel, unpack } from "./api.js";
import { $, element, option, pairs, significant, toStep } from "./dom.js";
import { redraw } from "./figure.js";
import { ask, state } from "./state.js";

const NOTCHES = 200; // On each side of the optimum.
const MOST_PARAMETERS = 100;
const SNAP_MILLISECONDS = 260;

const trials = new Channel();
const predictions = new Channel();
let rows = [];
let trialDue = false;

export function showResults(hold) {
  const { fit } = state;
  const note = (className) => (message) => element("p", { className }, message);
  $("findings").replaceChildren(...(fit.findings.length ? fit.findings.map(note("finding")) : [note("sound")("No warnings.")]));
  rows = fit.parameters.slice(0, MOST_PARAMETERS).map((parameter) => parameterRow(parameter, hold));
  const more = fit.parameters.length > rows.length ? ["The report lists the other parameters."] : [];
  const inputs = () => [...$("parameters").querySelectorAll("input")];
  const focused = inputs().indexOf(document.activeElement);
  $("parameters").replaceChildren(...rows.map(({ node }) => node), ...more.map(note("quiet")));
  inputs()[focused]?.focus();
  $("figures").replaceChildren(...pairs(fit.figures).map((pair) => element("div", {}, ...pair)));
  $("notes").textContent = fit.notes.join(" ");
  showObjective(fit.objective);
  showPredictors();
}

function parameterRow({ name, value, reach, cells: [estimate, error, interval] }, hold) {
  const held = state.fixed.has(name);
  const resting = held || error === "n/a" ? estimate : `${estimate} ± ${error}`;
  const output = element("output", {}, resting);
  const slider = element("input", { type: "range", min: -NOTCHES, max: NOTCHES, value: 0, ariaLabel: name, disabled: value === null });
  const box = element("input", { type: "checkbox", checked: held, disabled: value === null, ariaLabel: `Hold ${name}` });
  const detail = element("div", { className: "detail quiet" }, element("span", {}, interval && `95%: ${interval}`), element("label", {}, box, " hold"));
  const node = element("div", { className: "parameter" }, element("b", {}, name), output, slider, detail);
  const show = () => {
    const moved = slider.valueAsNumber !== 0;
    output.value = moved ? toStep(value + (slider.valueAsNumber / NOTCHES) * reach, reach / NOTCHES) : resting;
    slider.ariaValueText = output.value;
    node.classList.toggle("moved", moved);
    if (moved) state.moved.set(name, Number(output.value));
    else state.moved.delete(name);
  };
  slider.addEventListener("input", () => {
    show();
    tryValues();
  });
  box.addEventListener("change", () => hold(name, box.checked ? (state.moved.get(name) ?? value) : null));
  return { node, slider, show };
}

/** One trial is in flight at a time: a drag is drawn as fast as the server answers, and ends on its last value. */
function tryValues() {
  if (!state.moved.size) return dropTrial();
  $("snap").disabled = false;
  trialDue = trials.waiting;
  if (trialDue) return;
  const { asked, parameters } = state.fit;
  const known = parameters.filter(({ value }) => value !== null);
  const values = Object.fromEntries(known.map(({ name, value }) => [name, state.moved.get(name) ?? value]));
  const show = (picture, objective) => {
    state.trial = picture;
    showObjective(objective);
    redraw();
    if (trialDue) tryValues();
  };
  trials.send(
    ask("trial", { ...asked, values }),
    (reply) => show(unpack(reply.picture), reply.objective),
    (refusal) => show({ fitted: state.picture.fitted?.map(() => NaN) }, { ...state.fit.objective, value: null, reason: refusal.message }),
  );
}

export function cancelTrial() {
  trials.cancel();
  state.moved.clear();
  state.trial = null;
  $("snap").disabled = true;
}

function dropTrial() {
  cancelTrial();
  showObjective(state.fit.objective);
  redraw();
}

function showObjective({ name, value, least, reason }) {
  const best = state.fit.objective.value;
  const rise = best > 0 && value < 1e4 * best ? `${significant(value / best, 3)} × ` : `${significant(value - best, 3)} above `;
  $("objective-name").textContent = name;
  $("objective").value = significant(value);
  const away = least ? `${rise}the least, ${significant(best)}` : `${significant(best)} at the fit`;
  $("excess").textContent = reason ?? (state.trial ? away : `${least ? "At its least. " : ""}Try a slider.`);
}

function snapBack() {
  const { trial, picture } = state;
  if (!state.moved.size) return;
  trials.cancel();
  $("snap").disabled = true;
  const [starts, began] = [rows.map(({ slider }) => slider.valueAsNumber), performance.now()];
  const duration = matchMedia("(prefers-reduced-motion)").matches || !trial ? 0 : SNAP_MILLISECONDS;
  const step = () => {
    if (state.picture !== picture || trials.waiting) return; // A new fit or a new drag has taken over.
    const left = Math.max(0, 1 - (performance.now() - began) / duration || 0) ** 3;
    rows.forEach(({ slider, show }, k) => {
      slider.value = Math.round(starts[k] * left);
      show();
    });
    if (!left) return dropTrial();
    const between = (key) => trial[key]?.map((value, i) => picture[key][i] + left * (value - picture[key][i]));
    state.trial = { fitted: between("fitted"), curve: between("curve") };
    redraw();
    requestAnimationFrame(step);
  };
  step();
}

function showPredictors() {
  const { predictors } = state.fit;
  const signature = JSON.stringify([state.table.table, predictors.map(({ name, levels }) => [name, levels])]);
  if ($("at").dataset.signature !== signature) {
    $("at").dataset.signature = signature;
    $("at").replaceChildren(...predictors.flatMap(({ name, middle, levels }, k) => {
      const field = levels.length ? element("select", {}, ...levels.map((level) => option(level))) : element("input");
      return [element("label", { htmlFor: `at-${k}` }, name), Object.assign(field, { id: `at-${k}`, value: middle })];
    }));
  }
  predict();
}

function predict() {
  const { asked, predictors, picture } = state.fit;
  const at = Object.fromEntries(predictors.map(({ name }, k) => [name, $(`at-${k}`).value]));
  const show = ({ value, confidence, prediction, outside }) => {
    const width = confidence?.includes(null) ? NaN : confidence?.[1] - confidence?.[0];
    const write = (number) => (width > 1e-12 * Math.abs(value) ? toStep(number ?? NaN, width / 40) : significant(number, 8));
    const spans = [["95% for the curve", confidence], ["95% for a new point", prediction]].filter(([, ends]) => ends && ends.some((end) => end !== null));
    const lines = [[picture.yAxis.label, write(value)], ...spans.map(([name, ends]) => [name, ends.map(write).join(" to ")])];
    const warnings = outside.map((name) => element("p", { className: "finding" }, `This ${name} is outside the data, so the answer holds only if the model does there.`));
    $("prediction").replaceChildren(element("dl", {}, ...pairs(lines).flat()), ...warnings);
  };
  const refuse = (refusal) => $("prediction").replaceChildren(element("p", { className: "error" }, refusal.message));
  predictions.send(ask("predict", { ...asked, at }), show, refuse, 60);
}

export function watchResults() {
  $("snap").addEventListener("click", snapBack);
  $("at").addEventListener("input", predict);
  addEventListener("keydown", (event) => event.key === "Escape" && snapBack());
}
