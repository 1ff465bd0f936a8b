// All that the user has chosen, as one value with a history. Controls change it, and the page follows it.

export const BLANK = Object.freeze({
  source: { id: "", label: "", file: "", simulated: false }, // The bytes are stored under `id`.
  reading: {}, // The text of each option of the reader.
  drafts: {}, // Text that is typed for such an option, and not yet tried.
  x: "",
  y: "",
  replicates: [], // More columns of y.
  by: "",
  shared: "",
  model: "", // A formula, or a name from the catalogue.
  typed: false, // Then a name from the catalogue is not spelt out in the formula's field.
  noise: "normal",
  spread: "",
  spreadText: "",
  stderr: "", // An option and its value, such as errors=HC3.
  lags: "",
  where: "",
  range: {}, // A column, with its low and high end.
  excluded: {}, // Rows from 0, for each table of the file.
  numberings: {}, // For each of those tables, how it was read when its rows were left out.
  settings: {}, // By parameter: the text of hold, low, high and start.
  squares: true,
  bands: true,
  switches: {}, // Those of the plot that the user has set. The others suit the data.
  at: {},
  unknowns: "",
  first: "", // Whether the first column of the unknowns is a "name" or a "reading".
  finding: false,
  candidates: [], // The columns that a found formula may use.
  parked: [], // The choices for other sets of columns.
});

const OF_THE_FILE = ["source", "reading", "drafts", "excluded", "numberings", "parked"];

/** The fields that belong to one set of columns. */
export const choicesOf = (fields) => Object.fromEntries(Object.entries(fields).filter(([key]) => !OF_THE_FILE.includes(key)));

const MOST_STEPS = 200;
const PAUSE = 1500; // Milliseconds after which typing or dragging starts a new step.

export let doc = BLANK;
let past = [];
let future = [];
let gesture = { name: "", time: 0 };
const listeners = [];

export const onChange = (listener) => listeners.push(listener);
export const steps = () => ({ past, doc, future });
export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

function become(next, manner = "") {
  doc = next;
  for (const listener of listeners) listener(manner);
}

/** A step that can be undone. Quick changes with the same `merge` are one step. `manner` is "typing" or "dragging". */
export function change(changes, { merge = "", manner = "" } = {}) {
  const [next, time] = [{ ...doc, ...changes }, performance.now()];
  if (same(next, doc)) return;
  const continues = merge && merge === gesture.name && time - gesture.time < PAUSE;
  if (doc.source.id && !continues) past = [...past.slice(1 - MOST_STEPS), { ...doc, drafts: {} }]; // An undo must not try them again.
  [future, gesture] = [[], { name: merge, time }];
  become(next, manner);
}

/** What follows from the last step, and is undone with it. */
export const amend = (changes) => become({ ...doc, ...changes });

export function undo() {
  if (past.length) restore({ past: past.slice(0, -1), doc: past.at(-1), future: [doc, ...future] });
}

export function redo() {
  if (future.length) restore({ past: [...past, doc], doc: future[0], future: future.slice(1) });
}

export function restore(history) {
  [past, future, gesture] = [history.past, history.future, { name: "", time: 0 }];
  become(history.doc);
}

/** A key's own value. Keys are the user's names, and one may be "constructor". */
export const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);

/** A copy with this key set, or removed if the value is undefined. */
export function withKey(object, key, value) {
  return Object.fromEntries(Object.entries({ ...object, [key]: value }).filter(([, each]) => each !== undefined));
}

const isRecord = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const all = (test) => (value) => Object.values(value).every(test);
const texts = all((item) => typeof item === "string");
const areRows = (rows) => Array.isArray(rows) && rows.every(Number.isInteger);
const CHECKS = {
  ...Object.fromEntries(["reading", "drafts", "range", "at", "replicates", "candidates"].map((key) => [key, texts])),
  source: ({ label, file }) => texts([label, file]),
  excluded: all(areRows),
  numberings: all(({ header, ends }) => texts([header]) && areRows(ends)),
  parked: all(({ heading, stack, keys = {}, choices }) => texts([heading, stack]) && texts(keys) && validated(choices)),
  settings: all((setting) => isRecord(setting) && texts(setting)),
};

/** A document from a file or from storage, with a default for whatever it lacks. It throws if a field is damaged. */
export function validated(given) {
  return Object.fromEntries(Object.entries(BLANK).map(([key, usual]) => {
    const value = given[key] ?? usual;
    const isAlike = typeof value === typeof usual && Array.isArray(value) === Array.isArray(usual);
    if (!isAlike || CHECKS[key]?.(value) === false) throw new TypeError(`Its “${key}” is damaged.`);
    return [key, value];
  }));
}
