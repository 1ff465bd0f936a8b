// What the user has chosen, and the question that it makes for the server.

import { post } from "./api.js";
import { $ } from "./dom.js";

export const state = {
  source: null, // How to send the data again: its path under api/, its body and its label.
  table: null, // The server's description of it.
  model: "", // A formula, or a name from the catalogue.
  excluded: new Set(),
  fixed: new Map(),
  fit: null,
  picture: null,
  stale: false, // The fit on show is of an earlier model, since the present one was refused.
  moved: new Map(), // The sliders that are away from the optimum.
  trial: null,
};

const LOSSES = ["absolute", "huber", "bisquare"];

export function question() {
  const [errors, spread, by] = ["errors", "spread", "by"].map((id) => $(id).value);
  return {
    model: state.model,
    x: $("x").value,
    y: $("y").value,
    excluded: [...state.excluded],
    fixed: Object.fromEntries(state.fixed),
    ...(errors !== "normal" && { [LOSSES.includes(errors) ? "loss" : "family"]: errors }),
    ...(spread && { [spread]: $("spread-text").value.trim() }),
    ...(by && { by, shared: $("shared").value.split(/[\s,]+/).filter(Boolean) }),
  };
}

/** The response to a question. If the server has been restarted or has let the table go, it is sent again. */
export async function request(path, asked, signal) {
  const { source, table } = state;
  const attempt = () => post(path, JSON.stringify({ ...asked, table: table.table }), signal);
  try {
    return await attempt();
  } catch (error) {
    if (error.status !== 410) throw error;
    table.table = (await (await post(source.path, source.body, signal)).json()).table;
    return attempt();
  }
}

export const ask = (path, asked) => async (signal) => (await request(path, asked, signal)).json();

const NAME = /`(?:[^`]|``)*`|[\p{L}\p{N}_.]+/gu;

/** A column's name as a formula spells it. */
export const spelt = (name) => (/^[\p{L}_][\p{L}\d_]*$/u.test(name) && name !== "pi" ? name : `\`${name.replaceAll("`", "``")}\``);

/** The formula with columns replaced, given a map from old names to new. */
export function renamed(formula, names) {
  return formula.replace(NAME, (word) => {
    const name = word.startsWith("`") ? word.slice(1, -1).replaceAll("``", "`") : word;
    return names.has(name) ? spelt(names.get(name)) : word;
  });
}
