// A row for each parameter: its estimate and slider, and the fields that hold, bound or start it.

import { change, doc, own, same, withKey } from "./document.js";
import { $, button, element, note, setValue, toStep } from "./dom.js";
import { state } from "./state.js";
import { moved, snapBack, tryValues } from "./trial.js";

const NOTCHES = 200; // On each side of the middle.
const MOST_PARAMETERS = 100;
const LABELS = { hold: "Hold at", low: "Min", high: "Max", start: "Start" };

let rows = [];

/** A setting for `K` serves every `K[group]` that has none of its own, under any name of the group. */
function keyOf(name) {
  const names = [name, ...(state.fit?.parameters.find((each) => each.name === name)?.aliases ?? [])];
  const isFilled = (key) => Object.keys(own(doc.settings, key) ?? {}).length;
  return names.find(isFilled) ?? [...names, name.split("[")[0]].find((key) => own(doc.settings, key)) ?? name;
}

function set(name, field, text, manner) {
  const key = keyOf(name);
  const setting = withKey(own(doc.settings, key) ?? {}, field, text);
  // Peaks have numbers only once their count is written.
  const counted = state.fit && !state.stale && /peaks\(\s*\w+\s*\)/.test(doc.model) && { model: state.fit.model };
  change({ settings: withKey(doc.settings, key, Object.keys(setting).length ? setting : undefined), ...counted }, { merge: manner && `${field} ${name}`, manner });
}

class Row {
  constructor(name) {
    this.name = name;
    this.output = element("output");
    this.interval = element("span");
    this.slider = element("input", { type: "range", min: -NOTCHES, max: NOTCHES, value: 0, ariaLabel: name, oninput: () => this.slide() });
    this.box = element("input", { type: "checkbox", ariaLabel: `Hold ${name}`, onchange: () => this.hold() });
    this.fields = Object.entries(LABELS).map(([key, label]) => {
      // An emptied hold stays, so that its field does not vanish while a number is typed.
      const oninput = ({ target }) => set(name, key, target.value || (key === "hold" ? "" : undefined), "typing");
      const input = element("input", { ariaLabel: `${name}: ${label}`, autocomplete: "off", oninput });
      return { key, input, label: element("label", {}, label, input) };
    });
    this.more = button("limits", () => this.show(!this.isOpen), { className: "link quiet", ariaLabel: `Bounds and start of ${name}` });
    const detail = element("div", { className: "detail quiet" }, this.interval, this.more, element("label", {}, this.box, " hold"));
    const settings = element("div", { className: "settings quiet" }, ...this.fields.map(({ label }) => label));
    this.node = element("div", { className: "parameter" }, element("b", {}, name), this.output, this.slider, detail, settings);
  }

  get setting() {
    return own(doc.settings, keyOf(this.name)) ?? {};
  }

  get isHeld() {
    return "hold" in this.setting;
  }

  get sliderText() {
    return toStep(this.middle + (this.slider.valueAsNumber / NOTCHES) * this.reach, this.reach / NOTCHES);
  }

  /** A held slider keeps its span for as long as the value is on it, or it would run from under the pointer. */
  update({ value = null, reach, cells: [estimate, error, interval] = ["", "n/a", ""] }) {
    const isOnSpan = this.isHeld && Math.abs(value - this.middle) <= 1.01 * this.reach;
    if (!isOnSpan) Object.assign(this, { middle: value, reach });
    const isDragged = isOnSpan && this.setting.hold === this.sliderText;
    if (!isDragged) this.slider.value = isOnSpan ? Math.round(((value - this.middle) / this.reach) * NOTCHES) : 0;
    this.value = value;
    this.slider.disabled = value === null || (state.stale && !this.isHeld);
    this.output.value = this.slider.ariaValueText = this.resting = this.isHeld || error === "n/a" ? estimate : `${estimate} ± ${error}`;
    this.interval.textContent = interval && `95%: ${interval}`;
    this.node.classList.remove("moved");
    this.show(this.isOpen || value === null && !estimate);
  }

  show(isOpen = this.isOpen) {
    const { setting, isHeld } = this;
    this.isOpen = isOpen;
    this.more.ariaExpanded = String(Boolean(isOpen));
    this.more.hidden = this.box.checked = isHeld;
    for (const { key, input, label } of this.fields) {
      setValue(input, setting[key] ?? "");
      label.hidden = key === "hold" ? !isHeld : isHeld || !(isOpen || key in setting || input === document.activeElement);
    }
  }

  /** A free slider shows the cost of moving it alone. A held one has the others refitted. */
  slide() {
    if (this.isHeld) return set(this.name, "hold", this.sliderText, "dragging");
    this.showMove();
    tryValues();
  }

  showMove() {
    const isMoved = this.slider.valueAsNumber !== 0;
    this.output.value = this.slider.ariaValueText = isMoved ? this.sliderText : this.resting;
    this.node.classList.toggle("moved", isMoved);
    if (isMoved) moved.set(this.name, Number(this.sliderText));
    else moved.delete(this.name);
  }

  hold() {
    const value = moved.get(this.name) ?? (this.value === null ? "" : Number(toStep(this.value, this.reach / 1e5)));
    set(this.name, "hold", this.box.checked ? String(value) : undefined);
  }
}

/** Rows are kept for as long as the names are, so that a refit takes neither the focus nor a drag. */
export function showParameters() {
  const { parameters = [], unused = [] } = state.fit ?? {};
  const listed = parameters.slice(0, MOST_PARAMETERS);
  const keys = state.stale ? parameters.map(({ name }) => keyOf(name)) : [];
  const unlisted = state.stale ? Object.keys(doc.settings).filter((name) => !keys.includes(name)) : [];
  const shown = [...listed, ...unlisted.map((name) => ({ name }))];
  if (!same(shown.map(({ name }) => name), rows.map(({ name }) => name))) {
    rows = shown.map(({ name }) => rows.find((row) => row.name === name) ?? new Row(name));
    const focused = document.activeElement;
    $("parameters").replaceChildren(...rows.map(({ node }) => node));
    if ($("parameters").contains(focused)) focused.focus();
  }
  rows.forEach((row, k) => row.update(shown[k]));

  const forget = () => change({ settings: unused.reduce((settings, name) => withKey(settings, name), doc.settings) });
  const waiting = element("p", { className: "quiet" }, `This model has no ${unused.join(", ")}, whose settings wait. `, button("Forget them", forget, { className: "link" }));
  const more = parameters.length > listed.length ? [note("quiet")("The report lists the other parameters.")] : [];
  $("parameter-notes").replaceChildren(...more, ...(unused.length && !state.stale ? [waiting] : []));
}

export function showSettings() {
  for (const row of rows) row.show();
}

export function watchParameters() {
  const snap = () => {
    const starts = rows.filter(({ isHeld }) => !isHeld).map((row) => [row, row.slider.valueAsNumber]);
    snapBack((share) => starts.forEach(([row, start]) => {
      row.slider.value = Math.round(start * share);
      row.showMove();
    }));
  };
  $("snap").addEventListener("click", snap);
  addEventListener("keydown", (event) => event.key === "Escape" && snap());
  // A fit that fails may need a start, and has no rows to give one in.
  $("parameter-name").addEventListener("change", ({ target }) => {
    const name = target.value.trim();
    if (name) change({ settings: withKey(doc.settings, name, own(doc.settings, name) ?? {}) });
    target.value = "";
    showParameters();
    rows.find((row) => row.name === name)?.show(true);
  });
}
