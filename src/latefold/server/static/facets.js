// The folders, types and values that a search can be narrowed to.

import { call, turns } from "./api.js";
import { $, element } from "./dom.js";
import { narrowed, where } from "./filters.js";
import { asText, lastPart, PARTS } from "./names.js";

const VALUES = 50; // of each key
const UNFOLDED = 6;
const OWN_KEYS = 6;
const AGES = { "Past week": 7, "Past month": 31, "Past year": 365 };

const nextTurn = turns();
let listed; // what the lists on show are of

/** Whether a key is one that people chose, rather than one that tells where a document came from. */
export const isOwn = (key) => !/^(title$|source$|source_|latefold_|vectors_digest$)/.test(key) && !PARTS.includes(key);

function group(name, choices) {
  if (!choices.length) return null;
  const items = choices.map(({ label, filter, count }) =>
    element("a", { href: narrowed(filter), title: filter[2] }, element("bdi", {}, label), count && element("small", {}, count)),
  );
  const rest = items.splice(items.length > UNFOLDED + 1 ? UNFOLDED : items.length);
  const folded = rest.length > 0 && element("details", {}, element("summary", {}, `${rest.length} more`), ...rest);
  return element("section", { ariaLabel: name }, element("h3", {}, name), ...items, folded);
}

function groups({ values, folders, documents, complete }) {
  const choices = (counts, key, operator, label) =>
    counts
      .filter(({ value, count }) => count < documents && value !== "" && asText(value).length < 500)
      .map(({ value, count }) => ({
        label: label(asText(value)),
        filter: [key, operator, asText(value)],
        count: `${count.toLocaleString("en")}${complete ? "" : "+"}`,
      }));
  const of = (key) => choices(values[key] ?? [], key, "$in", String);
  const ages = Object.entries(values.source_modified ? AGES : {}).map(([label, days]) => ({
    label,
    filter: ["source_modified", "$gte", new Date(Date.now() - days * 86_400_000).toISOString().slice(0, 10)],
  }));
  // A key whose many values never repeat is a name or a measure, and no way to narrow.
  const repeats = (key) => values[key][0].count > 1 || values[key].length <= 3;
  const own = Object.keys(values).filter((key) => isOwn(key) && repeats(key) && of(key).length);
  return [
    group("Folder", choices(folders, "source", "$prefix", lastPart)),
    group("Type", of("source_type")),
    !folders.length && group("File", of("source_name")),
    group("Sheet", of("sheet")),
    ...own.slice(0, OWN_KEYS).map((key) => group(key, of(key))),
    group("Modified", ages),
  ].filter(Boolean);
}

function render(facets) {
  $("groups").replaceChildren(...(facets ? groups(facets) : []));
  $("groups").inert = false;
  $("facets").hidden = !$("groups").children.length;
  if (facets) $("fields").replaceChildren(...Object.keys(facets.values).map((key) => new Option(key)));
}

/** List the choices under these filters. They are counted again only if those or the index's size changed. */
export async function show(filters, documents) {
  const [signal, key] = [nextTurn(), JSON.stringify([filters, documents])];
  if (listed?.key !== key) {
    // The search fails for the same reason, and gives it.
    const facets = await call("facets", { where: where(filters), limit: VALUES }, signal).catch(() => null);
    if (signal.aborted) return;
    listed = facets && { key, facets };
  }
  render(listed?.facets);
}

/** The links on show are of the last search, so they must not be followed. */
export function suspend() {
  nextTurn();
  $("groups").inert = true;
}

export const hide = () => render(null);
