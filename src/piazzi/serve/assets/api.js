// Talking to the server.

export class Refusal extends Error {
  constructor(status, { cause, remedy, text, span, line }) {
    super(`${cause} ${remedy}`.trim());
    Object.assign(this, { status, text, span, line });
  }
}

export async function post(path, body, signal) {
  let response;
  try {
    response = await fetch(`api/${path}`, { method: "POST", body, signal });
  } catch {
    throw new Refusal(0, { cause: "The workbench does not answer.", remedy: "Start it again with: piazzi serve" });
  }
  if (!response.ok) throw new Refusal(response.status, await response.json());
  return response;
}

/** A stream of requests of which only the newest counts. Replies to any other are dropped, whenever they come. */
export class Channel {
  #current = null;
  #timer = 0;

  get waiting() {
    return this.#current !== null;
  }

  cancel() {
    clearTimeout(this.#timer);
    this.#current?.abort();
    this.#current = null;
  }

  send(request, onReply, onRefusal, delay = 0) {
    this.cancel();
    const ticket = (this.#current = new AbortController());
    const settle = (handle) => (outcome) => {
      if (this.#current !== ticket) return;
      this.#current = null;
      handle(outcome);
    };
    const start = () => request(ticket.signal).then(settle(onReply), settle(onRefusal));
    if (delay) this.#timer = setTimeout(start, delay);
    else start();
  }
}

const ARRAYS = ["rows", "x", "y", "sigma", "group", "fitted", "grid", "curve", "confidence", "prediction"];

/** A picture, with its base64 fields as Float64Arrays. */
export function unpack(picture) {
  const arrays = ARRAYS.filter((name) => name in picture).map((name) => [name, floats(picture[name])]);
  return { ...picture, ...Object.fromEntries(arrays) };
}

function floats(base64) {
  if (Uint8Array.fromBase64) return new Float64Array(Uint8Array.fromBase64(base64).buffer);
  const text = atob(base64); // For older browsers.
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Float64Array(bytes.buffer);
}
