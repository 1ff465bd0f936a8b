// Requests under way: only the newest of each kind counts, the page says what it waits for, and Stop ends the wait.

import { $ } from "./dom.js";

const NOTICEABLE = 250; // Milliseconds.
const ASK_AGAIN = 1000;
const COMPILING = { fit: "Compiling, for this once only…", suggest: "Compiling the search, for this once only…" };

const channels = [];
let timer = 0;
let poll = 0;
let compiling = {}; // By pool of workers.

/** Replies to any request but the newest are dropped, whenever they come. Hanging up makes the server end the work. */
export class Channel {
  #current = null;
  #timer = 0;

  /** With `words`, the page is busy while it waits, and Stop calls `onStop`. `pool` names the workers that answer. */
  constructor(words = "", onStop = () => {}, pool = "fit") {
    Object.assign(this, { words, onStop, pool });
    channels.push(this);
  }

  get waiting() {
    return this.#current !== null;
  }

  /** Until no reply is due, though one request has led to another. */
  async idle() {
    while (this.waiting) await new Promise((done) => setTimeout(done, 20));
  }

  cancel() {
    clearTimeout(this.#timer);
    this.#current?.abort();
    this.#current = null;
    showWaiting();
  }

  send(request, onReply, onRefusal, delay = 0) {
    clearTimeout(this.#timer);
    this.#current?.abort();
    const ticket = (this.#current = new AbortController());
    const settle = (handle) => (outcome) => {
      if (this.#current !== ticket) return;
      this.#current = null;
      try {
        handle(outcome);
      } finally {
        showWaiting();
      }
    };
    const start = () => request(ticket.signal).then(settle(onReply), settle(onRefusal));
    if (delay) this.#timer = setTimeout(start, delay);
    else start();
    showWaiting();
  }
}

const awaited = () => channels.filter(({ words, waiting }) => words && waiting);

/** The words appear only if the wait is long enough to notice. */
function showWaiting() {
  const [first] = awaited();
  if (document.body.ariaBusy !== String(Boolean(first))) document.body.ariaBusy = String(Boolean(first));
  if (channels.some(({ waiting }) => waiting)) poll ||= setTimeout(askWhy, ASK_AGAIN);
  else [poll, compiling] = [clearTimeout(poll), {}];
  if (!first) timer = clearTimeout(timer);
  if (!first || !$("stop").hidden) showWords();
  else timer ||= setTimeout(showWords, NOTICEABLE);
}

function showWords() {
  const [first] = awaited();
  const heldUp = (first ? [first] : channels).find(({ waiting, pool }) => waiting && compiling[pool]);
  const words = COMPILING[heldUp?.pool] ?? first?.words ?? "";
  if ($("busy").textContent !== words) $("busy").textContent = words;
  if ($("stop").hidden !== !first) $("stop").hidden = !first;
}

/** A long wait may be for the compiler. */
async function askWhy() {
  compiling = await fetch("api/compiling").then((response) => response.json()).catch(() => ({}));
  poll = clearTimeout(poll);
  showWaiting();
}

export function stopAll() {
  for (const channel of awaited()) {
    channel.cancel();
    channel.onStop();
  }
}
