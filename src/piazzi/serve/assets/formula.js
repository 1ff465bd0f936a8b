// Column names within the text of a formula.

const NAME = /`(?:[^`]|``)*`|"[^"\n]*"|'[^'\n]*'|[\p{L}\p{N}_.]+/gu; // Text in quotes is passed over.

/** A column's name as a formula spells it. */
export const spelt = (name) => (/^[\p{L}_][\p{L}\d_]*$/u.test(name) && name !== "pi" ? name : `\`${name.replaceAll("`", "``")}\``);

const plain = (word) => (word.startsWith("`") ? word.slice(1, -1).replaceAll("``", "`") : word);

export const isEquation = (model) => /[=~＝～]/.test(model.replace(/peaks\([^)]*\)/g, ""));

export const mentions = (formula, name) => (formula.match(NAME) ?? []).some((word) => plain(word) === name);

/** The formula with columns replaced, given a map from old names to new. */
export const renamed = (formula, names) => formula.replace(NAME, (word) => (names.has(plain(word)) ? spelt(names.get(plain(word))) : word));
