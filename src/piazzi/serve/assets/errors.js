// Refusals, each beside the control that can mend it.

import { $, button, element } from "./dom.js";

const FIELDS = { sigma: "spreadText", weights: "spreadText", family: "noise", loss: "noise", errors: "stderr", cluster: "stderr", correlation: "stderr", fixed: "parameters", bounds: "parameters", start: "parameters" };

/** The control for an option of the library, if it is on the page. */
export function controlFor(option) {
  const control = $(FIELDS[option] ?? option);
  return control?.matches("input, select, #parameters, #replicates") && !control.hidden ? control : null;
}

function excerpt({ text, span, line }) {
  if (!span) return [];
  const [letters, [start, end]] = [[...text], span]; // Spans count code points.
  const part = (from, to) => letters.slice(Math.max(from, 0), to).join("");
  return [element("code", {}, line ? `line ${line}: ` : "", part(start - 60, start), element("mark", {}, part(start, end) || " "), part(end, end + 60))];
}

/** Each `owner` has at most one error on show. */
export function clearBeside(owner) {
  document.querySelector(`[aria-errormessage=${owner}-error]`)?.removeAttribute("aria-errormessage");
  $(`${owner}-error`)?.remove();
}

export function showBeside(owner, control, refusal) {
  clearBeside(owner);
  const box = element("div", { id: `${owner}-error`, className: "error beside", role: "alert" }, refusal.message, ...excerpt(refusal));
  control.setAttribute("aria-errormessage", box.id);
  control[control.id === "parameters" ? "before" : "after"](box);
  const folded = control.closest("details");
  if (folded) folded.open = true;
}

/** Why there is no fit; null clears it. `actions` are buttons that may mend it. */
export function showRefusal(refusal, actions = []) {
  const control = refusal && controlFor(refusal.control);
  clearBeside("fit");
  $("formula").ariaInvalid = String(Boolean(refusal?.span && !control));
  $("formula-error").hidden = !refusal;
  if (!refusal) return;
  if (control) showBeside("fit", control, refusal);
  const goThere = () => (control.labels ? control : control.querySelector("input"))?.focus();
  const words = control ? [`${refusal.cause} See `, button(control.labels?.[0].textContent ?? `the ${control.id}`, goThere, { className: "link" }), "."] : [refusal.message, ...excerpt(refusal)];
  $("formula-error").replaceChildren(...words, element("div", { className: "actions" }, ...actions));
}
