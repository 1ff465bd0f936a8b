// Saving files: the work itself, and what the server makes of the fit.

import { Channel } from "./channel.js";
import { doc } from "./document.js";
import { $, element } from "./dom.js";
import { showRefusal } from "./errors.js";
import { fits } from "./fitting.js";
import { typedValues } from "./predict.js";
import { request } from "./question.js";
import { isRead } from "./reading.js";
import { state } from "./state.js";
import { workAsFile } from "./workfile.js";

function saveAs(blob, suffix) {
  const stem = doc.source.label.replace(/\.\w+$/, "").replace(/[^\p{L}\p{N}]+/gu, "_").toLowerCase();
  const href = URL.createObjectURL(blob);
  element("a", { href, download: stem + suffix }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function fetchFile(kind, signal) {
  // The file must be of the latest choices.
  while ((fits.waiting || !isRead()) && !signal.aborted) await new Promise((done) => setTimeout(done, 30));
  if (state.stale) return null;
  return (await request(`download/${kind}`, { ...state.fit.asked, at: typedValues(), unknowns: doc.unknowns }, signal)).blob();
}

export function watchDownloads() {
  for (const control of document.querySelectorAll("[data-download]")) {
    const [{ download, suffix }, channel] = [control.dataset, new Channel("Preparing the file…")];
    control.addEventListener("click", () => channel.send((signal) => fetchFile(download, signal), (blob) => blob && saveAs(blob, suffix), showRefusal));
  }
  const save = () => workAsFile().then((blob) => saveAs(blob, ".piazzi"), showRefusal);
  $("save").addEventListener("click", save);
  addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.key !== "s") return;
    event.preventDefault();
    save();
  });
}
