// The rows that are left out. Another header line adds or removes rows at the top of a table, and so renumbers the rest.

import { doc, own, withKey } from "./document.js";
import { state } from "./state.js";

const present = () => ({ header: state.table.reading.header_row ?? "", ends: state.table.ends });
const kept = () => [own(doc.excluded, state.table.place) ?? [], own(doc.numberings, state.table.place) ?? present()];

/** Without those that `to` lacks. A numbering has the `ends` of the tables that are stacked. */
function renumbered(rows, from, to) {
  if (from.header === to.header) return rows.filter((row) => row < to.ends.at(-1));
  return rows.flatMap((row) => {
    const part = from.ends.findIndex((end) => row < end);
    const moved = row + to.ends[part] - from.ends[part];
    return moved >= (to.ends[part - 1] ?? 0) ? [moved] : [];
  });
}

export const excludedRows = () => renumbered(...kept(), present());

/** The changes that leave out these rows of the table on show. Those that its reading hides stay out. */
export function withExcluded(rows) {
  const [[earlier, then], now, { place }] = [kept(), present(), state.table];
  const hidden = earlier.filter((row) => !renumbered([row], then, now).length);
  const [all, numbering] = hidden.length ? [[...hidden, ...renumbered(rows, now, then)], then] : [rows, now];
  const sorted = all.length ? [...new Set(all)].sort((a, b) => a - b) : undefined;
  return { excluded: withKey(doc.excluded, place, sorted), numberings: withKey(doc.numberings, place, sorted && numbering) };
}

/** Work of version 1 has no numberings. Its rows are those of the table as it is read now. */
export const withNumbering = () => (own(doc.numberings, state.table.place) ? {} : withExcluded(excludedRows()));
