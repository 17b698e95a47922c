// Cut a passage into words, and weigh each by how closely it matched the query.

// A word, one character of a script that has no spaces, a line's end, or what lies between words.
const PIECE = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]|[\p{L}\p{N}\p{M}]{1,40}|\r\n?|\n|[^\S\r\n]+|[^]/gu;
const CLOSE_MATCH = 0.85; // a similarity. A list that has nothing as close is pale throughout
const SNIPPET = 300; // characters
const LEAD_IN = 50;
const LINE = 30; // what a line's end counts as, so that a snippet has few lines

export const isBreak = ({ text }) => /^[\r\n]/.test(text);

/** What all the hits of a list, and the documents opened from it, are shaded against. */
export function scaleOf(query, hits) {
  const similarities = hits.flatMap((hit) => hit.explanation ?? []).map((match) => match.score);
  return { query, similarity: Math.max(CLOSE_MATCH, ...similarities), score: Math.max(...hits.map((hit) => hit.score)) };
}

/** The pieces of a passage. One that matched has a `weight` from 0 to 1, and a `title` that says why. */
export function pieces({ text, explanation }, scale) {
  const letters = [...scale.query]; // the server counts code points
  const matches = (explanation ?? []).filter((match) => match.text_span && match.score > 0);
  let end = 0;
  return (text?.match(PIECE) ?? []).map((text) => {
    const start = end;
    end += [...text].length;
    const own = text.trim() ? matches.filter(({ text_span }) => start <= text_span[0] && text_span[0] < end) : [];
    if (!own.length) return { text, weight: 0 };
    const similarity = Math.max(...own.map((match) => match.score));
    const asked = own.filter((match) => match.query_span).map((match) => letters.slice(...match.query_span).join(""));
    const title = `Similarity ${similarity.toFixed(2)}${asked.length ? `, for: ${asked.join(" ")}` : ""}`;
    // Tokens that the model added to the query often settle on small words.
    return { text, title, weight: Math.min(similarity / scale.similarity, 1) ** 3 * (asked.length ? 1 : 0.4) };
  });
}

/** The stretch of pieces that matched best. */
export function snippet(all) {
  let end = 0;
  const starts = all.map((piece) => {
    const start = end;
    end += isBreak(piece) ? LINE : piece.text.length;
    return start;
  });
  if (end < SNIPPET + LEAD_IN) return all;
  const between = (from, to) => all.filter((_, at) => from <= starts[at] && starts[at] < to);
  const earned = (from) => between(from && from + LEAD_IN, from + SNIPPET - LEAD_IN).reduce((sum, { weight }) => sum + weight, 0);
  const options = starts.filter((_, at) => all[at].weight).map((start) => Math.max(start - LEAD_IN, 0));
  const best = options.reduce((best, start) => (earned(start) > earned(best) ? start : best), 0);
  const near = Math.max(Math.min(best, end - SNIPPET), 0);
  const beginsLine = (at) => at === 0 || isBreak(all[at - 1]);
  const from = starts.find((start, at) => beginsLine(at) && Math.abs(start - near) <= LEAD_IN) ?? near;
  const shown = between(from, from + SNIPPET);
  if (!shown.length) return all;
  const isCut = all.slice(all.indexOf(shown.at(-1)) + 1).some(({ text }) => text.trim());
  while (shown.length > 1 && !shown.at(-1).text.trim()) shown.pop();
  const gap = (needed, text) => (needed ? [{ text, weight: 0 }] : []);
  return [...gap(!beginsLine(all.indexOf(shown[0])), "… "), ...shown, ...gap(isCut, " …")];
}
