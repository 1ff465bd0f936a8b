// Talking to the server.

class Refusal extends Error {
  constructor(status, { cause, remedy, ...details }) {
    super(`${cause} ${remedy}`.trim());
    Object.assign(this, { status, cause, ...details });
  }
}

const listeners = [];
export const onAnswer = (listener) => listeners.push(listener);

export async function post(path, body, signal) {
  let response;
  try {
    response = await fetch(`api/${path}`, { method: "POST", body, signal });
  } catch {
    throw new Refusal(0, { cause: "The workbench does not answer.", remedy: "Start it again with: piazzi serve" });
  }
  for (const listener of listeners) listener();
  if (!response.ok) throw new Refusal(response.status, await response.json());
  return response;
}

const ARRAYS = ["rows", "x", "y", "sigma", "group", "unfitted", "gaps", "fitted", "grid", "curve", "confidence", "prediction"];

/** A picture, with its base64 fields as Float64Arrays. */
export function unpack(picture) {
  const arrays = ARRAYS.filter((name) => name in picture).map((name) => [name, new Float64Array(fromBase64(picture[name]).buffer)]);
  const parts = ["overlays", "outline"].filter((name) => name in picture).map((name) => [name, picture[name].map(unpack)]);
  return { ...picture, ...Object.fromEntries([...arrays, ...parts]) };
}

export function fromBase64(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const text = atob(base64); // For older browsers.
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}
