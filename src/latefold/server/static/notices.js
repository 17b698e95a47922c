// What the page says when it has no hits to show.

import { hasKey } from "./api.js";
import { $, element } from "./dom.js";

export function show({ heading, advice, error = false, locked = false } = {}) {
  $("notice").replaceChildren(...(heading ? [element("h2", {}, heading), element("p", {}, advice)] : []));
  $("notice").classList.toggle("error", error);
  $("unlock").hidden = !locked;
  $("search").hidden = locked;
  if (locked) $("key").focus();
}

export function failure({ status, message, name }) {
  const error = (heading, advice) => ({ heading, advice, error: true });
  if (status === 401) {
    const heading = hasKey() ? "That key was refused" : "This index needs a key";
    return { heading, advice: "Enter the server's LATEFOLD_API_KEY.", error: hasKey(), locked: true };
  }
  const reason = `${message.charAt(0).toUpperCase()}${message.slice(1)}.`;
  if (status === 503) return error("The index is not available", `${reason} Try again in a moment.`);
  if (status) return error("That did not work", reason);
  if (name === "TimeoutError") return error("The server timed out", "It may be busy, or loading its model. Try again.");
  return error("The server did not answer", "Check that latefold serve is running, then try again.");
}

export const EMPTY = { heading: "This index is empty", advice: "Add files with latefold index, then search." };

export const welcome = (documents) => ({
  heading: `Search ${documents}`,
  advice: "Whole questions work best. Press / to type, ↓ and ↑ to move through the hits, and Enter to read one.",
});

export const byVectors = (dim) => ({
  heading: "This index is searched by vectors",
  advice: `The server has no model. Paste a query as JSON lists of ${dim} numbers, or restart it with --model.`,
});

export const nothing = ({ hybrid, query }) =>
  hybrid && /["“”]/.test(query)
    ? { heading: "No document has the quoted words", advice: "Remove the quotation marks, or any filters." }
    : { heading: "No document passes the filters", advice: "Remove one, or check its spelling and letter case." };
