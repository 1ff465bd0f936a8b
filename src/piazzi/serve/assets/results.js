// The verdict, the figures, and a report's further tables, such as that of the peaks.

import { $, element, note, pairs, table } from "./dom.js";
import { finding } from "./remedies.js";
import { state } from "./state.js";
import { showObjective } from "./trial.js";

export function showResults() {
  const { findings, figures, notes, tables, objective } = state.fit;
  $("findings").replaceChildren(...(findings.length ? findings.map(finding) : [note("sound")("No warnings.")]));
  $("figures").replaceChildren(...pairs(figures).map((pair) => element("div", {}, ...pair)));
  $("notes").textContent = notes.join(" ");
  $("listings").hidden = !tables.length;
  $("tables").replaceChildren(...tables.flatMap(({ title, header, rows }) => [element("h2", {}, title), table(header, rows)]));
  $("peaks-csv").hidden = !tables.some(({ title }) => title === "Peaks");
  showObjective(objective);
}
