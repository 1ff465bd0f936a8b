// Getting a table in: a file, a drop, pasted cells or an example.

import { Channel, post } from "./api.js";
import { $, counted, element, option } from "./dom.js";
import { spelt, state } from "./state.js";

const uploads = new Channel();
let attempted = null; // The last source offered, which the reading options apply to even if it was refused.

export function watchData({ examples, largestUpload }, onTable, toggleRow, onWaiting) {
  const form = $("reading").querySelector("form");
  const limit = `${largestUpload / 1e6} MB`;

  function refuse({ message }) {
    $("data-error").textContent = `${attempted.label} was not opened. ${message}`;
    $("data-error").hidden = false;
    $("data-error").scrollIntoView({ block: "nearest" });
    $("reading").open ||= /\w=/.test(message); // The remedy names an option.
    onWaiting("");
  }

  function open(source, again = false) {
    attempted = source;
    if (!again) form.reset();
    uploads.cancel();
    if (source.body?.size > largestUpload) return refuse({ message: `The limit here is ${limit}. For a larger file, use: piazzi fit FILE` });
    const path = `${source.route}?${new URLSearchParams([...Object.entries(source.query), ...new FormData(form)])}`;
    onWaiting("Reading…");
    uploads.send(async (signal) => (await post(path, source.body, signal)).json(), (table) => {
      Object.assign(state, { source: { ...source, path }, table });
      showTable(toggleRow);
      onTable();
    }, refuse);
  }

  const openFile = (file) => file && open({ route: "table", query: { file: file.name }, body: file, label: file.name });
  const openCells = (text) => open({ route: "table", query: {}, body: new Blob([text]), label: "Pasted data" });
  const openExample = (name) => open({ route: "example", query: { name }, label: name, simulated: true });

  $("limit").textContent = limit;
  $("examples").append(...examples.map((name) => option(name)));
  $("examples").addEventListener("change", ({ target }) => {
    openExample(target.value);
    target.value = "";
  });
  $("open").addEventListener("click", () => $("file").click());
  $("file").addEventListener("change", ({ target }) => {
    openFile(target.files[0]);
    target.value = "";
  });
  form.addEventListener("change", () => open(attempted, true));

  $("paste").addEventListener("click", () => {
    $("paste-dialog").returnValue = "";
    $("paste-dialog").showModal();
    $("cells").select();
  });
  $("paste-dialog").addEventListener("close", ({ target }) => target.returnValue && openCells($("cells").value));
  addEventListener("paste", (event) => {
    const text = event.clipboardData.getData("text/plain");
    const typing = event.target.matches?.("textarea, input:not([type=range], [type=checkbox])");
    const isTable = /[\r\n]/.test(text.trim()) && !(typing && /[=~]/.test(text) && !text.includes("\t"));
    if ($("paste-dialog").open || !(isTable || event.clipboardData.files.length)) return;
    event.preventDefault();
    if (isTable) openCells(text); // A spreadsheet also offers a picture of its cells, as a file.
    else openFile(event.clipboardData.files[0]);
  });

  const holdsFile = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragover", (event) => {
    if (!holdsFile(event)) return;
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  addEventListener("drop", (event) => {
    if (!holdsFile(event)) return;
    event.preventDefault();
    document.body.classList.remove("dropping");
    openFile(event.dataTransfer.files[0]);
  });
  openExample(examples[0]);
}

function showTable(toggleRow) {
  const { source, table: { columns, rows, faults, notes } } = state;
  $("data-error").hidden = true;
  $("source-name").textContent = source.label;
  $("source-size").textContent = `${counted(rows, "row")}${source.simulated ? ", simulated" : ""}`;
  const remarks = (texts, className) => texts.map((text) => element("p", { className }, text));
  $("faults").replaceChildren(...remarks(faults, "finding"), ...remarks(notes, "quiet"));

  const names = (keep) => columns.filter(keep).map(({ name }) => name);
  const [all, numbers, measured] = [names(() => true), names(({ kind }) => kind === "number"), names(({ kind }) => kind !== "text")];
  const called = (letter) => all.find((name) => name.toLowerCase() === letter);
  const first = called("x") ?? (numbers.length > 1 ? measured[0] : all.find((name) => name !== numbers[0]));
  const y = called("y") ?? numbers.find((name) => name !== first) ?? all.at(-1);
  const fill = (id, choices, value, none = []) => {
    $(id).replaceChildren(...none.map((label) => option("", label)), ...choices.map((name) => option(name)));
    $(id).value = value;
  };
  fill("x", all, (first === y ? all.find((name) => name !== y) : first) ?? "", ["none"]);
  fill("y", all, y);
  fill("by", names(({ groups }) => groups), "", ["none"]);
  $("spreads").replaceChildren(...numbers.map((name) => option(name)), option(`1/${spelt(y)}^2`));

  const shown = columns.slice(0, 30);
  const body = shown[0].cells.map((_, row) => {
    const box = element("input", { type: "checkbox", checked: true, value: row, ariaLabel: `Use row ${row + 1}`, onchange: () => toggleRow(row) });
    return element("tr", {}, element("td", {}, box, ` ${row + 1}`), ...shown.map(({ cells }) => element("td", {}, cells[row])));
  });
  $("preview").replaceChildren(element("tr", {}, element("th"), ...shown.map(({ name }) => element("th", {}, name))), ...body);
  const whole = body.length === rows && shown.length === columns.length;
  $("preview-note").textContent = whole ? "" : `The first ${counted(body.length, "row")} of ${counted(shown.length, "column")}.`;
}
