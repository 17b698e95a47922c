// One hit's card. Whatever came from a document goes in as a text node, never as markup.

import { call } from "./api.js";

const SNIPPET = 300; // characters
const LEAD_IN = 50;
const TAGS = 6;
// A word, one character of a script that has no spaces, or what lies between words.
const PIECE = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]|[\p{L}\p{N}\p{M}]{1,40}|\s+|[^]/gu;

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

/** The passage in pieces, each with the share of the score that it earned, and the query's words that met it. */
function pieces(hit, query) {
  const letters = [...query]; // the server counts code points
  const matches = (hit.explanation ?? []).filter((match) => match.text_span);
  let end = 0;
  return hit.text.match(PIECE).map((text) => {
    const start = end;
    end += [...text].length;
    const own = text.trim() ? matches.filter(({ text_span }) => start <= text_span[0] && text_span[0] < end) : [];
    const share = own.reduce((sum, match) => sum + Math.max(match.share, 0), 0);
    const asked = own.filter((match) => match.query_span).map((match) => letters.slice(...match.query_span).join(""));
    return { text, start, share, asked };
  });
}

/** The stretch that earned most, starting at a word. */
function snippet(all) {
  const between = (from, to) => all.filter((piece) => from <= piece.start && piece.start < to);
  const earned = (from) => between(from && from + LEAD_IN, from + SNIPPET - LEAD_IN).reduce((sum, piece) => sum + piece.share, 0);
  const last = all.at(-1).start;
  if (last < SNIPPET + LEAD_IN) return all;
  const starts = all.filter((piece) => piece.share).map((piece) => Math.max(piece.start - LEAD_IN, 0));
  const from = Math.min(starts.reduce((best, start) => (earned(start) > earned(best) ? start : best), 0), last - SNIPPET + 1);
  return between(from, from + SNIPPET);
}

function shaded(shown, all) {
  const most = Math.max(...all.filter((piece) => piece.share).map((piece) => piece.share));
  const nodes = shown.map(({ text, share, asked }) => {
    if (!share) return text;
    const title = `${(share * 100).toFixed(1)}% of the score${asked.length ? `, for: ${asked.join(" ")}` : ""}`;
    const mark = element("mark", { title }, text);
    mark.style.setProperty("--weight", Math.sqrt(share / most).toFixed(3)); // so that small shares still show
    return mark;
  });
  return [shown[0] === all[0] ? "" : "… ", ...nodes, shown.at(-1) === all.at(-1) ? "" : " …"];
}

/** The passage, and a button for the rest of it if there is more. */
function passage(hit, query) {
  if (!hit.text) return [];
  const all = pieces(hit, query);
  const best = snippet(all);
  const text = element("p", { className: "passage" }, ...shaded(best, all));
  if (best === all) return [text];
  const more = element("button", { className: "more", ariaExpanded: "false" }, "Whole passage");
  more.onclick = () => {
    const whole = text.classList.toggle("whole");
    text.replaceChildren(...shaded(whole ? all : best, all));
    Object.assign(more, { ariaExpanded: String(whole), textContent: whole ? "Less" : "Whole passage" });
  };
  return [text, more];
}

function picture(src, heatmap) {
  const canvas = element("canvas", { width: heatmap[0].length, height: heatmap.length });
  const context = canvas.getContext("2d");
  heatmap.forEach((row, y) =>
    row.forEach((heat, x) => {
      context.fillStyle = `rgb(255 ${200 - 110 * heat} 0 / ${0.85 * heat})`;
      context.fillRect(x, y, 1, 1);
    }),
  );
  const alt = "The page, tinted where it matches the query";
  return element("span", { className: "picture" }, element("img", { src, alt }), canvas);
}

function thumbnail({ id, heatmap }) {
  const button = element("button", { className: "page", title: "Enlarge" });
  call(`thumbnail?${new URLSearchParams({ id })}`) // an <img> could not send the key
    .then(async (response) => {
      const src = URL.createObjectURL(await response.blob());
      button.append(picture(src, heatmap));
      button.onclick = () => {
        const zoom = document.getElementById("zoom");
        zoom.lastElementChild.replaceChildren(picture(src, heatmap));
        zoom.showModal();
      };
    })
    .catch(() => button.remove());
  return button;
}

function tags(hit, narrow) {
  const { title, source, page, ...rest } = hit.metadata;
  const tag = (label, field, value) =>
    element("button", { title: "Show only these", onclick: () => narrow(field, String(value)) }, label);
  const buttons = Object.entries(rest)
    .flatMap(([field, values]) => [values].flat().map((value) => [field, value?.rawJSON ?? value]))
    .filter(([, value]) => typeof value !== "object" && value !== "")
    .slice(0, TAGS)
    .map(([field, value]) => tag(`${field}: ${value}`, field, value));
  return page && hit.id.includes(source) ? [tag("Only this file", "source", source), ...buttons] : buttons;
}

/** `narrow(field, value)` is called when the reader asks for only the hits that are like this one. */
export function card(hit, query, narrow) {
  const { title, source, page } = hit.metadata;
  const file = typeof source === "string" && hit.id.includes(source);
  const name = String(title || (file && source.split(/[\\/]/).at(-1)) || hit.id).slice(0, 200);
  const place = [file ? source : name !== hit.id && hit.id, !file && source, page && `page ${page}`];
  const [text, more] = passage(hit, query);
  const score = element("span", { className: "score", title: "Score" }, hit.score.toPrecision(4));
  const body = element(
    "div",
    { className: "body" },
    element("div", { className: "heading" }, element("h2", {}, name), score),
    element("p", { className: "place" }, place.filter((part) => typeof part === "string" && part).join(" · ")),
    hit.headings.length > 0 && element("p", { className: "path" }, hit.headings.join(" › ")),
    text,
    element("div", { className: "tags" }, more, ...tags(hit, narrow)),
  );
  return element("li", { className: "hit", tabIndex: -1 }, hit.heatmap && thumbnail(hit), body);
}
