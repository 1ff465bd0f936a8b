// The question that the document makes for the server.

import { post } from "./api.js";
import { doc } from "./document.js";
import { excludedRows } from "./exclusions.js";
import { state } from "./state.js";
import { fileOf } from "./storage.js";

const LOSSES = ["absolute", "huber", "bisquare"];
const TABLE_UNKNOWN = 410;

export function question(choices = doc) {
  const { model, x, y, replicates, range, settings, noise, spread, spreadText, stderr, lags, where, by, shared } = choices;
  const [, errorOption, errorValue] = stderr.match(/^(\w+)=(.*)$/s) ?? [];
  return {
    model, x, y, replicates, range, settings, where,
    excluded: excludedRows(),
    ...(noise !== "normal" && { [LOSSES.includes(noise) ? "loss" : "family"]: noise }),
    ...(spread && spreadText.trim() && { [spread]: spreadText.trim() }),
    ...(errorOption && { [errorOption]: errorValue }),
    ...(errorValue === "HAC" && /^\d{1,9}$/.test(lags) && { lags: Number(lags) }),
    ...(by && { by, shared: shared.split(/[\s,]+/).filter(Boolean) }),
  };
}

/** Have the server read some bytes, and give its description of them. */
export async function upload(body, file, reading, signal) {
  return (await post(`table?${new URLSearchParams({ ...reading, file })}`, body, signal)).json();
}

/** The response to a question. If the server has been restarted or has let the table go, it is sent again. */
export async function request(path, asked, signal) {
  const { table } = state;
  const attempt = () => post(path, JSON.stringify({ ...asked, table: table.table }), signal);
  try {
    return await attempt();
  } catch (error) {
    if (error.status !== TABLE_UNKNOWN) throw error;
    table.table = (await upload(await fileOf(table.source.id), table.source.file, table.reading, signal)).table;
    return attempt();
  }
}

export const ask = (path, asked) => async (signal) => (await request(path, asked, signal)).json();
