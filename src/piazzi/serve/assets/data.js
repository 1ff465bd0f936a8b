// The ways in for data: a file, a drop, pasted cells or an example.

import { post } from "./api.js";
import { $, option, watchMenu } from "./dom.js";
import { openData } from "./reading.js";
import { isWork, readWork } from "./workfile.js";

const encoded = (text) => new TextEncoder().encode(text).buffer;
const source = (label, more) => ({ label, file: "", simulated: false, ...more });
const openCells = (text) => openData(source("Pasted data"), async () => ({ bytes: encoded(text) }));

export function openExample(name) {
  openData(source(name, { simulated: true }), async (signal) => {
    const { cells, opening } = await (await post(`example?${new URLSearchParams({ name })}`, "", signal)).json();
    return { bytes: encoded(cells), choices: opening };
  });
}

export function watchData({ examples, largestUpload }) {
  const limit = `${largestUpload / 1e6} MB`;

  /** The bytes are copied now, since the file may change on disk. */
  function openFile(file) {
    if (!file) return;
    openData(source(file.name, { file: file.name }), async () => {
      if (file.size < 1.5 * largestUpload && (await isWork(file))) return readWork(file);
      if (file.size > largestUpload) throw new Error(`The limit here is ${limit}. For a larger file, use: piazzi fit FILE`);
      return { bytes: await file.arrayBuffer() };
    });
  }

  $("limit").textContent = limit;
  $("examples").append(...examples.map((name) => option(name)));
  watchMenu($("examples"), openExample);
  $("open").addEventListener("click", () => $("file").click());
  $("file").addEventListener("change", ({ target }) => {
    openFile(target.files[0]);
    target.value = "";
  });

  $("paste").addEventListener("click", () => {
    $("paste-dialog").returnValue = "";
    $("paste-dialog").showModal();
    $("cells").select();
  });
  $("paste-dialog").addEventListener("close", ({ target }) => target.returnValue && openCells($("cells").value));
  addEventListener("paste", (event) => {
    if ($("paste-dialog").open || event.target.matches?.("textarea, input:not([type=range], [type=checkbox])")) return;
    const text = event.clipboardData.getData("text/plain");
    if (/[\r\n]/.test(text.trim())) openCells(text); // A spreadsheet also offers a picture of its cells, as a file.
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
}
