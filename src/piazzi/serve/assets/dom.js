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
  if ($(id).hidden !== shown) return;
  for (const node of [$(id), ...$(id).labels]) node.hidden = !shown;
}

/** Most refits leave most of the page as it is, and what is not replaced need not be laid out and painted again. */
export function fill(holder, ...children) {
  const isSame = (child, node) => (typeof child === "string" ? node.data === child : node.isEqualNode(child));
  const shown = holder.childNodes;
  if (shown.length !== children.length || !children.every((child, k) => isSame(child, shown[k]))) holder.replaceChildren(...children);
}

export const button = (label, onclick, properties = {}) => element("button", { type: "button", onclick, ...properties }, label);

export const note = (className) => (message) => element("p", { className }, message);

export function table(header, rows) {
  const row = (tag) => (cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return element("div", { className: "sheet" }, element("table", {}, row("th")(header), ...rows.map(row("td"))));
}

/** Set a field only if it differs, so that the caret stays where it is. */
export function setValue(field, value) {
  if (field.type === "checkbox") field.checked = value;
  else if (field.value !== value) field.value = value;
}

/** A box for each name. They are built again only if the names change, so that focus stays. */
export function showTicks(holder, names, ticked, onChange) {
  const boxes = () => [...holder.querySelectorAll("input")];
  if (JSON.stringify(boxes().map(({ value }) => value)) !== JSON.stringify(names)) {
    holder.replaceChildren(...names.map((value) => element("label", {}, element("input", { type: "checkbox", value }), " ", value)));
  }
  for (const box of boxes()) box.checked = ticked.includes(box.value);
  holder.onchange = () => onChange(boxes().filter(({ checked }) => checked).map(({ value }) => value));
}

/** A menu that rests on its title. It keeps its choice while it has the focus, or the arrow keys could not move on. */
export function watchMenu(menu, choose) {
  menu.addEventListener("change", () => menu.value && choose(menu.value));
  for (const event of ["blur", "pointerdown"]) menu.addEventListener(event, ({ target }) => target === menu && (menu.value = ""));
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

/** Seconds as h:mm:ss, with enough decimals to show a change of one `step`. */
export function clockText(seconds, step) {
  if (!Number.isFinite(seconds)) return "n/a";
  const decimals = Math.min(Math.max(-Math.floor(Math.log10(step)), 0), 6);
  const [whole, fraction] = Math.abs(seconds).toFixed(decimals).split(".");
  const [minutes, rest] = [Math.floor(whole / 60) % 60, whole % 60].map((field) => String(field).padStart(2, "0"));
  return `${seconds < 0 ? "-" : ""}${Math.floor(whole / 3600)}:${minutes}:${rest}${fraction ? `.${fraction}` : ""}`;
}
