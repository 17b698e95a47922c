// Filters: a chip for each that is in force, rows for typing new ones, and their meaning as the API's `where`.

import { parse } from "./api.js";
import { $, element } from "./dom.js";
import { lastPart } from "./names.js";
import { current, link } from "./state.js";

const LABELS = { source_type: "type", source_name: "file", source_modified: "modified" };
const TESTS = { $in: "is", $nin: "is not", $gte: "at least", $lte: "at most", $prefix: "starts with" };
const LITERAL = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?(e-\d+)?)$/;
const DATE = /^\d{4}(-\d\d){0,2}$/;

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export const distinct = (filters) => filters.filter((one, at) => at === filters.findIndex((other) => same(one, other)));

/** The address of this search with one more filter. */
export const narrowed = (filter) => link({ filters: distinct([...current().filters, filter]), reading: null });

function label([field, operator, value]) {
  if (field === "source" && operator === "$prefix") return `in ${lastPart(value)}`;
  if (field === "source_modified" && operator === "$gte") return `modified since ${value}`;
  const name = Object.hasOwn(LABELS, field) ? LABELS[field] : field;
  return `${name} ${TESTS[operator]} ${field === "source" && value.startsWith("/") ? lastPart(value) : value}`;
}

export function show(filters) {
  const chip = (filter) => {
    const href = link({ filters: filters.filter((other) => other !== filter), reading: null });
    const remove = element("a", { href, ariaLabel: `Remove the filter: ${label(filter)}` }, "×");
    return element("li", { title: filter[2] }, element("bdi", {}, label(filter)), remove);
  };
  $("chips").replaceChildren(...filters.map(chip));
}

export function addRow() {
  $("drafts").append($("filter").content.cloneNode(true));
  const row = $("drafts").lastElementChild;
  row.querySelector("button").onclick = () => {
    row.remove();
    $("add-filter").focus();
  };
  row.querySelector("input").focus();
}

/** The rows that have been filled in, which are then removed. */
export function takeRows() {
  return [...$("drafts").children].flatMap((row) => {
    const filter = [...row.querySelectorAll("[name]")].map((control) => control.value.trim());
    if (!filter.every(Boolean)) return [];
    if (row.contains(document.activeElement)) $("query").focus();
    row.remove();
    return [filter];
  });
}

function test([field, operator, text]) {
  if (operator === "$nin") return { $not: test([field, "$in", text]) };
  if (operator === "$prefix") return { [field]: { $prefix: text } };
  const literals = LITERAL.test(text) ? [parse(text)] : []; // 2020 may mean the number or the text
  if (operator === "$in") {
    const fields = field === "source" ? [field, "source_name"] : [field]; // a hit may show only the file's name
    return { $or: fields.map((each) => ({ [each]: { $in: [text, ...literals] } })) };
  }
  const edge = operator === "$lte" && DATE.test(text) ? `${text}~` : text; // to the end of that day
  const bounds = [edge, ...literals.filter((value) => typeof value !== "boolean")];
  return { $or: bounds.map((bound) => ({ [field]: { [operator]: bound } })) };
}

export const where = (filters) => (filters.length ? { $and: filters.map(test) } : undefined);
