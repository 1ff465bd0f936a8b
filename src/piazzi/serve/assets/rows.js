// The first rows of the table, and leaving rows out.

import { change } from "./document.js";
import { $, counted, element } from "./dom.js";
import { excludedRows, withExcluded } from "./exclusions.js";
import { state } from "./state.js";

const MOST_COLUMNS = 30;

let boxes = [];

export const leaveOut = (rows) => change(withExcluded([...excludedRows(), ...rows]));
export const putBack = () => change(withExcluded([]));

export function toggleRow(row) {
  if (excludedRows().includes(row)) change(withExcluded(excludedRows().filter((each) => each !== row)));
  else leaveOut([row]);
}

export function showRows() {
  const { columns, rows } = state.table;
  const shown = columns.slice(0, MOST_COLUMNS);
  boxes = shown[0].cells.map((_, row) => element("input", { type: "checkbox", ariaLabel: `Use row ${row + 1}`, onchange: () => toggleRow(row) }));
  const cell = (row) => ({ cells, strays }) => element("td", strays.includes(row) ? { className: "stray", title: "This cell cannot be read." } : {}, cells[row]);
  const body = boxes.map((box, row) => element("tr", {}, element("td", {}, box, ` ${row + 1}`), ...shown.map(cell(row))));
  $("preview").replaceChildren(element("tr", {}, element("th"), ...shown.map(({ name }) => element("th", {}, name))), ...body);
  const whole = body.length === rows && shown.length === columns.length;
  $("preview-note").textContent = whole ? "" : `The first ${counted(body.length, "row")} of ${counted(shown.length, "column")}.`;
}

/** Untick the rows that are left out by choice, and mark those that the fit did not take. */
export function markRows() {
  const [excluded, unfitted] = [new Set(excludedRows()), new Set(state.stale ? [] : state.fit?.unfitted)];
  boxes.forEach((box, row) => {
    const [line, isUnfitted] = [box.parentNode.parentNode, unfitted.has(row) && !excluded.has(row)];
    if (box.checked === excluded.has(row)) box.checked = !excluded.has(row);
    if (line.classList.contains("unfitted") !== isUnfitted) Object.assign(line, { className: isUnfitted ? "unfitted" : "", title: isUnfitted ? "Not fitted" : "" });
  });
}
