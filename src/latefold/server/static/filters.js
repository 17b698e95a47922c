// The filter rows, each a [field, operator, value] of strings.

import { parse } from "./api.js";

const list = document.getElementById("filters");
const rows = () => [...list.children].map((row) => [...row.querySelectorAll("[name]")]);

export const read = () => rows().map((controls) => controls.map((control) => control.value));

export const clear = () => list.replaceChildren();

/** Add a row, and return its first control. */
export function add(values = ["", "$in", ""]) {
  list.append(document.getElementById("filter").content.cloneNode(true));
  const row = list.lastElementChild;
  row.querySelector("button").onclick = () => {
    row.remove();
    document.getElementById("add-filter").focus();
    list.closest("form").requestSubmit();
  };
  const controls = rows().at(-1);
  controls.forEach((control, at) => (control.value = values[at]));
  return controls[0];
}

/** The rows as the API's `where`. A typed 2020 may mean the number or the text, so it matches both. */
export function where() {
  const tests = read().map(([field, operator, text]) => {
    const literal = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?)$/.test(text);
    const values = literal ? [text, parse(text)] : [text];
    if (operator === "$in" || operator === "$nin") return { [field]: { [operator]: values } };
    const bounds = values.filter((value) => typeof value !== "boolean");
    return { $or: bounds.map((bound) => ({ [field]: { [operator]: bound } })) };
  });
  return tests.length ? { $and: tests } : undefined;
}

export function suggest(hits) {
  const fields = new Set(hits.flatMap((hit) => Object.keys(hit.metadata)));
  if (fields.size) document.getElementById("fields").replaceChildren(...[...fields].map((name) => new Option(name)));
}
