// The document and its data as one file.

import { fromBase64 } from "./api.js";
import { doc, validated } from "./document.js";
import { fileOf } from "./storage.js";

const FORMAT = "piazzi-workbench";
const VERSION = 2;

export async function workAsFile() {
  const [saved, reader] = [doc, new FileReader()];
  reader.readAsDataURL(await fileOf(saved.source.id));
  await new Promise((done) => (reader.onload = done));
  const data = reader.result.slice(reader.result.indexOf(",") + 1);
  return new Blob([JSON.stringify({ format: FORMAT, version: VERSION, document: saved, data })]);
}

export const isWork = async (file) => new RegExp(`^\\s*\\{\\s*"format":\\s*"${FORMAT}"`).test(await file.slice(0, 80).text());

export async function readWork(file) {
  try {
    const { version, document, data } = JSON.parse(await file.text());
    if (version > VERSION) throw new RangeError("It was saved by a newer Piazzi. Upgrade this one.");
    return { choices: validated(document), bytes: fromBase64(data).buffer };
  } catch (error) {
    throw error instanceof RangeError ? error : new Error("It is saved work, but it is damaged or cut short. Open another copy.");
  }
}
