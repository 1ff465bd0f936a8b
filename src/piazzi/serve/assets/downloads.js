// Saving files: the work itself, and what the server makes of the fit.

import { Channel } from "./channel.js";
import { doc } from "./document.js";
import { $, element } from "./dom.js";
import { showRefusal } from "./errors.js";
import { fits } from "./fitting.js";
import { withUnknowns } from "./predict.js";
import { request } from "./question.js";
import { isRead, whenRead } from "./reading.js";
import { state } from "./state.js";
import { workAsFile } from "./workfile.js";

function saveAs(blob, suffix) {
  const stem = doc.source.label.replace(/\.\w+$/, "").replace(/[^\p{L}\p{N}]+/gu, "_").toLowerCase();
  const href = URL.createObjectURL(blob);
  element("a", { href, download: stem + suffix }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function fetchFile(kind, signal) {
  await whenRead(); // The file must be of the latest choices.
  await fits.idle();
  if (state.stale || !isRead()) return null; // The page says why.
  return (await request(`download/${kind}`, withUnknowns(), signal)).blob();
}

export function watchDownloads() {
  for (const control of document.querySelectorAll("[data-download]")) {
    const [{ download, suffix }, channel] = [control.dataset, new Channel("Preparing the file…")];
    const save = (blob) => {
      if (!blob) return;
      showRefusal(null);
      saveAs(blob, suffix);
    };
    control.addEventListener("click", () => channel.send((signal) => fetchFile(download, signal), save, showRefusal));
  }
  const save = () => whenRead().then(workAsFile).then((blob) => saveAs(blob, ".piazzi"), showRefusal);
  $("save").addEventListener("click", save);
  addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.key !== "s") return;
    event.preventDefault();
    save();
  });
}
