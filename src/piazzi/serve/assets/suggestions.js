// Formulas for the data: the catalogue's at once, and composed ones as they come.

import { Channel } from "./channel.js";
import { namesOf } from "./columns.js";
import { setModel } from "./controls.js";
import { change, doc, same } from "./document.js";
import { $, button, element, note, showTicks, significant } from "./dom.js";
import { ask, question } from "./question.js";
import { state } from "./state.js";

const QUICK = [0, 0.1]; // Efforts that are made unasked.
const FULL = [0, 0.1, 1];
const NONE = { found: [], notes: [] };
const MOST_CHIPS = 4;
const MOST_CANDIDATES = 100;

const hints = new Channel("", undefined, "suggest");
const searches = new Channel("Searching…", () => ($("search-state").textContent = "Stopped. These are the best so far."), "suggest");
let latest = {};

export function suggest() {
  const { table } = state;
  const { model, settings, shared, errors, cluster, correlation, lags, ...rows } = question();
  const chosen = doc.candidates.filter((name) => name !== doc.y && !doc.replicates.includes(name));
  const candidates = doc.finding && chosen.length ? chosen : [doc.x].filter(Boolean);
  const asked = { ...rows, x: "", candidates };
  $("finder").hidden = !doc.finding;
  $("suggestions").hidden = doc.finding;
  $("find").ariaExpanded = String(doc.finding);
  const offered = namesOf(table, ({ kind, name }) => kind !== "text" && name !== doc.y && !doc.replicates.includes(name));
  if (doc.finding) showTicks($("candidates"), offered.slice(0, MOST_CANDIDATES), candidates, (ticked) => change({ candidates: ticked }));
  if (latest.table === table && latest.finding === doc.finding && same(latest.asked, asked)) return;
  if (latest.table !== table || latest.finding !== doc.finding || !candidates.length) showFound(NONE);
  latest = { table, asked, finding: doc.finding };

  hints.cancel();
  searches.cancel();
  for (const offer of $("model").querySelectorAll("#suggestions button, #found button")) offer.disabled = true; // They were for other rows.
  $("search-state").textContent = "";
  if (candidates.length) search(asked, doc.finding ? FULL : QUICK, 150);
}

/** Each effort in turn. A low one may find nothing where a higher one does. */
function search(asked, [effort, ...later], delay = 0) {
  const next = (verdict) => {
    $("search-state").textContent = later.length ? "Composing formulas…" : verdict;
    if (later.length) search(asked, later);
  };
  const onFound = (reply) => {
    showFound(reply);
    next("The search is complete.");
  };
  const onRefusal = ({ message }) => {
    if (!effort) showFound(NONE);
    next(message);
  };
  (doc.finding ? searches : hints).send(ask("suggest", { ...asked, effort }), onFound, onRefusal, delay);
}

function showFound({ found, notes }) {
  const offer = (text, { model, use }) => button(text, () => setModel(use), { title: model });
  const chips = found.slice(0, MOST_CHIPS).map((each) => offer(each.label, each));
  const words = chips.length ? "Suggested" : "Any name that is not a column is fitted.";
  const titles = (buttons) => [...buttons].map(({ title }) => title);
  if (!chips.length || !same(titles(chips), titles($("suggestions").querySelectorAll(":enabled")))) { // Or one would lose the focus.
    $("suggestions").replaceChildren(element("span", { className: "quiet" }, words), ...chips);
  }
  const behind = ({ delta }) => element("span", { className: "quiet", title: "How far its score is behind the best" }, delta ? `+${significant(delta, 2)}` : "best");
  $("found").replaceChildren(...(doc.finding ? found : []).map((each) => element("li", {}, offer(each.model, each), behind(each))));
  $("search-notes").replaceChildren(...notes.map(note("quiet")));
}

export function watchSuggestions() {
  $("find").addEventListener("click", () => change({ finding: !doc.finding }));
}
