// Keeping the work in the browser. Each tab has its own history, and a new tab starts from the latest.

import { steps, validated } from "./document.js";
import { $ } from "./dom.js";

const PREFIX = "piazzi-work:";
const MOST_TABS = 8;
const DAY = 864e5;

const blobs = new Map();
const attempt = (action) => {
  try {
    return action();
  } catch {
    return undefined; // Storage may be full, or turned off.
  }
};

const isReturning = performance.getEntriesByType("navigation")[0]?.type === "reload"; // A copied tab is not.
const earlierKey = attempt(() => sessionStorage.getItem(PREFIX));
const key = (isReturning && earlierKey) || PREFIX + crypto.randomUUID();
const unkept = new Set(); // The files that the browser would not store.

const database = new Promise((resolve) => {
  const opening = indexedDB.open("piazzi", 1);
  opening.onupgradeneeded = () => opening.result.createObjectStore("files");
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => resolve(null);
}).catch(() => null);

async function withFiles(mode, action) {
  const transaction = (await database).transaction("files", mode);
  const request = action(transaction.objectStore("files"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/** Store a copy of some bytes, and give their id. */
export async function keepFile(bytes) {
  const id = `${Date.now()}:${crypto.randomUUID()}`;
  blobs.set(id, new Blob([bytes]));
  await withFiles("readwrite", (files) => files.put(bytes, id)).catch(() => unkept.add(id));
  return id;
}

export async function fileOf(id) {
  if (!blobs.has(id)) {
    const bytes = await withFiles("readonly", (files) => files.get(id)).catch(() => null);
    if (!bytes) throw new Error("The browser no longer has this data. Open the file again.");
    blobs.set(id, new Blob([bytes]));
  }
  return blobs.get(id);
}

/** At once, so that a reload straight after a key loses nothing. Where room is short, the oldest steps go. */
export function keepWork() {
  const { past, doc, future } = steps();
  const write = (depth) => attempt(() => {
    localStorage.setItem(key, JSON.stringify({ time: Date.now(), past: past.slice(past.length - Math.min(depth, past.length)), doc, future: future.slice(0, depth) }));
    if (sessionStorage.getItem(PREFIX) !== key) sessionStorage.setItem(PREFIX, key);
    return true;
  });
  $("unkept").hidden = [Infinity, 20, 0].some(write) && !unkept.has(doc.source.id);
}

/** This tab's history, or else the latest; null if there is none. */
export function keptWork() {
  const read = (name) => attempt(() => {
    const { time, past, doc, future } = JSON.parse(localStorage.getItem(name));
    return { name, time, past: past.map(validated), doc: validated(doc), future: future.map(validated) };
  });
  const names = attempt(() => Object.keys(localStorage).filter((name) => name.startsWith(PREFIX))) ?? [];
  const works = names.map(read).filter(Boolean).sort((a, b) => b.time - a.time);
  const chosen = works.find(({ name }) => name === earlierKey) ?? works[0] ?? null;
  tidy(works, chosen).catch(() => {});
  return chosen;
}

/** Forget old tabs, and files that no step needs. A day's grace covers a tab that is just opening one. */
async function tidy(works, chosen) {
  const kept = works.filter((work, k) => k < MOST_TABS || work === chosen || Date.now() - work.time < DAY / 24);
  for (const { name } of works.filter((work) => !kept.includes(work))) localStorage.removeItem(name);
  const needed = new Set(kept.flatMap(({ past, doc, future }) => [...past, doc, ...future].map(({ source }) => source.id)));
  for (const id of await withFiles("readonly", (files) => files.getAllKeys())) {
    if (!needed.has(id) && Date.now() - parseInt(id) > DAY) await withFiles("readwrite", (files) => files.delete(id));
  }
}
