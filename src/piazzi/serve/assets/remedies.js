// The buttons that act on a finding or a fault.

import { change } from "./document.js";
import { button, element } from "./dom.js";
import { isReadingOption, reread } from "./reading.js";
import { leaveOut } from "./rows.js";

function apply(changes) {
  if (changes.leaveOut) leaveOut(changes.leaveOut);
  else if (Object.keys(changes).every(isReadingOption)) reread(changes);
  else change(changes);
}

export const remedyButtons = (remedies = []) => remedies.map(({ label, changes }) => button(label, () => apply(changes)));

export function finding({ message, remedies }) {
  return element("div", { className: "finding" }, message, element("div", { className: "actions" }, ...remedyButtons(remedies)));
}
