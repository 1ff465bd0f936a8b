// The plain controls: each shows one field of the document, and changes it.

import { isNumber, namesOf, possibleReplicates, withColumn, withNoise, withTyped } from "./columns.js";
import { change, doc, redo, steps, undo } from "./document.js";
import { $, counted, element, fill, note, option, reveal, setValue, showTicks, watchMenu } from "./dom.js";
import { spelt } from "./formula.js";
import { showReading } from "./reading.js";
import { finding } from "./remedies.js";
import { markRows, showRows } from "./rows.js";
import { state } from "./state.js";

const TYPED = ["shared", "spreadText", "lags", "where", "unknowns"];
const CHOSEN = {
  x: (name) => withColumn("x", name),
  y: (name) => withColumn("y", name),
  by: (by) => ({ by }),
  noise: withNoise,
  spread: (spread) => ({ spread }),
  stderr: (stderr) => ({ stderr }),
  first: (first) => ({ first }),
  squares: (squares) => ({ squares }),
  bands: (bands) => ({ bands }),
};
const PEAKS = ["gaussian", "lorentzian", "voigt", "emg"].map((shape) => `peaks(${shape}) + line`);
const MOST_TICKS = 100;

const wasSet = new Set();
let tableShown = null;

export const setModel = (model) => change({ model, typed: false });

function showTable() {
  const { source, rows, faults, notes, tables, titles } = (tableShown = state.table);
  $("source-name").textContent = source.label;
  $("source-size").textContent = `${counted(rows, "row")}${source.simulated ? ", simulated" : ""}`;
  $("faults").replaceChildren(...faults.map(finding));
  $("reader-notes").replaceChildren(...notes.map(note("quiet")));
  const options = (keep, prefix = "") => namesOf(state.table, keep).map((name) => option(prefix + name, name));
  $("table").replaceChildren(...tables.map(({ number, label }) => option(number, label)), option("all", "All with these columns, stacked"));
  reveal("table", tables.length > 1);
  $("x").replaceChildren(option("", "none"), ...options());
  $("y").replaceChildren(...options(), ...Object.keys(titles).map((title) => option(title, `${title}: all its columns`)));
  $("by").replaceChildren(option("", "none"), ...options(({ groups, name }) => groups || name === doc.by));
  $("clusters").replaceChildren(...options(undefined, "cluster="));
  showRows();
}

export function showControls() {
  if (tableShown !== state.table) showTable();
  showReading();
  for (const id of [...TYPED, ...Object.keys(CHOSEN)]) setValue($(id), doc[id]);
  reveal("shared", Boolean(doc.by));
  reveal("spreadText", Boolean(doc.spread));
  reveal("lags", doc.stderr === "errors=HAC");
  reveal("first", doc.unknowns.includes("\t"));
  $("spread-hint").hidden = !doc.spread || Boolean(doc.spreadText.trim());
  const spare = namesOf(state.table, isNumber).filter((name) => name !== doc.x && name !== doc.y).slice(0, MOST_TICKS);
  const response = spelt(doc.replicates.length ? (state.fit?.responses[0] ?? "y") : doc.y);
  fill($("spreads"), ...spare.map((name) => option(spelt(name))), ...(doc.spread === "weights" ? [option(`1/${response}^2`)] : []));
  const alike = possibleReplicates().slice(0, MOST_TICKS);
  $("replicating").hidden = !alike.length;
  showTicks($("replicates"), alike, doc.replicates, (replicates) => change({ replicates }));
  for (const [id, isSet] of [["replicating", doc.replicates.length], ["rows", doc.where], ["inverse", doc.unknowns], ["reading", Object.keys(doc.drafts).length]]) {
    if (isSet && !wasSet.has(id)) $(id).open = true; // So that nothing shapes the fit unseen.
    wasSet[isSet ? "add" : "delete"](id);
  }
  showFormula();
  markRows();
}

/** A name from the catalogue is spelt out once the server has answered. */
export function showFormula() {
  setValue($("formula"), !doc.typed && state.spelt?.model === doc.model ? state.spelt.text : doc.model);
  const rows = Math.min($("formula").value.split("\n").length, 5); // Not every browser sizes it by itself.
  if ($("formula").rows !== rows) $("formula").rows = rows;
}

export function showHistory() {
  const { past, future } = steps();
  [$("undo").disabled, $("redo").disabled] = [!past.length, !future.length];
  const earlier = past.at(-1)?.source;
  $("back").hidden = !earlier || earlier.id === doc.source.id || earlier.simulated;
  fill($("back"), `Back to ${earlier?.label}`);
}

export function watchControls({ models }) {
  const typing = (id) => ({ merge: id, manner: "typing" });
  for (const id of TYPED) $(id).addEventListener("input", ({ target }) => change({ [id]: target.value }, typing(id)));
  for (const [id, changesFor] of Object.entries(CHOSEN)) {
    $(id).addEventListener("change", ({ target }) => change(changesFor(target.type === "checkbox" ? target.checked : target.value)));
  }
  $("spread").addEventListener("change", () => doc.spread && !doc.spreadText && $("spreadText").focus());
  $("formula").addEventListener("input", ({ target }) => change(withTyped(target.value), typing("model")));
  $("formula").addEventListener("keydown", (event) => event.key === "Enter" && !event.shiftKey && event.preventDefault());

  const byName = models.toSorted((a, b) => a.name.localeCompare(b.name));
  $("catalogue").append(
    ...byName.map(({ name, formula, description }) => element("option", { value: name, title: formula }, `${name.replaceAll("_", " ")}: ${description}`)),
    element("optgroup", { label: "Peaks, as many as there are" }, ...PEAKS.map((model) => option(model))),
  );
  watchMenu($("catalogue"), setModel);

  for (const [id, step] of [["undo", undo], ["back", undo], ["redo", redo]]) $(id).addEventListener("click", step);
  addEventListener("keydown", (event) => {
    const key = (event.ctrlKey || event.metaKey) && !event.altKey && event.key.toLowerCase();
    if ((key !== "z" && key !== "y") || $("paste-dialog").open) return;
    event.preventDefault();
    (key === "y" || event.shiftKey ? redo : undo)();
  });
}
