// The model away from its optimum, while a slider is moved.

import { unpack } from "./api.js";
import { Channel } from "./channel.js";
import { $, significant } from "./dom.js";
import { redraw } from "./figure.js";
import { ask } from "./question.js";
import { state } from "./state.js";

const SNAP_MILLISECONDS = 260;

export const moved = new Map(); // The values of the sliders that are away from the optimum.
const trials = new Channel();
let isDue = false;

/** One trial is in flight at a time: a drag is drawn as fast as the server answers, and ends on its last value. */
export function tryValues() {
  if (!moved.size) return dropTrial();
  $("snap").disabled = false;
  isDue = trials.waiting;
  if (isDue) return;
  const { asked, parameters } = state.fit;
  const known = parameters.filter(({ value }) => value !== null);
  const values = Object.fromEntries(known.map(({ name, value }) => [name, moved.get(name) ?? value]));
  const show = (picture, objective) => {
    state.trial = picture;
    showObjective(objective);
    redraw();
    if (isDue) tryValues();
  };
  trials.send(
    ask("trial", { ...asked, values }),
    (reply) => show(unpack(reply.picture), reply.objective),
    (refusal) => show({ fitted: state.picture.fitted?.map(() => NaN) }, { ...state.fit.objective, value: null, reason: refusal.message }),
  );
}

export function cancelTrial() {
  trials.cancel();
  moved.clear();
  state.trial = null;
  $("snap").disabled = true;
}

function dropTrial() {
  cancelTrial();
  showObjective(state.fit.objective);
  redraw();
}

export function showObjective({ name, value, least, reason }) {
  const best = state.fit.objective.value;
  const rise = best > 0 && value < 1e4 * best ? `${significant(value / best, 3)} × ` : `${significant(value - best, 3)} above `;
  $("objective-name").textContent = name;
  $("objective").value = significant(value);
  const away = least ? `${rise}the least, ${significant(best)}` : `${significant(best)} at the fit`;
  $("excess").textContent = reason ?? (state.trial ? away : `${least ? "At its least. " : ""}Try a slider.`);
}

/** Glide back to the optimum. `place` puts the sliders at a share of their way out. */
export function snapBack(place) {
  const { trial, picture } = state;
  if (!moved.size) return;
  trials.cancel();
  $("snap").disabled = true;
  const began = performance.now();
  const duration = matchMedia("(prefers-reduced-motion)").matches || !trial ? 0 : SNAP_MILLISECONDS;
  const step = () => {
    if (state.picture !== picture || trials.waiting) return; // A new fit or a new drag has taken over.
    const left = Math.max(0, 1 - (performance.now() - began) / duration || 0) ** 3;
    place(left);
    if (!left) return dropTrial();
    const between = (key) => [key, picture[key] && trial[key]?.map((value, i) => picture[key][i] + left * (value - picture[key][i]))];
    state.trial = Object.fromEntries(["fitted", "curve", "y", "grid"].map(between));
    redraw();
    requestAnimationFrame(step);
  };
  step();
}
