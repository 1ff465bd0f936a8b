// Requests under way: only the newest of each kind counts, the page says what it waits for, and Stop ends the wait.

import { $ } from "./dom.js";

const NOTICEABLE = 250; // Milliseconds.

const channels = [];
let timer = 0;

/** Replies to any request but the newest are dropped, whenever they come. Hanging up makes the server end the work. */
export class Channel {
  #current = null;
  #timer = 0;

  /** With `words`, the page is busy while it waits, and Stop calls `onStop`. */
  constructor(words = "", onStop = () => {}) {
    Object.assign(this, { words, onStop });
    channels.push(this);
  }

  get waiting() {
    return this.#current !== null;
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
  const show = () => {
    $("busy").textContent = awaited()[0]?.words ?? "";
    $("stop").hidden = !$("busy").textContent;
  };
  if (!first) timer = clearTimeout(timer);
  if (!first || !$("stop").hidden) show();
  else timer ||= setTimeout(show, NOTICEABLE);
}

export function stopAll() {
  for (const channel of awaited()) {
    channel.cancel();
    channel.onStop();
  }
}
