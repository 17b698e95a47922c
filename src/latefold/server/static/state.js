// The page's state is its URL's fragment, so a search or an open document can be bookmarked and gone back to.
// A filter is a [field, operator, value] of strings.

export function current() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const [values, filters] = [fields.getAll("f"), []];
  while (values.length >= 3) filters.push(values.splice(0, 3));
  const passage = Math.max(parseInt(fields.get("at")) || 0, 0);
  return {
    query: fields.get("q") ?? "",
    hybrid: fields.get("hybrid") !== "0",
    filters,
    reading: fields.has("read") ? { id: fields.get("read"), passage } : null,
  };
}

/** The address of the current state with these changes. */
export function link(changes) {
  const { query, hybrid, filters, reading } = { ...current(), ...changes };
  const fields = new URLSearchParams({ q: query });
  if (!hybrid) fields.set("hybrid", "0");
  for (const value of filters.flat()) fields.append("f", value);
  if (reading) fields.set("read", reading.id);
  if (reading?.passage) fields.set("at", reading.passage);
  return `#${fields}`;
}
