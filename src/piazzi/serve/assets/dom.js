// Building the page. Text only ever enters it as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const option = (value, label = value) => element("option", { value }, label);

export const pairs = (entries) => entries.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);

/** Show or hide a field together with its label. */
export function reveal(id, shown) {
  for (const node of [$(id), ...$(id).labels]) node.hidden = !shown;
}

const GROUPED = new Intl.NumberFormat("en");
export const counted = (count, noun) => `${GROUPED.format(count)} ${noun}${count === 1 ? "" : "s"}`;

export function significant(value, digits = 5) {
  if (!Number.isFinite(value)) return "n/a";
  const rounded = Number(value.toPrecision(Math.min(Math.max(digits, 1), 16)));
  const size = Math.abs(rounded);
  return size && (size < 1e-4 || size >= 10 ** Math.max(digits, 7)) ? rounded.toExponential().replace("+", "") : String(rounded);
}

/** The value with enough digits to show a change of one `step`. */
export function toStep(value, step) {
  const digits = Math.floor(Math.log10(Math.abs(value))) - Math.floor(Math.log10(step)) + 1;
  const text = significant(value, Number.isFinite(digits) ? digits : 6);
  const decimals = -Math.floor(Math.log10(step));
  return value && decimals > 0 && decimals < 12 && /^[-\d.]+$/.test(text) ? value.toFixed(decimals) : text;
}
